"""Guards, and the steps of their catch branches."""

from etl_defs.engine.envelopes import no_envelopes
from etl_defs.engine.failures import united
from etl_defs.engine.handle import Handle
from etl_defs.engine.lineage import via
from etl_defs.engine.raw import keys_in, restored
from etl_defs.engine.run import Run
from etl_defs.engine.runners.validate import validate
from etl_defs.engine.work import Work
from etl_defs.graph.plan import Node
from etl_defs.graph.steps import ApplyBatch, BornIn, Guard, Log, Restore
from etl_defs.sql import NULL_TYPE, Columns, literal, quote


def guard(work: Work, step: Guard, records: Handle) -> Handle:
    if not step.guard_snapshots:
        return records
    numbered = f"SELECT *, [row_number() OVER ()] AS {quote(via(work.node.id))} FROM ({records.query})"
    return Handle.staged(work.db, numbered, loose=records.loose, as_read=records.as_read, proven=records.proven)


def caught_by(run: Run, guard_id: str) -> Handle:
    """All envelopes of a guard's scope, once that has finished."""
    outcomes = (run.staging.outcome(node.id) for node in run.plan.scopes[guard_id])
    parts = [part for outcome in outcomes if outcome for part in outcome.envelopes]
    if not parts:
        return no_envelopes()
    run.staging.fetch(*parts)
    return Handle.of(run.db, united([part.query for part in parts]), sum(part.count for part in parts))


def log(work: Work, step: Log, envelopes: Handle) -> Handle:
    errors = f"SELECT error.type, error.nodeId, error.reason, source, line FROM ({envelopes.query}) LIMIT {step.cap:d}"
    lines = [
        f"caught {type_} in {node} ({reason})" + (f", line {line} of {source}" if line else "")
        for type_, node, reason, source, line in work.db.rows(errors)
    ]
    if envelopes.count > len(lines):
        lines.append(f"caught {envelopes.count - len(lines)} more, {envelopes.count} in all")
    if lines:
        work.ctx.log.warning("\n".join(lines))
    return envelopes


def born_in(work: Work, step: BornIn, envelopes: Handle) -> Handle:
    return work.keep_where(envelopes, f"error.nodeId IN [{', '.join(map(literal, step.nodes))}]")


def restore(work: Work, step: Restore, envelopes: Handle) -> Handle:
    envelopes = work.keep_where(envelopes, "raw IS NOT NULL")
    return validate(work, step, restored(work.db, envelopes, _types_in(work, envelopes)))


def _types_in(work: Work, envelopes: Handle) -> Columns:
    """Each column has the type that it had where its records failed. If that is unknown or differs, it is text."""
    origins = work.db.rows(f"SELECT DISTINCT error.nodeId FROM ({envelopes.query})")
    entered = [_entering(work, work.run.plan.nodes[origin]) for (origin,) in origins]

    def type_of(key: str) -> str:
        types = {columns.get(key, "VARCHAR") for columns in entered} - {NULL_TYPE}
        return types.pop() if len(types) == 1 else "VARCHAR"

    return {key: type_of(key) for key in keys_in(work.db, envelopes)}


def _entering(work: Work, node: Node) -> Columns:
    """The `raw` of a restoring node, and of a batch function's contract, is not what entered it."""
    if not node.inputs or node.inputs[0].catch or isinstance(node.step, Restore | ApplyBatch):
        return {}
    return work.output_of(node.inputs[0].node).columns
