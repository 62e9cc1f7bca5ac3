"""Moves a stage's rows into the table, and finds those that the database refuses."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from etl_defs.connectors.bisection import bisect_failures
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

    for part in stage.parts(positions):
        yield from stage.session.isolate(part, apply, row_by_row if merge.can_apply_row_by_row else None)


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
        self.generations = self._generations()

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

    def _generations(self) -> list[list[int]]:
        """For a table that refers to itself: the rows in groups, each of which refers only to those before it."""
        session, rows = self.session, self.stage.select(self.positions).relation
        links = [
            link
            for columns, referenced in session.self_references(self.destination.parts)
            if {*columns, *referenced} <= set(self.stage.columns)
            for link in session.rows(
                f"SELECT child.{ROW}, parent.{ROW} FROM {rows} AS child JOIN {rows} AS parent "
                f"ON ({session.names(columns, 'child.')}) = ({session.names(referenced, 'parent.')})"
            )
        ]
        return _parents_first(self.positions, links) if links else []


def _parents_first(rows: Sequence[int], links: Sequence[tuple[int, ...]]) -> list[list[int]]:
    """`links` pair a child with its parent. Rows in or below a cycle come last."""
    children, waiting = defaultdict(list), dict.fromkeys(rows, 0)
    for child, parent in links:
        children[parent].append(child)
        waiting[child] += 1
    generations = [[row for row in rows if not waiting[row]]]
    while generations[-1]:
        ready = []
        for child in (child for parent in generations[-1] for child in children[parent]):
            waiting[child] -= 1
            if not waiting[child]:
                ready.append(child)
        generations.append(sorted(ready))
    return [*generations, [row for row in rows if waiting[row]]]
