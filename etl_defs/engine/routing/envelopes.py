"""Wraps failed records in their envelopes, and tells what a report may know of them."""

from dataclasses import dataclass

from etl_defs.engine.context import StepContext
from etl_defs.engine.failures.lineage import DERIVED_FROM, RECORD_ID, via
from etl_defs.engine.failures.queries import ERROR, earliest
from etl_defs.engine.failures.raw import RAW, as_json
from etl_defs.engine.handle import Handle
from etl_defs.engine.run import Run
from etl_defs.plan.failures import ENVELOPE_COLUMNS
from etl_defs.report.model import MOST_LISTED, CaughtError, ErrorContext
from etl_defs.sql import FILE, HIDDEN, LINE, POSITION, aliased, literal, names, nothing, quote, union_by_name

LAST_CONSUMED = f"{HIDDEN}last_consumed"

_SNAPSHOTS, _FAILURE = f"{HIDDEN}snapshots", f"{HIDDEN}failure"
_MAY_BE_ABSENT = {
    RAW: "VARCHAR",
    FILE: "VARCHAR",
    LINE: "BIGINT",
    RECORD_ID: "VARCHAR",
    DERIVED_FROM: "VARCHAR[]",
    LAST_CONSUMED: "VARCHAR",
    _SNAPSHOTS: "VARCHAR[]",
}


@dataclass(frozen=True)
class Failure:
    """One failed record. Only `told` and `reason` are free of its values."""

    summary: CaughtError
    reason: str
    message: str
    raw: str | None


def first_failures(context: StepContext, failures: list[str], limit: int) -> list[Failure]:
    rows = context.db.rows(
        f"SELECT {ERROR}, {RAW}, {FILE}, {LINE}, {RECORD_ID}, {DERIVED_FROM}[:{MOST_LISTED}] "
        f"FROM ({_filled([earliest(context.db, failures, limit)])})"
    )
    listed = []
    for error, raw, file, line, id, ids in rows:
        summary = CaughtError(
            type=error["type"],
            message=error["summary"] + (f", on line {line} of {file}" if file and line else ""),
            stage=context.node.name,
            node_id=context.node.id,
            context=ErrorContext(record_id=id, derived_from=ids or None) if id or ids else None,
        )
        listed.append(Failure(summary, error["reason"], error["message"], raw))
    return listed


def envelopes_of(context: StepContext, failures: list[str], count: int) -> Handle:
    """Their hidden columns carry on, so that a restored record still knows where it came from."""
    node, columns = context.node, context.db.columns(union_by_name(failures))
    if node.guard and via(node.guard) in columns:
        failures = [_with_snapshots(context, node.guard, union_by_name(failures))]
    origin = f"{{'nodeId': {literal(node.id)}, 'recordId': {RECORD_ID}, 'derivedFrom': {DERIVED_FROM}}}"
    values = {
        "raw": RAW,
        "error": f"{{'type': {ERROR}.type, 'message': {ERROR}.message, 'stage': {literal(node.name)}, "
        f"'nodeId': {literal(node.id)}, 'reason': {ERROR}.reason, 'context': {origin}}}",
        "pipeline": literal(context.run.plan.name),
        "runId": literal(context.run.id),
        "source": FILE,
        "line": LINE,
        "lastConsumed": LAST_CONSUMED,
        "guardSnapshots": _SNAPSHOTS,
    }
    ids = [RECORD_ID, DERIVED_FROM] if context.run.plan.record_ids else []
    hidden = [FILE, LINE, *ids, *(via(guard) for guard in node.guards if via(guard) in columns)]
    return Handle.of(context.db, f"SELECT {aliased(values)}, {names(hidden)} FROM ({_filled(failures)})", count)


def no_envelopes() -> Handle:
    return Handle(nothing(ENVELOPE_COLUMNS), 0, dict(ENVELOPE_COLUMNS))


def _filled(failures: list[str]) -> str:
    return union_by_name([*failures, nothing(_MAY_BE_ABSENT)])


def _with_snapshots(context: StepContext, guard: str, failures: str) -> str:
    entered, positions = context.output_of(guard), quote(via(guard))
    context.run.staging.fetch(entered)
    numbered = context.db.stage(f"SELECT *, row_number() OVER () AS {_FAILURE} FROM ({failures})").query
    wanted = f"SELECT {_FAILURE}, unnest({positions}) AS {POSITION} FROM ({numbered})"
    originals = (
        f"SELECT {_FAILURE}, list({as_json(entered.columns)} ORDER BY {POSITION}) AS {_SNAPSHOTS} "
        f"FROM ({entered.query}) JOIN ({wanted}) ON {positions}[1] = {POSITION} GROUP BY {_FAILURE}"
    )
    return context.db.stage(f"FROM ({numbered}) LEFT JOIN ({originals}) USING ({_FAILURE}) ORDER BY {_FAILURE}").query


def caught_by(run: Run, guard_id: str) -> Handle:
    """All envelopes of a guard's scope, once that has finished."""
    outcomes = (run.staging.outcome(node.id) for node in run.plan.scopes[guard_id])
    parts = [part for outcome in outcomes if outcome for part in outcome.envelopes]
    if not parts:
        return no_envelopes()
    run.staging.fetch(*parts)
    return Handle.of(run.db, union_by_name([part.query for part in parts]), sum(part.count for part in parts))
