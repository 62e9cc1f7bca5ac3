"""What a run tells Dagster of its assets: materializations, column lineage and checks. None has a value."""

from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath
from typing import Any, TypeAlias

import dagster as dg

from etl_defs.connectors.secrets import scrub
from etl_defs.connectors.settings import resolve
from etl_defs.engine.outcome import Outcome
from etl_defs.orchestration.asset_map import AssetMap, Endpoint
from etl_defs.plan.failures import ENVELOPE_COLUMNS
from etl_defs.report.model import GraphRunReport
from etl_defs.sql import Columns

AssetEvent: TypeAlias = dg.AssetMaterialization | dg.AssetObservation | dg.AssetCheckEvaluation

_REASONS_NAMED = 3


def asset_events(
    assets: AssetMap, report: GraphRunReport, outcomes: Mapping[str, Outcome], params: Mapping[str, Any]
) -> Iterator[AssetEvent]:
    """The sources that were read, the sinks that have committed, and the contracts that have a verdict."""
    columns = {id: outcome.output.columns for id, outcome in outcomes.items() if outcome.output}
    for source in assets.own_sources:
        if source.id in columns and source.node.step.kind == "source":
            metadata = describe(source, columns[source.id], params, report.run_id)
            metadata["dagster/row_count"] = outcomes[source.id].extracted
            yield dg.AssetObservation(source.key, metadata=metadata)

    lineage = column_lineage(assets, columns)
    day = assets.pipeline.partitions and params.get(assets.pipeline.partitions.param)
    for id, sink in assets.sinks.items():
        outcome = outcomes.get(sink.node.id)
        # A materialization would start what is downstream of a blocked delivery, in a retry or by automation.
        if not outcome or outcome.blocks or not _has_committed(sink, outcome, report):
            continue
        written = ENVELOPE_COLUMNS if sink.is_dead_letter else columns.get(id)
        metadata = describe(sink, written, params, report.run_id)
        metadata["dagster/row_count"] = outcome.rejected if sink.is_dead_letter else outcome.written
        metadata |= {"rejected": report.rejected, "caught": report.caught, "status": report.status}
        if id in lineage:
            metadata["dagster/column_lineage"] = lineage[id]
        yield dg.AssetMaterialization(sink.key, sink.purpose, metadata, str(day) if day else None)

    for id, key in assets.checks.items():
        if id in outcomes and (evaluation := _evaluation(key, id, outcomes[id], report)):
            yield evaluation


def describe(
    endpoint: Endpoint, columns: Columns | None, params: Mapping[str, Any] | None = None, run_id: str = ""
) -> dict[str, Any]:
    """Where an asset is, and its columns. Without a run's `params`, references are left as they were written."""
    settings = endpoint.connector.describe() if endpoint.connector else {}
    places = {key: settings[key] for key in ("path", "table") if isinstance(settings.get(key), str)}
    if params is not None:
        places = {key: scrub(resolve(place, params)) for key, place in places.items()}

    metadata: dict[str, Any] = {}
    if path := places.get("path"):
        if settings.get("mode") == "per-run":
            suffix = PurePosixPath(path).suffix
            path = f"{path.removesuffix(suffix)}-*{run_id[:8]}{suffix}"
        metadata["dagster/uri"] = path
    if table := places.get("table"):
        metadata["dagster/table_name"] = table
    if mode := settings.get("mode"):
        metadata["mode"] = mode
    if columns:
        metadata["dagster/column_schema"] = table_schema(columns)
    return metadata


def table_schema(columns: Columns) -> dg.TableSchema:
    return dg.TableSchema([dg.TableColumn(name, str(type_)) for name, type_ in columns.items()])


def _has_committed(sink: Endpoint, outcome: Outcome, report: GraphRunReport) -> bool:
    if not sink.is_dead_letter:
        return bool(outcome.finished_at or outcome.written)
    if not report.ok and getattr(sink.connector, "mode", None) == "replace":
        return False  # A failed run leaves the last good run's dead letters in place.
    return bool(outcome.finished_at or outcome.rejected)


def _evaluation(
    key: dg.AssetCheckKey, node_id: str, outcome: Outcome, report: GraphRunReport
) -> dg.AssetCheckEvaluation | None:
    failed = sum(outcome.failed_reasons.values())
    error = report.error if report.error and report.error.node_id == node_id else None
    if error and (failed or error.type == "ValidationError"):
        description = f"It has failed the run. {error.message}"
    elif not outcome.finished_at:
        return None
    elif outcome.blocks:
        description = f"It blocks the delivery. {_failures(outcome)}"
    else:
        description = _failures(outcome) if failed else "Everything has passed."
    is_error = bool(error or outcome.blocks)
    by_reason = {f"reason {reason}": count for reason, count in outcome.failed_reasons.items()}
    return dg.AssetCheckEvaluation(
        asset_key=key.asset_key,
        check_name=key.name,
        passed=not (failed or is_error),
        metadata={"failed": failed, "rejected": outcome.rejected, "caught": outcome.caught, **by_reason},
        severity=dg.AssetCheckSeverity.ERROR if is_error else dg.AssetCheckSeverity.WARN,
        description=description,
    )


def _failures(outcome: Outcome) -> str:
    reasons = Counter(outcome.failed_reasons)
    commonest = ", ".join(f"{reason} ({count:,})" for reason, count in reasons.most_common(_REASONS_NAMED))
    more = ", ..." if len(reasons) > _REASONS_NAMED else ""
    return f"{reasons.total():,} failed: {commonest}{more}" if reasons else ""


def column_lineage(assets: AssetMap, columns: Mapping[str, Columns]) -> dict[str, dg.TableColumnLineage]:
    """Follows each column of a sink back to the columns of the sources. What a node cannot tell is left out.

    It is by the sink's id. `columns` has what each node has passed on in a run.
    """
    origins: dict[str, dict[str, set[tuple[str, str]]]] = {}
    for id, node in assets.plan.nodes.items():
        output = columns.get(id, {})
        origins[id] = {name: set() for name in output}
        inputs = [{} if outlet.catch else origins[outlet.node] for outlet in node.inputs]
        input_columns = [{} if outlet.catch else columns.get(outlet.node, {}) for outlet in node.inputs]
        used = node.step.column_sources(input_columns, output) if output else {}
        for name, found in origins[id].items():
            for position, column in used.get(name, ()):
                found |= inputs[position].get(column, set())
            if id in assets.sources and name not in used:
                found.add((id, name))

    lineage = {}
    for id in assets.sinks.keys() & origins.keys():
        deps = {
            name: [dg.TableColumnDep(assets.sources[source].key, column) for source, column in sorted(found)]
            for name, found in origins[id].items()
            if found
        }
        if deps:
            lineage[id] = dg.TableColumnLineage(deps)
    return lineage
