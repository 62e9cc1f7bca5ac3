"""The content checks of a typed table: its ranges and keys and, for an entity, its other constraints too."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from etl_defs.contracts import ForeignKey, Schema, convert
from etl_defs.contracts.messages import quoted
from etl_defs.database import Database
from etl_defs.deliveries.violations import IN_CELL, ROW_ORDER, Says, Test, select_violations, showing, texts
from etl_defs.engine.handle import Handle
from etl_defs.engine.validation import complete
from etl_defs.files import listed
from etl_defs.sql import HIDDEN, Columns, literal, names, quote

_FIRST = f"{HIDDEN}first"


def subject(columns: Sequence[str]) -> str:
    """How a message about these columns starts."""
    return f"Column{'s' * (len(columns) > 1)} {listed(columns)}"


def _in_own_cell(name: str) -> Says:
    return {**texts(column=name), IN_CELL: "true"}


@dataclass(frozen=True)
class Constraints:
    schema: Schema
    common: Says
    place: Callable[[str], Says] = _in_own_cell
    """Where a violation of a field is."""
    private: Collection[str] = ()
    """The fields whose values no message may quote."""

    def cell_tests(self, types: Columns, *, only_ranges: bool) -> list[list[Test]]:
        cells = []
        for column in self.schema.columns:
            name, type_ = quote(column.name), types[column.name]
            checks = convert(replace(column, type=type_), name, type_, name).checks
            says, private = self._cell(column.name), column.name in self.private
            cells.append([Test.of(each, says, private=private) for each in checks if each.is_range or not only_ranges])
        return cells

    def repeated_keys(self, db: Database, rows: Handle, key: Sequence[str]) -> str | None:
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
        rule = "primaryKey" if tuple(key) == self.schema.primary_key else "unique"
        says = self._about(key, rule, "must be unique, but is also in ", "must be unique together, but are also in ")
        return select_violations(
            {**says, "message": f"{says['message']} || {_FIRST}"}, f"{source} ORDER BY {ROW_ORDER}"
        )

    def unknown_references(self, rows: Handle, key: ForeignKey, other: Handle, other_name: str) -> str:
        """A key with an empty part refers to nothing, as in SQL."""
        pairs = zip(key.columns, key.references, strict=True)
        same = " AND ".join(f"__own.{quote(column)} = __other.{quote(reference)}" for column, reference in pairs)
        own = f"(FROM ({rows.query}) WHERE {complete(key.columns)}) AS __own"
        where = f'not found as {listed(key.references)} in the table "{other_name}"'
        says = self._about(key.columns, "foreignKey", f"is {where}", f"are {where}")
        return select_violations(says, f"{own} ANTI JOIN ({other.query}) AS __other ON {same} ORDER BY {ROW_ORDER}")

    def _cell(self, name: str) -> Says:
        return {**showing(name, private=name in self.private), **self.place(name)}

    def _about(self, key: Sequence[str], rule: str, one: str, several: str) -> Says:
        values = " || ', ' || ".join("'(hidden)'" if name in self.private else quoted(quote(name)) for name in key)
        start, end = (f"{subject(key)}: values", several) if key[1:] else (f"{subject(key)}: value", one)
        message = f"{literal(f'{start} ')} || {values} || {literal(f' {end}')}"
        place = {"subject": values} if key[1:] else self._cell(key[0])
        return {**self.common, **place, **texts(rule=rule), "message": message}
