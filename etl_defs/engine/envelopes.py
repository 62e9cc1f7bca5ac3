"""Wraps failed records in their envelopes, and tells what a report may know of them."""

from dataclasses import dataclass

from etl_defs.engine.failures import ERROR, earliest, united
from etl_defs.engine.handle import Handle
from etl_defs.engine.lineage import DERIVED_FROM, RECORD_ID, via
from etl_defs.engine.raw import RAW, as_json
from etl_defs.engine.work import Work
from etl_defs.graph.envelope import ENVELOPE_COLUMNS
from etl_defs.report.model import MOST_LISTED, CaughtError, ErrorContext
from etl_defs.sql import FILE, HIDDEN, LINE, aliased, literal, names, nothing, quote

LAST_CONSUMED = f"{HIDDEN}last_consumed"

_SNAPSHOTS, _FAILURE, _POSITION = f"{HIDDEN}snapshots", f"{HIDDEN}failure", f"{HIDDEN}position"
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

    told: CaughtError
    reason: str
    message: str
    raw: str | None


def first_failures(work: Work, failures: list[str], limit: int) -> list[Failure]:
    rows = work.db.rows(
        f"SELECT {ERROR}, {RAW}, {FILE}, {LINE}, {RECORD_ID}, {DERIVED_FROM}[:{MOST_LISTED}] "
        f"FROM ({_filled([earliest(work.db, failures, limit)])})"
    )
    listed = []
    for error, raw, file, line, id, ids in rows:
        told = CaughtError(
            type=error["type"],
            message=error["summary"] + (f", on line {line} of {file}" if file and line else ""),
            stage=work.node.name,
            node_id=work.node.id,
            context=ErrorContext(record_id=id, derived_from=ids or None) if id or ids else None,
        )
        listed.append(Failure(told, error["reason"], error["message"], raw))
    return listed


def envelopes_of(work: Work, failures: list[str], count: int) -> Handle:
    """Their hidden columns carry on, so that a restored record still knows where it came from."""
    node, columns = work.node, work.db.columns(united(failures))
    if node.guard and via(node.guard) in columns:
        failures = [_with_snapshots(work, node.guard, united(failures))]
    context = f"{{'nodeId': {literal(node.id)}, 'recordId': {RECORD_ID}, 'derivedFrom': {DERIVED_FROM}}}"
    values = {
        "raw": RAW,
        "error": f"{{'type': {ERROR}.type, 'message': {ERROR}.message, 'stage': {literal(node.name)}, "
        f"'nodeId': {literal(node.id)}, 'reason': {ERROR}.reason, 'context': {context}}}",
        "pipeline": literal(work.run.plan.name),
        "runId": literal(work.run.id),
        "source": FILE,
        "line": LINE,
        "lastConsumed": LAST_CONSUMED,
        "guardSnapshots": _SNAPSHOTS,
    }
    ids = [RECORD_ID, DERIVED_FROM] if work.run.plan.record_ids else []
    hidden = [FILE, LINE, *ids, *(via(guard) for guard in node.guards if via(guard) in columns)]
    return Handle.of(work.db, f"SELECT {aliased(values)}, {names(hidden)} FROM ({_filled(failures)})", count)


def no_envelopes() -> Handle:
    return Handle(nothing(ENVELOPE_COLUMNS), 0, dict(ENVELOPE_COLUMNS))


def _filled(failures: list[str]) -> str:
    return united([*failures, nothing(_MAY_BE_ABSENT)])


def _with_snapshots(work: Work, guard: str, failures: str) -> str:
    entered, positions = work.output_of(guard), quote(via(guard))
    work.run.staging.fetch(entered)
    numbered = work.db.stage(f"SELECT *, row_number() OVER () AS {_FAILURE} FROM ({failures})").query
    wanted = f"SELECT {_FAILURE}, unnest({positions}) AS {_POSITION} FROM ({numbered})"
    originals = (
        f"SELECT {_FAILURE}, list({as_json(entered.columns)} ORDER BY {_POSITION}) AS {_SNAPSHOTS} "
        f"FROM ({entered.query}) JOIN ({wanted}) ON {positions}[1] = {_POSITION} GROUP BY {_FAILURE}"
    )
    return work.db.stage(f"FROM ({numbered}) LEFT JOIN ({originals}) USING ({_FAILURE}) ORDER BY {_FAILURE}").query
