"""A record as the text of a JSON object, and back, without loss."""

from collections.abc import Mapping

from etl_defs.contracts.readers.blobs import unmistakable
from etl_defs.database import Database
from etl_defs.engine.handle import Handle
from etl_defs.sql import (
    FAULTS,
    FAULTS_TYPE,
    HIDDEN,
    LINE,
    Columns,
    aliased,
    json_pointer,
    literal,
    names,
    quote,
)
from etl_defs.sql.types import BLOB, TEXT, SqlType

RAW = f"{HIDDEN}raw"
PLACE = f"{HIDDEN}place"
"""A record's position among those that entered the node, where no line tells which failed first."""
UNPARSED = "_unparsed"
"""The key for the whole text of a file's row whose fields cannot be told apart."""

_UNPARSED_TEXT = f"json_extract_string(raw, '/{UNPARSED}')"
_AS_TEXT = ("DECIMAL", "HUGEINT", "UHUGEINT", "JSON")


def as_json(columns: Columns, sources: Mapping[str, str] | None = None) -> str:
    """Decimals are strings, since most readers of JSON would pass a number through a double."""
    values = {name: _encoded(sources[name] if sources else quote(name), type_) for name, type_ in columns.items()}
    fields = ", ".join(f"{literal(name)}: {value}" for name, value in values.items())
    return f"to_json({{{fields}}})::VARCHAR" if fields else "'{}'"


def raw_of(records: Handle) -> str:
    """The record as it entered the node."""
    return RAW if RAW in records.hidden else as_json(records.columns)


def with_raw(db: Database, records: Handle) -> Handle:
    """Lets each record remember what and where it was, through a step that rebuilds it."""
    if RAW in records.hidden:
        return records
    place = {} if LINE in records.hidden else {PLACE: "row_number() OVER ()"}
    query = f"SELECT *, {aliased({RAW: as_json(records.columns), **place})} FROM ({records.query})"
    return Handle.view(db, query, records.count, records, schemaless=records.schemaless, proven=records.proven)


def restored(db: Database, envelopes: Handle, types: Columns | None) -> Handle:
    """The records of the envelopes that have one, in `types` or else as text. They remember `raw` as it was."""
    source = f"(FROM ({envelopes.query}) WHERE raw IS NOT NULL)"
    if types is None:
        types = dict.fromkeys(keys_in(db, envelopes), TEXT)
    values = aliased({**{name: _decoded(name, type_) for name, type_ in types.items()}, RAW: "raw"})
    if db.rows(f"SELECT 1 FROM {source} WHERE {_UNPARSED_TEXT} IS NOT NULL LIMIT 1"):
        fault = f"(NULL, 'unparsed', {_UNPARSED_TEXT}, 'The row is still malformed: {UNPARSED} is not empty')"
        values += f", CASE WHEN {_UNPARSED_TEXT} IS NOT NULL THEN [{fault}]::{FAULTS_TYPE} END AS {FAULTS}"
    return Handle.staged(db, f"SELECT {values}, {names(envelopes.hidden)} FROM {source}", schemaless=True)


def keys_in(db: Database, envelopes: Handle) -> list[str]:
    """The columns of the envelopes' records."""
    shapes = db.rows(f"SELECT DISTINCT json_keys(raw) FROM ({envelopes.query}) WHERE raw IS NOT NULL ORDER BY ALL")
    return list(dict.fromkeys(key for (keys,) in shapes for key in keys if key != UNPARSED))


def _encoded(column: str, type_: SqlType) -> str:
    if type_ == BLOB:
        return unmistakable(column)
    if type_.is_list and type_.item == BLOB:
        return f"list_transform({column}, lambda __bytes: {unmistakable('__bytes')})"
    exact, spelt_out = type_.swapped(_AS_TEXT, TEXT), type_.swapped((*_AS_TEXT, "DOUBLE", "FLOAT"), TEXT)
    if exact == spelt_out:
        return f"{column}::{exact}"
    # JSON has no number for NaN or infinity.
    finite = f"isfinite({column})" if type_.is_float else f"NOT regexp_matches({column}::VARCHAR, 'nan|inf')"
    return f"CASE WHEN {finite} THEN to_json({column}::{exact}) ELSE to_json({column}::{spelt_out}) END"


def _decoded(name: str, type_: SqlType) -> str:
    pointer = json_pointer(name)
    if type_.is_nested:
        return f"json_extract(raw, {pointer})::{type_.swapped(_AS_TEXT, TEXT)}::{type_}"
    return f"json_extract_string(raw, {pointer})::{type_}"
