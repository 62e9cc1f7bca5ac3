"""Wraps failed records in their envelopes, and unwraps what a report may tell of them."""

from dataclasses import dataclass
from typing import Any

from etl_defs.engine.failures import ERROR
from etl_defs.engine.handle import Handle
from etl_defs.engine.lineage import DERIVED_FROM, RECORD_ID, via
from etl_defs.engine.raw import RAW, as_json
from etl_defs.engine.work import Work
from etl_defs.graph.envelope import ENVELOPE_COLUMNS
from etl_defs.report.model import MOST_LISTED, CaughtError, ErrorContext
from etl_defs.sql import FILE, HIDDEN, LINE, ROW, aliased, literal, nothing, quote

LAST_CONSUMED = f"{HIDDEN}last_consumed"

_MAY_BE_ABSENT = {
    FILE: "VARCHAR",
    LINE: "BIGINT",
    RECORD_ID: "VARCHAR",
    DERIVED_FROM: "VARCHAR[]",
    LAST_CONSUMED: "VARCHAR",
}


@dataclass(frozen=True)
class Failure:
    """One failed record. Only `told` is free of its values."""

    told: CaughtError
    reason: str
    message: str
    raw: str | None


def united(failures: list[str]) -> str:
    """One query, with every column that an envelope is made from."""
    return " UNION ALL BY NAME ".join(f"({query})" for query in [*failures, nothing(_MAY_BE_ABSENT)])


def first_failures(work: Work, failures: str, limit: int) -> list[Failure]:
    rows = work.db.rows(
        f"SELECT {ERROR}, {RAW}, {FILE}, {LINE}, {RECORD_ID}, {DERIVED_FROM}[:{MOST_LISTED}] FROM ({failures}) "
        f"ORDER BY {FILE}, {LINE} LIMIT {limit}"
    )
    return [_failure(work, *row) for row in rows]


def envelopes_of(work: Work, failures: str, count: int) -> Handle:
    """Their hidden columns carry on, so that a restored record still knows where it came from."""
    node, snapshots = literal(work.node.id), "NULL"
    columns = work.db.columns(failures)
    if work.node.guard and via(work.node.guard) in columns:
        failures, snapshots = _with_snapshots(work, work.node.guard, failures), f"{HIDDEN}snapshots"
    context = f"{{'nodeId': {node}, 'recordId': {RECORD_ID}, 'derivedFrom': {DERIVED_FROM}}}"
    values = {
        "raw": RAW,
        "error": f"{{'type': {ERROR}.type, 'message': {ERROR}.message, 'stage': {literal(work.node.name)}, "
        f"'nodeId': {node}, 'reason': {ERROR}.reason, 'context': {context}}}",
        "pipeline": literal(work.run.plan.name),
        "runId": literal(work.run.id),
        "source": FILE,
        "line": LINE,
        "lastConsumed": LAST_CONSUMED,
        "guardSnapshots": f"{snapshots}::VARCHAR[]",
    }
    lineage = [via(guard) for guard in work.node.guards if via(guard) in columns]
    hidden = [FILE, LINE, *([RECORD_ID, DERIVED_FROM] if work.run.plan.record_ids else []), *lineage]
    return Handle.of(work.db, f"SELECT {aliased(values | {n: quote(n) for n in hidden})} FROM ({failures})", count)


def no_envelopes() -> Handle:
    return Handle(nothing({**ENVELOPE_COLUMNS, LINE: "BIGINT"}), 0, dict(ENVELOPE_COLUMNS), (LINE,))


def _with_snapshots(work: Work, guard: str, failures: str) -> str:
    outcome = work.run.staging.outcome(guard)
    assert outcome and outcome.output
    entered, positions = outcome.output, quote(via(guard))
    numbered = work.db.stage(f"SELECT *, row_number() OVER () AS {ROW}_failure FROM ({failures})").query
    originals = (
        f"SELECT {ROW}_failure, list(original ORDER BY position) AS {HIDDEN}snapshots "
        f"FROM (SELECT {ROW}_failure, unnest({positions}) AS position FROM ({numbered})) "
        f"JOIN (SELECT {positions}[1] AS position, {as_json(entered.columns)} AS original FROM ({entered.query})) "
        f"USING (position) GROUP BY ALL"
    )
    return work.db.stage(
        f"FROM ({numbered}) LEFT JOIN ({originals}) USING ({ROW}_failure) ORDER BY {ROW}_failure"
    ).query


def _failure(
    work: Work,
    error: dict[str, Any],
    raw: str | None,
    file: str | None,
    line: int | None,
    record_id: str | None,
    derived_from: list[str] | None,
) -> Failure:
    told = CaughtError(
        type=error["type"],
        message=error["summary"] + (f", on line {line} of {file}" if file and line else ""),
        stage=work.node.name,
        node_id=work.node.id,
        context=ErrorContext(record_id=record_id, derived_from=derived_from) if record_id or derived_from else None,
    )
    return Failure(told, error["reason"], error["message"], raw)
