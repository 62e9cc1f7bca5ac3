"""Parts the rows that pass their checks from those that fail, reading the source once."""

from collections.abc import Mapping
from typing import NamedTuple

from etl_defs.database import BATCH_ROWS, Database
from etl_defs.engine.handle import Handle
from etl_defs.sql import HIDDEN, Columns, aliased, names, quote
from etl_defs.sql.types import TEXT

_BROKEN, _TEXTS = f"{HIDDEN}broken", f"{HIDDEN}texts"


class Partitioned(NamedTuple):
    passed: Handle
    failed: int
    failing: str
    """The other rows as the checks saw them, with their cells and conversions, for making messages.

    Messages are costly SQL even for a row that needs none, so they have no part in the pass itself.
    """


def partition_rows(
    db: Database,
    records: Handle,
    conversions: Mapping[str, str],
    broken: str,
    outputs: Mapping[str, str],
    added: Mapping[str, str],
) -> Partitioned:
    """Good and bad rows go into one file, so the source is read once, and a row's position still gives its line.

    The `conversions` read the records' columns, which a failing row keeps. The predicate `broken` and the `outputs`
    see both. Every row keeps its hidden columns, and gets `added` ones, which may read `file_row_number`.
    """
    slots = {name: f"{HIDDEN}{position}" for position, name in enumerate(outputs)}
    bundles, unbundled = _bundled(records.columns)
    kept = {name: quote(name) for name in records.hidden}
    stored = {
        **{slots[name]: value for name, value in outputs.items()},
        **kept,
        **{name: f"CASE WHEN {_BROKEN} THEN {bundle} END" for name, bundle in bundles.items()},
    }
    judged = f"SELECT *, {broken} AS {_BROKEN} FROM ({_converted(records.query, conversions)})"
    staged = db.stage(f"SELECT {aliased(stored)} FROM ({judged})")

    passing = f"SELECT {aliased({**slots, **added, **kept})} FROM {staged.scan}"
    sound = db.count(f"{passing} WHERE {_TEXTS} IS NULL")
    columns = aliased({**unbundled, **added, **kept}) or "NULL"
    failing = f"SELECT {columns} FROM {staged.scan} WHERE {_TEXTS} IS NOT NULL"
    if sound == staged.count:
        return Partitioned(Handle.of(db, passing, sound), 0, _converted(failing, conversions))
    if sound > max(BATCH_ROWS, staged.count - sound):
        # DuckDB pays for an expression by the vector, so scattered rows are packed.
        failing = db.stage(failing, BATCH_ROWS).query
    failed = db.stage(_converted(failing, conversions), BATCH_ROWS)
    return Partitioned(Handle.of(db, f"{passing} WHERE {_TEXTS} IS NULL", sound), failed.count, failed.query)


def _converted(query: str, conversions: Mapping[str, str]) -> str:
    return f"SELECT *, {aliased(conversions)} FROM ({query})"


def _bundled(cells: Columns) -> tuple[dict[str, str], dict[str, str]]:
    """A few columns that hold all cells, and how each cell is read from them.

    Parquet takes time for each column, even one of nulls, and twice as much for a list as for text.
    """
    texts = [name for name, type_ in cells.items() if type_ == TEXT]
    bundles = {_TEXTS: f"json_array({names(texts)})::VARCHAR"}
    unbundled = {name: f"""from_json({_TEXTS}, '["VARCHAR"]')[{n}]""" for n, name in enumerate(texts, 1)}
    for position, type_ in enumerate(dict.fromkeys(type_ for type_ in cells.values() if type_ != TEXT)):
        bundle, members = f"{HIDDEN}cells_{position}", [name for name in cells if cells[name] == type_]
        bundles[bundle] = f"[{names(members)}]"
        unbundled |= {name: f"{bundle}[{n}]" for n, name in enumerate(members, 1)}
    return bundles, unbundled
