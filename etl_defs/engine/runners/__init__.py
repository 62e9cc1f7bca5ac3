"""One runner a kind of step. A runner takes handles, does its node's work, and returns the handle of its output."""

from collections.abc import Callable, Sequence
from typing import Any

from etl_defs.engine.handle import Handle
from etl_defs.engine.runners import expressions, guard, join, lookup, python, sink, source, tables, validate
from etl_defs.engine.work import Work
from etl_defs.errors import ConfigError
from etl_defs.graph import steps
from etl_defs.sql import nothing

_RUNNERS: dict[type[steps.Step], Callable[..., Handle]] = {
    steps.Read: source.read,
    steps.Validate: validate.validate,
    steps.Map: expressions.map_columns,
    steps.Filter: expressions.filter_records,
    steps.Apply: python.apply,
    steps.ApplyBatch: python.apply_batch,
    steps.Lookup: lookup.look_up,
    steps.Join: join.join,
    steps.Union: tables.union,
    steps.GroupBy: tables.group_by,
    steps.Query: tables.query,
    steps.Guard: guard.guard,
    steps.Log: guard.log,
    steps.BornIn: guard.born_in,
    steps.Restore: guard.restore,
    steps.Write: sink.write,
}


def run_step(work: Work, inputs: Sequence[Handle | None]) -> Handle | None:
    """A step of a type of its own brings its runner, as `run(work, inputs)`. Returning None skips what is below."""
    step: Any = work.node.step
    if type(step) not in _RUNNERS:
        output: Handle | None = step.run(work, inputs)
        return output
    try:
        return _RUNNERS[type(step)](work, step, *inputs)
    except ConfigError:
        if not _has_nothing_to_bind(step, inputs):
            raise
        return Handle.of(work.db, nothing(work.node.columns or {}), 0, loose=True)


def _has_nothing_to_bind(step: steps.Step, inputs: Sequence[Handle | None]) -> bool:
    """Python that gave no records gave no columns either, so SQL cannot find those that it names."""
    if isinstance(step, steps.Read | steps.Write | steps.Query):  # A query may make rows of none.
        return False
    followed = inputs[:1] if isinstance(step, steps.Join) else inputs
    return all(handle and handle.is_blank for handle in followed)
