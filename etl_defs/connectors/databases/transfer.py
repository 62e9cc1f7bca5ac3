"""Moves a stage's rows into the table, and finds those that the database refuses."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from etl_defs.connectors.bisection import bisect_failures
from etl_defs.connectors.databases.families import generations
from etl_defs.connectors.databases.merging import Append
from etl_defs.connectors.databases.stage import Stage
from etl_defs.connectors.refusals import Refused
from etl_defs.sql import ROW

RefusedRows = Iterator[tuple[int, Refused]]

_ROWS_PER_LOOP = 10_000


def transfer(stage: Stage, merge: Append, positions: range) -> RefusedRows:
    """Within the transaction, undoing each attempt that fails."""

    def apply(part: range) -> None:
        merge.apply(stage.select(part))

    def row_by_row(part: range) -> RefusedRows:
        return transfer_row_by_row(stage, merge, part)

    refers_to_itself = stage.session.self_references(stage.table) or merge.deletes_last
    for part in stage.parts(positions):
        if refers_to_itself:
            yield from _transfer_families(stage, merge, part)
        else:
            yield from stage.session.isolate(part, apply, row_by_row if merge.can_apply_row_by_row else None)


def _transfer_families(stage: Stage, merge: Append, part: range) -> RefusedRows:
    """Bisection takes parents first. It would otherwise part rows from those that they need, and try each alone."""

    @cache
    def ordered() -> list[int]:
        by_descent = [row for generation in generations(stage, part) for row in generation] or list(part)
        if not merge.deletes_last:
            return by_descent
        rows = stage.select(part)
        query = f"SELECT {ROW} FROM {rows.relation} AS s WHERE {rows.condition} AND {merge.deletes}"
        deletes = {int(row) for (row,) in stage.session.rows(query)}
        return sorted(by_descent, key=deletes.__contains__)

    def apply(indexes: range) -> None:
        if len(indexes) == len(part):
            merge.apply(stage.select(part))
        else:
            chosen = ordered()[indexes.start : indexes.stop]
            merge.apply(stage.select(range(min(chosen), max(chosen) + 1)).among(chosen))

    for index, refusal in stage.session.isolate(range(len(part)), apply):
        yield ordered()[index], refusal


def transfer_row_by_row(stage: Stage, merge: Append, positions: range) -> RefusedRows:
    for start in range(0, len(positions), _ROWS_PER_LOOP):
        part = positions[start : start + _ROWS_PER_LOOP]
        yield from merge.apply_row_by_row(stage.select(part), part)


class TransferWithoutSavepoints:
    """A refusal ends the transaction. This finds them all in trial loads, and closes the session.

    The sink then loads the other records afresh.
    """

    def __init__(self, stage: Stage, merge: Append, positions: range) -> None:
        self.stage, self.merge, self.positions = stage, merge, positions
        self.session, self.destination = merge.session, merge.destination
        self.generations = generations(stage, positions)

    def run(self) -> RefusedRows:
        try:
            if self.generations:
                self._apply_by_generation(set(self.positions))
            else:
                self.merge.apply(self.stage.select(self.positions))
            return
        except (self.session.error, Refused) as error:
            self.session.refusal(error)
        self.session.execute("ROLLBACK")
        yield from self._violating()
        yield from self._bisect_families() if self.generations else self._bisect()
        self.session.close()

    def _violating(self) -> RefusedRows:
        """Finds in one pass for each constraint what bisection would in many."""
        appends = self.destination.options.mode == "append"
        for constraint, clause in self.session.violations(self.destination.parts, self.stage.columns, appends):
            rows = self.stage.select(self.positions)
            written = f"SELECT * FROM {rows.relation} AS s WHERE NOT ({self.merge.deletes})"
            failing = [row for (row,) in self.session.rows(f"SELECT {ROW} FROM ({written}) AS s {clause}")]
            self.stage.remove(failing)
            refusal = Refused(f"The database refused the record: it breaks {constraint}", "constraint", constraint)
            yield from ((row, refusal) for row in failing)

    def _bisect(self) -> RefusedRows:
        def attempt(part: range) -> None:
            with self._trial():
                self.merge.apply(self.stage.select(part))

        return bisect_failures(self.positions, attempt, Refused)

    def _bisect_families(self) -> RefusedRows:
        """Each trial includes the rows that have passed, since later ones may refer to them."""
        ordered = [row for generation in self.generations for row in generation]
        passed: set[int] = set()

        def attempt(part: range) -> None:
            with self._trial():
                self._apply_by_generation(passed.union(ordered[part.start : part.stop]))
            passed.update(ordered[part.start : part.stop])

        for index, refusal in bisect_failures(range(len(ordered)), attempt, Refused):
            yield ordered[index], refusal

    def _apply_by_generation(self, chosen: set[int]) -> None:
        for generation in self.generations:
            if rows := [row for row in generation if row in chosen]:
                self.merge.apply(self.stage.select(self.positions).among(rows))

    @contextmanager
    def _trial(self) -> Iterator[None]:
        try:
            self.session.begin()
            self.destination.clear()
            yield
        except self.session.error as error:
            raise self.session.refusal(error) from None
        finally:
            self.session.execute("ROLLBACK")
