"""Stored envelopes as one table, whichever sink wrote them, and what their JSON shows of their types."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from logging import getLogger
from pathlib import Path
from typing import NamedTuple

from etl_defs.connectors import DatabaseSource
from etl_defs.connectors.context import Context
from etl_defs.connectors.refusals import DUPLICATE_KEY
from etl_defs.contracts import Column
from etl_defs.contracts.readers.uuids import UUID_SHAPE
from etl_defs.database import DATA_ERRORS, Database
from etl_defs.engine.failures.raw import keys_in, restored
from etl_defs.engine.handle import Handle
from etl_defs.errors import ExtractError
from etl_defs.files import Dialect, FileRefused, read_file
from etl_defs.plan.failures import ENVELOPE_COLUMNS, FailureGroup
from etl_defs.sql import FAULTS, FILE, LINE, json_pointer, literal, matches, rewrite, union_by_name
from etl_defs.sql.types import BIGINT, BOOLEAN, TEXT, SqlType

COLUMNS = {
    "pipeline": TEXT,
    "node": TEXT,
    "reason": TEXT,
    "message": TEXT,
    "source": TEXT,
    "line": BIGINT,
    "raw": TEXT,
    "held": BOOLEAN,
    "kind": TEXT,
    "types": TEXT,
    "run": TEXT,
}
"""`held` marks a record that repeated another's key. Alone in a replay it would pass, and overwrite the other.

`kind` is the error's type. For the records of a workbook, whose cells are all text, `types` is a JSON object of
the columns that their envelopes did not show to be text, or JSON's null if the workbook does not say.
"""


class EnvelopeTable(NamedTuple):
    """Envelopes that a database sink has written."""

    url: str
    name: str

    def __str__(self) -> str:
        return f"Table {self.name}"

    def export(self, db: Database) -> Path:
        """A Parquet file of its rows, in the scratch folder."""
        ctx = Context("", "", self.name, {}, getLogger(__name__), db)
        path = db.new_file()
        db.write_parquet(DatabaseSource(self.url, self.name).read(ctx, ()).query, path)
        return path


@dataclass(frozen=True)
class Rejects:
    path: Path
    """A Parquet file with `COLUMNS`, which any connection can read."""

    @classmethod
    def of(cls, db: Database, queries: Sequence[str]) -> "Rejects":
        path = db.new_file()
        db.write_parquet(union_by_name(queries), path)
        return cls(path)

    @property
    def table(self) -> str:
        return f"read_parquet({literal(str(self.path))})"

    def groups(self, db: Database) -> list[FailureGroup]:
        summary = f"SELECT node, reason, count(*), arg_min_null(message, file_row_number) FROM {self.table}"
        return [FailureGroup(*row) for row in db.rows(f"{summary} GROUP BY 1, 2 ORDER BY 1, 3 DESC, 2")]

    def nodes(self, db: Database) -> list[str]:
        """The nodes that have records here. An error of a whole node has an envelope, but no record."""
        return [node for (node,) in db.rows(f"SELECT DISTINCT node FROM {self.table} WHERE raw NOTNULL ORDER BY 1")]

    def without(self, db: Database, condition: str) -> tuple["Rejects", int]:
        """Also gives the number of those that met the condition."""
        count = db.count(f"FROM {self.table} WHERE {condition}")
        return Rejects.of(db, [f"FROM {self.table} WHERE ({condition}) IS NOT TRUE"]) if count else self, count

    def once_each(self, db: Database) -> "Rejects":
        """A record that several runs have read and rejected keeps the envelopes of one of them.

        A null counts as no key, since the source may have gained a column between the runs.
        """
        string = r'"(?:[^"\\]|\\.)*"'
        record = rewrite("raw", rf",\s*{string}:\s*null|({string})", r"\1", "g")
        of_one_run = f"raw IS NULL OR run IS NOT DISTINCT FROM max(run) OVER (PARTITION BY node, {record})"
        return Rejects.of(db, [f"FROM {self.table} QUALIFY {of_one_run} ORDER BY file_row_number"])

    def at(self, node: str) -> str:
        return f"FROM {self.table} WHERE node = {literal(node)} AND raw IS NOT NULL"

    def records(self, db: Database, node: str) -> Handle:
        """One node's records, as text, each with the place that it first came from."""
        return restored(db, self._envelopes(db, node), None)

    def types(self, db: Database, node: str) -> dict[str, SqlType | None]:
        """The columns of one node's records, each with its type if the envelopes show it."""
        keys = keys_in(db, self._envelopes(db, node))
        if noted := db.value(f"SELECT max(types) {self.at(node)}"):
            others = json.loads(noted)
            spelt = {key: None if others is None else others.get(key, TEXT) for key in keys}
            return {key: SqlType(type_) if type_ else None for key, type_ in spelt.items()}
        return _inferred_types(db, self.at(node), keys)

    def _envelopes(self, db: Database, node: str) -> Handle:
        query = f"SELECT raw, source AS {FILE}, line AS {LINE} {self.at(node)}"
        return Handle.of(db, query, db.count(query))


_UPGRADED_KIND = """
    if(starts_with(e.message, 'Column "' || regexp_replace(e.reason, ':type$', '') || '": the cell '),
       'ExtractError', e.type)
"""
"""Version 0.2.0 had no code for a cell of the wrong kind, only this one fixed wording. It gets today's code."""


def read_envelopes(db: Database, places: Sequence[Path | EnvelopeTable], runs: Collection[str] = ()) -> Rejects:
    """With `runs`, only the envelopes of the runs that have these ids."""
    chosen = f"run IN ({', '.join(map(literal, runs))})" if runs else "true"
    try:
        return Rejects.of(db, [f"FROM ({_query(db, place)}) WHERE {chosen}" for place in places])
    except DATA_ERRORS:
        raise ExtractError("The envelopes are damaged: an `error` or a `line` is not as a sink writes it.") from None


def _query(db: Database, place: Path | EnvelopeTable) -> str:
    path = place if isinstance(place, Path) else place.export(db)
    wanted = [Column(name, TEXT) for name in ("raw", "error", "pipeline", "runId", "source", "line")]
    try:
        table = read_file(db, path.absolute(), wanted, dialect=Dialect(totals_are_data=True))
    except FileRefused as refusal:
        raise ExtractError(f"{place} does not hold envelopes. {refusal.problem}") from None
    columns, struct = db.columns(table.query), ENVELOPE_COLUMNS["error"]
    damaged = f"{FAULTS} IS NOT NULL OR " if FAULTS in columns else ""
    for (line,) in db.rows(f"SELECT {LINE} FROM ({table.query}) WHERE {damaged} NOT json_valid(raw::VARCHAR) LIMIT 1"):
        raise ExtractError(f"The envelope on line {line} of {place} is damaged.")
    # Most databases hold the struct as JSON, and the CSV files of 0.2.0 as DuckDB prints it.
    parsed = f"if(json_valid(error::VARCHAR), error::JSON::{struct}, error::VARCHAR::{struct})"
    error = "error" if columns["error"].is_struct else parsed
    return (
        "SELECT pipeline, runId::VARCHAR AS run, e.nodeId AS node, e.reason, e.message, "
        "source::VARCHAR AS source, line::BIGINT AS line, "
        f"e.reason LIKE '%:unique' OR e.reason = {literal(DUPLICATE_KEY)} AS held, "
        f"{_UPGRADED_KIND} AS kind, NULL::VARCHAR AS types, "
        f"raw::VARCHAR AS raw FROM (SELECT *, {error} AS e FROM ({table.query}))"
    )


NOT_FINITE = r"-?(nan|inf|infinity)"
BYTES = r".*\\x[0-9A-F]{2}.*"
_SPELT_OUT = "|".join(
    [
        r"-?(0|[1-9]\d*)(\.\d+)?|-?\.\d+",
        NOT_FINITE,
        r"\d{4,}-\d\d-\d\d( .*)?",
        r"-?\d+:\d\d:\d\d.*",
        r"-?\d+ (year|month|day).*",
        BYTES,
        r"[\[{].*",
        UUID_SHAPE,
    ]
)
"""The strings as which `raw` holds a decimal, a time, bytes, a JSON document or a UUID."""


def _inferred_types(db: Database, envelopes: str, keys: Sequence[str]) -> dict[str, SqlType | None]:
    """None for a column whose values are all null, or could be text as well as something else."""
    pointers = ", ".join(map(json_pointer, keys))
    values = f"SELECT unnest(range({len(keys)})) AS position, unnest(json_extract(raw, [{pointers}])) AS v {envelopes}"
    text = "(v ->> '$')"
    is_wording = f"bool_or(NOT {matches(text, f'(?s)|{_SPELT_OUT}')})"
    is_empty_text = f"bool_or({text} = '') AND NOT bool_or({matches(text, f'(?s){BYTES}')})"  # Bytes can be empty too.
    shapes = f"""SELECT position, any_value(v) AS sample,
            {is_wording} OR {is_empty_text} AS is_text,
            bool_or(regexp_matches(v::VARCHAR, {literal(f'[,:[]"({_SPELT_OUT})"')})) AS has_doubt_inside
        FROM ({values}) GROUP BY position, json_structure(v)"""
    columns = f"""SELECT position, json_group_structure(sample), bool_or(is_text), bool_or(has_doubt_inside)
        FROM ({shapes}) GROUP BY position ORDER BY position"""
    return {keys[position]: _type_of(db, *facts) for position, *facts in db.rows(columns)} if keys else {}


def _type_of(db: Database, structure: str | None, is_text: bool, has_doubt_inside: bool) -> SqlType | None:
    if structure == '"VARCHAR"':
        return TEXT if is_text else None
    if not structure or has_doubt_inside or any(unknown in structure for unknown in ('"NULL"', '"JSON"')):
        return None
    type_ = db.columns(f"SELECT from_json('null', {literal(structure)}) AS value")["value"]
    return type_.swapped(("UBIGINT", "HUGEINT"), BIGINT)
