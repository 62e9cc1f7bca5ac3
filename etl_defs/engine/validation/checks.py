"""The part of a contract that runs in SQL: converting each column, and finding the rules that a row breaks.

Pipelines then ask for each row's first broken rule, and deliveries for the first in each cell.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import MappingProxyType
from typing import NamedTuple

import pyarrow as pa

from etl_defs.contracts import Check, Column, Schema, convert, infer_types
from etl_defs.contracts.bulk import Shortcut, shortcut_for
from etl_defs.database import BATCH_ROWS, Database
from etl_defs.engine.handle import Handle
from etl_defs.engine.passes.scan import Wanted, scan
from etl_defs.engine.passes.stage import InBulk, Stage
from etl_defs.plan.matching import sources_of
from etl_defs.sql import HIDDEN, POSITION, aliased, any_of, case, literal, quote
from etl_defs.sql.types import NULL_TYPE, TEXT, SqlType

REQUIRED = "required"
"""How a proven check starts that a left join undoes."""

_MANY_ALIKE = 8
_MOST_IN_BULK = 200
"""A wider table has so few rows in a batch that nothing is gained."""
_ANY = "__source"
_BROKEN = f"{HIDDEN}broken_check"


class Broken(NamedTuple):
    """Some rows, and those checks that any of them breaks. DuckDB would take long to plan the others' messages."""

    rows: str
    checks: Sequence[Check]

    @classmethod
    def among(cls, db: Database, rows: str, checks: Sequence[Check]) -> "Broken":
        def holding(tests: Sequence[str]) -> set[str]:
            tests = list(dict.fromkeys(tests))
            flags = db.row(f"SELECT {', '.join(f'bool_or({test})' for test in tests)} FROM ({rows})") if tests else ()
            return {test for test, holds in zip(tests, flags, strict=True) if holds}

        found = holding([check.prefilter or check.broken for check in checks])
        found |= holding([check.broken for check in checks if check.prefilter in found])
        return cls(rows, [check for check in checks if check.broken in found])

    def first_in_each_row(self) -> str:
        """For a `FROM` clause: each row that breaks a check, once."""
        tests = " ".join(f"WHEN {check.broken} THEN {number}" for number, check in enumerate(self.checks))
        return f"(SELECT *, CASE {tests} END AS {_BROKEN} FROM ({self.rows}))"

    def first_in_each_cell(self) -> str:
        """For a `FROM` clause: each row, in order, once for each cell that breaks a check.

        A row that is broken as a whole has no cells, and comes once.
        """
        cells: defaultdict[str | None, dict[str, str]] = defaultdict(dict)
        for number, check in enumerate(self.checks):
            cells[check.column].setdefault(check.broken, str(number))
        whole_row = {test: f"[{number}]" for test, number in cells.pop(None, {}).items()}
        firsts = f"[{', '.join(map(case, cells.values()))}]::INTEGER[]"
        numbers = case(whole_row, f"list_filter({firsts}, lambda __number: __number IS NOT NULL)")
        return f"(SELECT *, unnest({numbers}) AS {_BROKEN} FROM ({self.rows}) WHERE {any_broken(self.checks)})"

    def choose(self, values: Sequence[str | None], otherwise: str | None = None) -> str:
        """An expression over either of those, from one for each check."""
        return case({f"{_BROKEN} = {number}": value for number, value in enumerate(values) if value}, otherwise)


class Conversion(NamedTuple):
    source: str
    value: str
    of_any: tuple[SqlType, str]
    """The source's type, and the value of `_ANY` source of that type."""
    name: str | None
    """That of the source's column."""
    shortcut: Shortcut | None


class Mark(NamedTuple):
    """An integer that a check reads, and that depends on the record's position."""

    value: str
    in_bulk: Callable[[pa.Array], pa.Array]
    """The same from a batch's positions. The SQL is a join, which keeps the order only on one thread."""
    shuffles: bool
    """Whether `value` lets the records lose their order."""


@dataclass(frozen=True)
class Checks:
    """A schema in SQL, for certain records."""

    records: Handle
    columns: tuple[Column, ...]
    outputs: Mapping[str, str]
    """Where each of them is: in a column of the records, or in one of the `conversions`."""
    conversions: Mapping[str, Conversion]
    checks: Sequence[Check]
    proven: dict[str, list[str]]
    marks: Mapping[str, Mark] = field(default_factory=dict)

    def stage(self, dropped: Collection[str] = ()) -> Stage:
        types = {column.name: column.sql_type for column in self.columns if column.name not in dropped}
        groundwork, values = self._layers()
        marks = {name: mark.value for name, mark in self.marks.items()}
        return Stage(
            self.records,
            self.records.in_flight(columns=types, schemaless=False, proven=self.proven),
            groundwork=groundwork,
            values=values | marks,
            computed={name: value for name, value in self.outputs.items() if value != quote(name)},
            fails=any_broken(self.checks) if self.checks else None,
            evidence={name: name for name in marks},
            is_cheap=not (self.conversions or marks),
            shuffles=any(mark.shuffles for mark in self.marks.values()),
            in_bulk=self._in_bulk(),
        )

    def converted(self, rows: str) -> str:
        """Some of the records as the checks see them."""
        for columns in filter(None, self._layers()):
            rows = f"SELECT *, {aliased(columns)} FROM ({rows})"
        return rows

    def broken_among(self, db: Database, failing: str) -> Broken:
        rows = db.stage(self.converted(failing), BATCH_ROWS).query if self.conversions else failing
        return Broken.among(db, rows, self.checks)

    def _in_bulk(self) -> InBulk | None:
        columns, shortcuts = {}, {}
        for typed, (source, _, _, name, shortcut) in self.conversions.items():
            if name and shortcut:
                result = f"{typed}_in_bulk"
                columns[result] = name, shortcut.read
                shortcuts[typed] = shortcut.holds(result, source), shortcut.value(result, source)
        if not 0 < len(columns) <= _MOST_IN_BULK:
            return None
        groundwork, values = self._layers({typed: holds for typed, (holds, _) in shortcuts.items()})
        values |= {typed: case({holds: value}, values[typed]) for typed, (holds, value) in shortcuts.items()}
        marks = {name: (POSITION, mark.in_bulk) for name, mark in self.marks.items()}
        return InBulk(columns | marks, groundwork, values)

    def _layers(self, needless: Mapping[str, str] = MappingProxyType({})) -> tuple[dict[str, str], dict[str, str]]:
        """DuckDB takes milliseconds to plan a conversion, so many like columns go through one, as a list.

        `needless` says for some conversions in which rows their value is not used.
        """
        alike = defaultdict(list)
        for typed, conversion in self.conversions.items():
            alike[conversion.of_any].append(typed)
        lists, values = {}, {typed: conversion.value for typed, conversion in self.conversions.items()}
        for number, ((_, value), members) in enumerate(alike.items()):
            if len(members) >= _MANY_ALIKE:
                name, sources = f"{HIDDEN}alike_{number}", (self.conversions[typed].source for typed in members)
                lists[name] = f"list_transform([{', '.join(sources)}], lambda {_ANY}: {value})"
                if needless.keys() >= set(members):
                    lists[name] = case({any_of(f"NOT ({needless[typed]})" for typed in members): lists[name]})
                values |= {typed: f"{name}[{place}]" for place, typed in enumerate(members, 1)}
        return lists, values


def compile_checks(
    db: Database,
    records: Handle,
    schema: Schema,
    rows: str,
    *,
    first: Sequence[Check] = (),
    ranges: bool = True,
    labels: Mapping[str, str] | None = None,
) -> Checks:
    """Builds the SQL that converts and checks each column.

    Args:
        db: Where the records are.
        records: The columns that the schema does not name are left behind.
        schema: Its validators in Python and its keys play no part here.
        rows: A query for the records. It runs only if the schema leaves a type to the data.
        first: Further checks, which come before the schema's.
        ranges: Whether to check ranges too.
        labels: What messages call a column, where that is not its name.
    """
    found = sources_of(schema, records.columns, schemaless=records.schemaless)
    sources = {column.name: quote(found[column.name]) if column.name in found else "NULL" for column in schema.columns}
    schema = infer_types(schema, db, f"SELECT {aliased(sources)} FROM ({rows})")

    outputs, conversions, checks = {}, {}, [*first, *_surplus_checks(records, schema, found)]
    for position, column in enumerate(schema.columns):
        labelled = replace(column, name=(labels or {}).get(column.name, column.name))
        typed = f"{HIDDEN}typed_{position}"
        value, own = _compile(labelled, records, found.get(column.name), typed)
        outputs[column.name] = typed if value else sources[column.name]
        if value:
            type_ = records.columns[found[column.name]] if column.name in found else NULL_TYPE
            of_any = convert(column, _ANY, type_, typed).value if column.name in found else value
            shortcut = shortcut_for(column) if type_ == TEXT else None
            conversions[typed] = Conversion(
                sources[column.name], value, (type_, of_any), found.get(column.name), shortcut
            )
        checks += [replace(check, column=column.name) for check in own if ranges or not check.is_range]
    proven = {column.name: _facts(column) for column in schema.columns if ranges and column.default is None}
    return Checks(records, schema.columns, outputs, conversions, checks, proven)


class Checked(NamedTuple):
    passed: Handle
    failed: int
    broken: Broken


def check_records(
    db: Database,
    records: Handle,
    schema: Schema,
    *,
    first: Sequence[Check] = (),
    ranges: bool = True,
    labels: Mapping[str, str] | None = None,
    added: Mapping[str, str] | None = None,
) -> Checked:
    """Converts, checks and stages in one pass. See `compile_checks`. Every row gets the `added` columns."""
    checks = compile_checks(db, records, schema, records.query, first=first, ranges=ranges, labels=labels)
    passed, [tally], _ = scan(db, records, [replace(checks.stage(), is_cheap=False)], Wanted())

    def with_added(rows: str) -> str:
        return f"SELECT *, {aliased(added)} FROM ({rows})" if added else rows

    if added:
        passed = Handle.of(db, with_added(passed.query), passed.count, proven=passed.proven)
    if not tally.failing:
        return Checked(passed, 0, Broken(checks.converted(with_added(f"FROM ({records.query}) LIMIT 0")), []))
    return Checked(passed, tally.failed, checks.broken_among(db, with_added(tally.failing)))


def any_broken(checks: Sequence[Check]) -> str:
    return f"({any_of(check.prefilter or check.broken for check in checks)}) IS TRUE"


def _compile(column: Column, records: Handle, name: str | None, typed: str) -> tuple[str | None, Sequence[Check]]:
    """The value, or None if the records already have it, and the checks that they are not known to pass."""
    source, source_type = (quote(name), records.columns[name]) if name else ("NULL", NULL_TYPE)
    proven = records.proven.get(name or "", []) if source_type == column.sql_type else []
    value, checks = convert(column, source, source_type, typed)
    if value != source and not (proven and _facts(column)[0] in proven):
        return value, checks
    checks = convert(column, source, source_type, source).checks
    return None, [check for check, fact in zip(checks, _facts(column)[1:], strict=True) if fact not in proven]


def _facts(column: Column) -> list[str]:
    """What holds of a column that has passed: its conversion changes nothing more, and no check is broken."""
    value, checks = convert(replace(column, name="_"), "_", column.sql_type, "_")
    return [value, *(f"{check.rule} {check.broken}" for check in checks)]


def _surplus_checks(records: Handle, schema: Schema, found: Mapping[str, str]) -> Iterator[Check]:
    summary = "The record has a key that its contract does not allow"
    for name in records.columns if schema.closed else ():
        if name not in found.values():
            yield Check(None, "surplus", f"{quote(name)} IS NOT NULL", literal(f'{summary}: "{name}"'), summary)
