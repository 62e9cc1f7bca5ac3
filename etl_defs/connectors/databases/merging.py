"""The SQL that moves rows from the stage, `s`, into the table, `t`, for each mode.

`ON CONFLICT`, `MERGE` and their kin are no use here: databases differ in which unique keys they act on.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from etl_defs.connectors.databases.destination import Destination
from etl_defs.connectors.databases.record_checks import DELETES
from etl_defs.connectors.databases.stage import StagedRows
from etl_defs.connectors.databases.write_options import TRUST_TRIGGERS
from etl_defs.connectors.refusals import Refused
from etl_defs.errors import LoadError
from etl_defs.sql import ROW

_NEVER = "1 = 0"
_EXTENT = f"count(*), min({ROW}), max({ROW})"


class _Classes:
    """What is to become of some staged rows. `found` has each class with its count, and its first and last `ROW`."""

    def __init__(self, rows: StagedRows, found: Sequence[tuple[Any, ...]]) -> None:
        self.counts = Counter({name: int(count) for name, count, *_ in found})
        self._rows = rows
        self._ends = {name: ends for name, _, *ends in found}

    def count(self, *names: str) -> int:
        return sum(self.counts[name] for name in names)

    def around(self, *names: str) -> StagedRows:
        """At least the rows of these classes. New keys mostly come last, so that their statement reads few others."""
        ends = [int(end) for name in names for end in self._ends.get(name, ())]
        return self._rows.between(min(ends), max(ends))


class Append:
    """Inserts every row."""

    adding: Sequence[str] = ("inserted",)
    """The classes for which the table gains a row."""

    def __init__(self, destination: Destination) -> None:
        self.destination, self.session, self.table = destination, destination.session, destination.table
        self.audit = None if destination.options.trust_triggers else destination.audit
        self.columns = list(destination.placed)
        self.deletes = f"s.{DELETES} = 1" if destination.options.delete_when else _NEVER
        self.deletes_last = (
            bool(destination.options.delete_when and destination.key) and destination.cascades_to_itself()
        )
        """A record may move its row away from one that is deleted, and must do so before the delete takes it along."""
        self.counts: Counter[str] = Counter()
        """How many rows were `inserted`, `updated`, `deleted`, `unchanged` or `stale`."""

    def apply(self, rows: StagedRows) -> None:
        """Raises if the database refuses a row, or drops one without a word."""
        classes = self._classify(rows)
        steps = [self._delete, self._write]
        for step in reversed(steps) if self.deletes_last else steps:
            step(classes)
        self.counts += classes.counts

    def _write(self, classes: _Classes) -> None:
        counter = self.audit.row_counter if self.audit else None
        before = self.session.number(counter) if counter else 0
        self._update(classes)
        if added := classes.count(*self.adding):
            self._insert(classes.around(*self.adding), added)
        if counter and self.session.number(counter) - before < added:
            raise not_stored()

    @property
    def can_apply_row_by_row(self) -> bool:
        """Whether the server can loop, and the statements alone do all that `apply` does."""
        return not self.destination.audit and self.session.can_run_row_by_row(self.destination.parts)

    def apply_row_by_row(self, rows: StagedRows, part: range) -> Iterator[tuple[int, Refused]]:
        """Has the server try each row alone, which beats bisection where many fail. Yields those that it refuses."""
        counts = self._classify(rows).counts
        refused = self.session.run_row_by_row(part, lambda one: self._statements(StagedRows(rows.relation, one)))
        if refused:  # They have changed nothing, so they fall into the same classes as before.
            counts -= self._classify(rows.among(list(refused))).counts
        self.counts += counts
        yield from refused.items()

    def _classify(self, rows: StagedRows) -> _Classes:
        query = f"SELECT 'inserted', {_EXTENT} FROM {rows.relation} AS s WHERE {rows.condition}"
        return _Classes(rows, self.session.rows(query))

    def _statements(self, rows: StagedRows) -> list[str]:
        return [self._insert_statement(rows)]

    def _delete(self, classes: _Classes) -> None:
        pass

    def _update(self, classes: _Classes) -> None:
        pass

    def _insert(self, rows: StagedRows, expected: int) -> None:
        self.session.execute(self._insert_statement(rows))

    def _insert_statement(self, rows: StagedRows) -> str:
        return self._insert_from(self._staged(self.columns), f"{rows.relation} AS s WHERE {rows.condition}")

    def _insert_from(self, values: Mapping[str, str], origin: str) -> str:
        session = self.session
        into = f"{session.insert_into} {self.table} ({session.names(values)}) {session.overriding_identity}"
        return f"{into} SELECT {', '.join(values.values())} FROM {origin}"

    def _staged(self, columns: Sequence[str]) -> dict[str, str]:
        return {name: f"s.{self.session.quote(name)}" for name in columns}


class Upsert(Append):
    """Deletes or updates the row that has a record's key, or else inserts one."""

    def __init__(self, destination: Destination) -> None:
        super().__init__(destination)
        self.match = self._same_key("t")
        self.changeable = self._changeable()
        self.supersedes = self._has_version(">=" if destination.options.update_equal_versions else ">", "t")
        self.is_absent = f"t.{self.session.quote(destination.key[0])} IS NULL"
        # A delete often carries the version of the row that it removes.
        self.is_delete = f"{self.deletes} AND {self._has_version('>=', 't')}"
        self.is_update = f"NOT ({self.deletes}) AND {self.supersedes} AND {self._differs()}"
        self.is_insert = f"NOT ({self.deletes}) AND {self.is_absent}"

    def _changeable(self) -> list[str]:
        return [name for name in self.columns if name not in self.destination.key]

    def _classes(self) -> dict[str, str]:
        """The first condition that a row meets gives its class."""
        return {
            self.is_insert: "inserted",
            f"{self.is_absent} AND {self.deletes}": "unchanged",
            self.is_absent: "stale",
            self.is_delete: "deleted",
            self.is_update: "updated",
            self.supersedes: "unchanged",
        }

    def _classify(self, rows: StagedRows) -> _Classes:
        whens = " ".join(f"WHEN {condition} THEN '{name}'" for condition, name in self._classes().items())
        classes = f"SELECT s.{ROW}, CASE {whens} ELSE 'stale' END AS etl_class FROM {self._joined(rows, 'LEFT JOIN')}"
        query = f"SELECT etl_class, {_EXTENT} FROM ({classes}) AS classes GROUP BY etl_class"
        return _Classes(rows, self.session.rows(query))

    def _statements(self, rows: StagedRows) -> list[str]:
        deletes = self._delete_statements(rows) if self.destination.options.delete_when else []
        return [*deletes, *self._update_statements(rows), self._insert_statement(rows)]

    def _delete(self, classes: _Classes) -> None:
        if classes.count("deleted"):
            rows = classes.around("deleted")
            self._run(self._delete_statements(rows))
            self._expect_none(rows, self.is_delete)

    def _delete_statements(self, rows: StagedRows) -> list[str]:
        condition = f"{rows.condition} AND {self.is_delete}"
        return [self.session.delete_statement(self.table, self.destination.key, rows.relation, self.match, condition)]

    def _update(self, classes: _Classes) -> None:
        """A trigger may change values on their way in, so a row that still differs from its record proves nothing."""
        if not classes.count("updated"):
            return
        rows, audit = classes.around("updated"), self.audit
        before = self._outdated(rows) if audit and audit.may_undo_updates else set()
        updated = self._run(self._update_statements(rows))
        if before and not before.isdisjoint(self._outdated(rows)):
            raise not_stored()
        if audit and audit.may_skip_updates and (updated < classes.count("updated") or not audit.counts_updates):
            self._expect_none(rows, self.is_update)

    def _update_statements(self, rows: StagedRows) -> list[str]:
        return self._set(self._staged(self.changeable), rows, self.is_update)

    def _insert_statement(self, rows: StagedRows) -> str:
        return self._insert_from(self._new_row(), f"{self._joined(rows, 'LEFT JOIN')} AND {self.is_insert}")

    def _new_row(self) -> dict[str, str]:
        return self._staged(self.columns)

    def _outdated(self, rows: StagedRows) -> set[int]:
        """A hash of each row of the table that an update has yet to change."""
        values = self.session.fingerprint(self.changeable)
        found = self.session.rows(f"SELECT s.{ROW}, {values} FROM {self._joined(rows)} AND {self.is_update}")
        return {hash(repr(row)) for row in found}

    def _expect_none(self, rows: StagedRows, condition: str) -> None:
        if self.audit and self.session.count(f"{self._joined(rows)} AND {condition}"):
            raise not_stored()

    def _set(self, values: Mapping[str, str], rows: StagedRows, condition: str) -> list[str]:
        if not values:
            return []
        condition = f"{rows.condition} AND {condition}"
        return self.session.update_statements(self.table, values, rows.relation, self.match, condition)

    def _run(self, statements: Sequence[str]) -> int:
        return sum(self.session.affected(statement) for statement in statements)

    def _joined(self, rows: StagedRows, join: str = "JOIN") -> str:
        return f"{rows.relation} AS s {join} {self.table} AS t ON {self.match} WHERE {rows.condition}"

    def _same_key(self, alias: str) -> str:
        return " AND ".join(f"{alias}.{name} = s.{name}" for name in map(self.session.quote, self.destination.key))

    def _differs(self) -> str:
        db_types = {name: self.destination.db_types[name] for name in self.changeable}
        return self.session.differs(db_types) if db_types else _NEVER

    def _has_version(self, operator: str, alias: str) -> str:
        """Whether the record's version compares so with that of a row. A row without one is older than any."""
        version = self.destination.version
        if not version:
            return "1 = 1"
        ours, theirs = self._ordered("s", version), self._ordered(alias, version)
        return f"({theirs} IS NULL OR {ours} {operator} {theirs})"

    def _ordered(self, alias: str, column: str) -> str:
        value = f"{alias}.{self.session.quote(column)}"
        if column == self.destination.version and self.destination.has_spelt_times:
            return self.session.instant(value)
        return self.session.ordered(value, self.destination.compared_as(column))


class History(Upsert):
    """A slowly changing dimension of type 2: a change closes the key's current row, and inserts its successor."""

    adding = ("inserted", "updated")

    def __init__(self, destination: Destination) -> None:
        assert destination.validity
        super().__init__(destination)
        self.start, self.end = destination.validity
        self.columns = list(dict.fromkeys([*self.columns, self.start]))
        self.match += f" AND t.{self.session.quote(self.end)} IS NULL"
        if destination.version:  # Or else a record that is read again would bring a deleted key back.
            is_newer = self._has_version(">", "h")
            ended_later = f"{self._ordered('h', self.end)} > {self._ordered('s', self.start)}"
            self.is_insert += " AND NOT " + self._history_has(f"NOT {is_newer} OR {ended_later}")

    @property
    def can_apply_row_by_row(self) -> bool:
        return not self.destination.version and super().can_apply_row_by_row

    def _changeable(self) -> list[str]:
        """A new version number alone is no change."""
        return [name for name in super()._changeable() if name != self.destination.version]

    def _classes(self) -> dict[str, str]:
        is_open_ended = self._history_has(f"h.{self.session.quote(self.end)} >= '9999-01-01'")
        return {f"{self.is_absent} AND {is_open_ended}": "open-ended", **super()._classes()}

    def _classify(self, rows: StagedRows) -> _Classes:
        classes = super()._classify(rows)
        if classes.count("open-ended"):
            raise LoadError(
                f'Some rows of {self.destination.name} have a "{self.end}" in the year 9999. '
                'mode="scd2" marks the current row with null, so set those to null first.'
            )
        return classes

    def _delete_statements(self, rows: StagedRows) -> list[str]:
        """Unless the row's end tells the delete's version, the row takes it, so that an older record stays out."""
        version = self.destination.version
        noted = [version] if version and not self.destination.is_dated_by_version else []
        return self._close(rows, self.is_delete, noted)

    def _update(self, classes: _Classes) -> None:
        if classes.count("updated"):
            rows = classes.around("updated")
            self._run(self._update_statements(rows))
            self._expect_none(rows, self.is_update)
        version = self.destination.version
        # An unchanged row takes the version, so that a late record is known to be stale.
        if version and version != self.start and classes.count("unchanged"):
            rows = classes.around("unchanged")
            self._run(self._set(self._staged([version]), rows, f"NOT ({self.deletes}) AND {self.supersedes}"))

    def _update_statements(self, rows: StagedRows) -> list[str]:
        return self._close(rows, self.is_update)

    def _close(self, rows: StagedRows, condition: str, noted: Sequence[str] = ()) -> list[str]:
        return self._set({self.end: f"s.{self.session.quote(self.start)}", **self._staged(noted)}, rows, condition)

    def _new_row(self) -> dict[str, str]:
        return {**super()._new_row(), self.end: "NULL"}

    def _insert(self, rows: StagedRows, expected: int) -> None:
        inserted = self._run([self._insert_statement(rows)])
        if self.destination.version and inserted < expected and not self.destination.options.trust_triggers:
            raise Refused("The record's version is earlier than the end of an old row of its key", "version too early")

    def _history_has(self, condition: str) -> str:
        return f"EXISTS (SELECT 1 FROM {self.table} AS h WHERE {self._same_key('h')} AND ({condition}))"


def merge_for(destination: Destination) -> Append:
    if not destination.key:
        return Append(destination)
    return History(destination) if destination.validity else Upsert(destination)


def not_stored() -> Refused:
    what = "a trigger, a rule or a policy dropped it, undid it or sent it elsewhere"
    constraint = "a trigger, rule or policy that drops rows (see trust_triggers)"
    return Refused(f"The table did not keep the record: {what}. {TRUST_TRIGGERS}", "not stored", constraint)
