"""Gives a file's or a mapping's rows the types of a schema, in one pass, and keeps every cell that does not fit."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from etl_defs.contracts import Check, Column, Schema
from etl_defs.database import Database
from etl_defs.deliveries.results.violations import ViolationColumns, broken_checks, showing, texts
from etl_defs.engine.handle import Handle
from etl_defs.engine.validation.checks import Broken, check_records
from etl_defs.sql import FAULTS, literal, tight_decimals, union_by_name


@dataclass(frozen=True)
class Converted:
    rows: Handle
    """Those in which every cell fits."""
    failed: int
    _broken: Broken
    _place: Callable[[str], ViolationColumns]
    _private: Collection[str]

    @property
    def total(self) -> int:
        return self.rows.count + self.failed

    def violations(self, common: ViolationColumns) -> str:
        return broken_checks(self._broken, self._place, common, self._private)

    def reasons(self, db: Database) -> dict[str, int]:
        """The failed rows by their first fault, without any value."""
        reason = self._broken.choose([literal(check.reason) for check in self._broken.checks])
        rows = self._broken.first_in_each_row()
        return dict(db.rows(f"SELECT {reason}, count(*) FROM {rows} GROUP BY 1 ORDER BY 2 DESC, 1"))


def convert_rows(
    db: Database,
    query: str,
    schema: Schema,
    *,
    stored: Sequence[str],
    added: Mapping[str, str],
    place: Callable[[str], ViolationColumns] = lambda name: {},
    labels: Mapping[str, str] | None = None,
    private: Collection[str] = (),
) -> Converted:
    """Checks all but ranges and keys. A row's or cell's fault in `FAULTS` comes before its checks.

    The `stored` columns pass through, and `added` ones are computed from those on reading.
    `place` may say where a field came from, and `labels` what messages call it. None quotes a `private` field.
    """
    wanted = {*schema.types, FAULTS}
    cells = {name: type_ for name, type_ in db.columns(query).items() if name in wanted}
    passed, failed, broken = check_records(
        db,
        Handle(query, 0, cells, tuple(stored), schemaless=True),
        Schema(schema.name, schema.columns),
        first=_fault_checks(db, query, schema) if FAULTS in cells else (),
        ranges=False,
        labels=labels,
        added=added,
    )

    def in_cell(name: str) -> ViolationColumns:
        return {
            **texts(column=name),
            **(showing(name, private=name in private) if name in cells else {}),
            **place(name),
        }

    return Converted(passed, failed, broken, in_cell, private)


def types_only(column: Column) -> Column:
    """The column with its spelling, but without its constraints."""
    return replace(column, required=False, enum=None, patterns=(), min_length=None, max_length=None)


def united(db: Database, parts: Sequence[Handle]) -> Handle:
    tight = tight_decimals(part.columns for part in parts)
    query = union_by_name(part.cast(tight).query for part in parts)
    return Handle.of(db, query if parts[1:] else parts[0].query, sum(part.count for part in parts))


def _fault_checks(db: Database, query: str, schema: Schema) -> list[Check]:
    """A check for each kind of fault that the rows have: first those of a whole row, then those of each column."""
    kinds = db.rows(
        f'SELECT DISTINCT fault."column", fault.rule FROM (SELECT unnest({FAULTS}) AS fault FROM ({query}))'
    )
    checks = []
    for column in (None, *schema.types):
        fault = f'list_filter({FAULTS}, lambda __fault: __fault."column" IS NOT DISTINCT FROM {literal(column)})[1]'
        checks += [
            Check(column, rule, f"{fault}.rule = {literal(rule)}", f"{fault}.message", rule, value=f'{fault}."value"')
            for name, rule in sorted(kinds, key=str)
            if name == column
        ]
    return checks
