"""Converts and checks a table in one pass. Pipelines then ask for each row's first fault, and deliveries for all."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from etl_defs.database import BATCH_ROWS, Database
from etl_defs.engine.handle import Handle
from etl_defs.sql import HIDDEN, Columns, aliased, names, quote

_BROKEN, _CELLS = f"{HIDDEN}broken", f"{HIDDEN}cells"


class Sifted(NamedTuple):
    passed: Handle
    failed: int
    failing: str
    """The other rows as the checks saw them, with their cells and conversions, for making messages.

    Messages are costly SQL even for a row that needs none, so they have no part in the pass itself.
    """


def sift(
    db: Database,
    query: str,
    *,
    conversions: Mapping[str, str],
    broken: str,
    outputs: Mapping[str, str],
    cells: Columns,
    carried: Collection[str],
    added: Mapping[str, str],
) -> Sifted:
    """Good and bad rows go into one file, so the source is read once, and a row's position still gives its line.

    The predicate `broken` and the `outputs` see the query's columns and the `conversions`. A failing row keeps its
    `cells`. Every row keeps its `carried` columns, and gets `added` ones, which may read `file_row_number`.
    """
    slots = {name: f"{HIDDEN}{position}" for position, name in enumerate(outputs)}
    bundles = _bundles(cells)
    kept = {name: quote(name) for name in carried}
    stored = {
        **{slots[name]: value for name, value in outputs.items()},
        **kept,
        _BROKEN: _BROKEN,
        **{bundle: f"CASE WHEN {_BROKEN} THEN [{names(members)}] END" for bundle, members in bundles.items()},
    }
    converted = f"SELECT *, {aliased(conversions)} FROM ({query})"
    staged = db.stage(f"SELECT {aliased(stored)} FROM (SELECT *, ({broken}) IS TRUE AS {_BROKEN} FROM ({converted}))")
    sound, failed = db.row(f"SELECT count(*) FILTER (NOT {_BROKEN}), count(*) FILTER ({_BROKEN}) FROM {staged.scan}")

    passing = f"SELECT {aliased({**slots, **added, **kept})} FROM {staged.scan}"
    as_checked = {
        **{name: f"{bundle}[{n}]" for bundle, members in bundles.items() for n, name in enumerate(members, 1)},
        **{value: slots[name] for name, value in outputs.items() if value in conversions},
    }
    failing = f"SELECT {aliased({**as_checked, **added, **kept})} FROM {staged.scan} WHERE {_BROKEN}"
    if failed and sound > max(BATCH_ROWS, failed):
        failing = db.stage(failing).query  # DuckDB pays for an expression by the vector, so scattered rows are packed.
    return Sifted(Handle.of(db, f"{passing} WHERE NOT {_BROKEN}" if failed else passing, sound), failed, failing)


def _bundles(cells: Columns) -> dict[str, list[str]]:
    """The cells of one type share a list, since Parquet takes time for each column, even one of nulls."""
    types = dict.fromkeys(cells.values())
    return {f"{_CELLS}_{n}": [name for name in cells if cells[name] == type_] for n, type_ in enumerate(types)}
