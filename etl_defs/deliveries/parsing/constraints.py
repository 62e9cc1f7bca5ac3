"""The content checks of a typed table: its ranges and keys and, for an entity, its other constraints too."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from etl_defs.contracts import Check, ForeignKey, Schema, convert
from etl_defs.contracts.messages import quoted
from etl_defs.database import Database
from etl_defs.deliveries.results.violations import (
    IN_CELL,
    ROW_ORDER,
    ViolationColumns,
    broken_checks,
    select_violations,
    showing,
    texts,
)
from etl_defs.engine.handle import Handle
from etl_defs.engine.validation.checks import Broken, any_broken
from etl_defs.engine.validation.keys import FIRST, complete, duplicates, repeated_values
from etl_defs.files import listed
from etl_defs.sql import Columns, literal, quote


def subject(columns: Sequence[str]) -> str:
    """How a message about these columns starts."""
    return f"Column{'s' * (len(columns) > 1)} {listed(columns)}"


def _in_own_cell(name: str) -> ViolationColumns:
    return {**texts(column=name), IN_CELL: "true"}


@dataclass(frozen=True)
class Constraints:
    schema: Schema
    common: ViolationColumns
    place: Callable[[str], ViolationColumns] = _in_own_cell
    """Where a violation of a field is."""
    private: Collection[str] = ()
    """The fields whose values no message may quote."""

    def checks(self, types: Columns, *, only_ranges: bool) -> list[Check]:
        checks: list[Check] = []
        for column in self.schema.columns:
            name, type_ = quote(column.name), types[column.name]
            checks += convert(replace(column, type=type_), name, type_, name).checks
        return [check for check in checks if check.is_range or not only_ranges]

    def broken_cells(self, db: Database, rows: Handle, *, only_ranges: bool) -> Iterator[str]:
        broken = Broken.among(db, rows.query, self.checks(rows.columns, only_ranges=only_ranges))
        if rows.shuffled:
            broken = broken._replace(rows=f"FROM ({rows.query}) WHERE {any_broken(broken.checks)} ORDER BY {ROW_ORDER}")
        if broken.checks:
            yield broken_checks(broken, self._cell, self.common, self.private)

    def repeated_keys(self, db: Database, rows: Handle) -> Iterator[str]:
        """For each key, every row after the first with its value."""
        for key, values in repeated_values(db, rows.query, self.schema.unique_keys).items():
            later = duplicates(rows.query, key, values, ROW_ORDER, "'line ' || _line || ' of ' || _file")
            rule = "primaryKey" if key == self.schema.primary_key else "unique"
            columns = self._about(
                key, rule, "must be unique, but is also in ", "must be unique together, but are also in "
            )
            message = f"{columns['message']} || {FIRST}"
            yield select_violations({**columns, "message": message}, f"({later}) ORDER BY {ROW_ORDER}")

    def unknown_references(self, rows: Handle, key: ForeignKey, other: Handle, other_name: str) -> str:
        """A key with an empty part refers to nothing, as in SQL."""
        pairs = zip(key.columns, key.references, strict=True)
        same = " AND ".join(f"__own.{quote(column)} = __other.{quote(reference)}" for column, reference in pairs)
        own = f"(FROM ({rows.query}) WHERE {complete(key.columns)}) AS __own"
        where = f'not found as {listed(key.references)} in the table "{other_name}"'
        columns = self._about(key.columns, "foreignKey", f"is {where}", f"are {where}")
        return select_violations(columns, f"{own} ANTI JOIN ({other.query}) AS __other ON {same} ORDER BY {ROW_ORDER}")

    def _cell(self, name: str) -> ViolationColumns:
        return {**showing(name, private=name in self.private), **self.place(name)}

    def _about(self, key: Sequence[str], rule: str, one: str, several: str) -> ViolationColumns:
        values = " || ', ' || ".join("'(hidden)'" if name in self.private else quoted(quote(name)) for name in key)
        start, end = (f"{subject(key)}: values", several) if key[1:] else (f"{subject(key)}: value", one)
        message = f"{literal(f'{start} ')} || {values} || {literal(f' {end}')}"
        place = {"subject": values} if key[1:] else self._cell(key[0])
        return {**self.common, **place, **texts(rule=rule), "message": message}
