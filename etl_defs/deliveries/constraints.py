"""The content checks of a typed table: its ranges and keys and, for an entity, its other constraints too."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from etl_defs.contracts import ForeignKey, Schema, convert
from etl_defs.contracts.text import shown
from etl_defs.database import Database
from etl_defs.deliveries.violations import ROW_ORDER, Says, Test, select_violations, texts
from etl_defs.engine.handle import Handle
from etl_defs.engine.validation import complete
from etl_defs.files.refusal import listed
from etl_defs.sql import HIDDEN, literal, names, quote

_FIRST = f"{HIDDEN}first"

Place = Callable[[str], Says]
"""Where a violation of a field is."""


def cell_tests(schema: Schema, rows: dict[str, str], place: Place, *, only_ranges: bool) -> list[list[Test]]:
    cells = []
    for column in schema.columns:
        name, type_ = quote(column.name), rows[column.name]
        checks = convert(replace(column, type=type_), name, type_, name).checks
        says = {"value": f"{name}::VARCHAR", **place(column.name)}
        cells.append([Test.of(check, says) for check in checks if check.content or not only_ranges])
    return cells


def repeated_keys(
    db: Database, schema: Schema, rows: Handle, key: Sequence[str], place: Place, common: Says
) -> str | None:
    """Each row after the first with its key."""
    keys = f"SELECT {names(key)} FROM ({rows.query}) WHERE {complete(key)}"
    # Running numbers prove that they are unique without a hash table, and other keys soon show that they are none.
    descents = f"SELECT ({names(key)}) <= lag(({names(key)})) OVER () AS descends FROM ({keys})"
    if not db.rows(f"FROM ({descents}) WHERE descends LIMIT 1"):
        return None
    repeated = db.stage(f"{keys} GROUP BY ALL HAVING count(*) > 1")
    if not repeated.count:
        return None
    source = f"""(
        SELECT *, first_value('line ' || _line || ' of ' || _file) OVER same AS {_FIRST}
        FROM ({rows.query}) SEMI JOIN ({repeated.query}) USING ({names(key)})
        WINDOW same AS (PARTITION BY {names(key)} ORDER BY {ROW_ORDER}) QUALIFY row_number() OVER same > 1
    )"""
    rule = "primaryKey" if tuple(key) == schema.primary_key else "unique"
    says = _about(key, place, "must be unique, but is also in ", "must be unique together, but are also in ")
    says = {**says, "message": f"{says['message']} || {_FIRST}"}
    return select_violations({**common, **says, **texts(rule=rule)}, f"{source} ORDER BY {ROW_ORDER}")


def unknown_references(
    rows: Handle, key: ForeignKey, other: Handle, other_name: str, place: Place, common: Says
) -> str:
    """A key with an empty part refers to nothing, as in SQL."""
    pairs = zip(key.columns, key.references, strict=True)
    same = " AND ".join(f"__own.{quote(column)} = __other.{quote(reference)}" for column, reference in pairs)
    unknown = (
        f"(FROM ({rows.query}) WHERE {complete(key.columns)}) AS __own ANTI JOIN ({other.query}) AS __other ON {same}"
    )
    where = f'not found as {listed(key.references)} in the table "{other_name}"'
    says = _about(key.columns, place, f"is {where}", f"are {where}")
    return select_violations({**common, **says, **texts(rule="foreignKey")}, f"{unknown} ORDER BY {ROW_ORDER}")


def _about(key: Sequence[str], place: Place, one: str, several: str) -> Says:
    values = " || ', ' || ".join(shown(quote(name)) for name in key)
    if key[1:]:
        return {"message": f"{literal(f'Columns {listed(key)}: values ')} || {values} || {literal(f' {several}')}"}
    message = f"{literal(f'Column {listed(key)}: value ')} || {values} || {literal(f' {one}')}"
    return {"value": f"{quote(key[0])}::VARCHAR", **place(key[0]), "message": message}
