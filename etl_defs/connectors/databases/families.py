"""Staged rows that refer to each other, in a table with a foreign key to itself."""

from collections import defaultdict
from collections.abc import Sequence

from etl_defs.connectors.databases.stage import Stage
from etl_defs.sql import ROW


def generations(stage: Stage, positions: range) -> list[list[int]]:
    """The rows in groups, each of which refers only to those before it. There are none if no row refers to another."""
    session, links = stage.session, []
    for columns, referenced in session.self_references(stage.table):
        if not {*columns, *referenced} <= set(stage.columns):
            continue
        rows = stage.select(positions)
        staged = f"(SELECT * FROM {rows.relation} AS s WHERE {rows.condition})"
        links += session.rows(
            f"SELECT child.{ROW}, parent.{ROW} FROM {staged} AS child JOIN {staged} AS parent "
            f"ON ({session.names(columns, 'child.')}) = ({session.names(referenced, 'parent.')})"
        )
    return _parents_first(positions, links) if links else []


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
