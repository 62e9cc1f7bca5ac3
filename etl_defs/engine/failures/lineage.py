"""The hidden columns that lead from a record back to those that it was made of."""

from etl_defs.engine.handle import Handle
from etl_defs.sql import HIDDEN, quote

RECORD_ID = f"{HIDDEN}id"
DERIVED_FROM = f"{HIDDEN}derived_from"
_VIA = f"{HIDDEN}via "


def via(guard: str) -> str:
    """The column with the positions, among the records that entered the guard, of a record's originals."""
    return _VIA + guard


def merged(records: Handle) -> dict[str, str]:
    """The aggregates that give a group the lineage of all its members."""
    lists = {name: quote(name) for name in records.hidden if name.startswith(_VIA)}
    ids = {DERIVED_FROM: DERIVED_FROM, RECORD_ID: f"[{RECORD_ID}]"}
    if present := [sql for name, sql in ids.items() if name in records.hidden]:
        lists[DERIVED_FROM] = f"coalesce({', '.join(present)})"
    return {name: f"list_sort(list_distinct(flatten(list({sql}))))" for name, sql in lists.items()}
