"""Guards, and the steps of their catch branches."""

from dataclasses import replace

from etl_defs.engine.envelopes import no_envelopes
from etl_defs.engine.handle import Handle
from etl_defs.engine.lineage import via
from etl_defs.engine.raw import RAW, restored
from etl_defs.engine.run import Run
from etl_defs.engine.runners.validate import validate
from etl_defs.engine.work import Work
from etl_defs.graph.steps import BornIn, Guard, Log, Restore, Union
from etl_defs.sql import literal, quote


def guard(work: Work, step: Guard, records: Handle) -> Handle:
    if not step.guard_snapshots:
        return records
    numbered = f"SELECT *, [row_number() OVER ()] AS {quote(via(work.node.id))} FROM ({records.query})"
    return Handle.staged(work.db, numbered, loose=records.loose, as_read=records.as_read, proven=records.proven)


def caught_by(run: Run, guard_id: str) -> Handle:
    """All envelopes of a guard's scope, once that has finished."""
    outcomes = (run.staging.outcome(node.id) for node in run.plan.scopes[guard_id])
    parts = [outcome.envelopes for outcome in outcomes if outcome and outcome.envelopes]
    if not parts:
        return no_envelopes()
    return Handle.of(run.db, Union().query([part.query for part in parts]), sum(part.count for part in parts))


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
    keep = f"error.nodeId IN [{', '.join(map(literal, step.nodes))}]"
    kept, work.outcome.filtered = work.db.row(
        f"SELECT count(*) FILTER ({keep}), count(*) FILTER (NOT {keep}) FROM ({envelopes.query})"
    )
    return replace(envelopes, query=f"FROM ({envelopes.query}) WHERE {keep}", count=kept)


def restore(work: Work, step: Restore, envelopes: Handle) -> Handle:
    work.outcome.filtered = work.db.count(f"FROM ({envelopes.query}) WHERE raw IS NULL")
    records = restored(work.db, envelopes, step.entered)
    return validate(work, step, records.without(RAW))
