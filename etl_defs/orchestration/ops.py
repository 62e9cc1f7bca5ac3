"""The ops of a job: one for each node, one that collects each guard's errors, and one that closes the run."""

from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

import dagster as dg

from etl_defs.engine.execute import collect, execute
from etl_defs.engine.handle import Handle
from etl_defs.engine.outcome import Abort, Outcome
from etl_defs.engine.reporting import metrics_of
from etl_defs.engine.run import Run
from etl_defs.engine.signals import on_cancellation
from etl_defs.errors import KINDS
from etl_defs.orchestration.layout import Layout
from etl_defs.plan.model import Node, Outlet

RECORDS, ERRORS, AFTER = "records", "errors", "after"


def input_names(node: Node) -> list[str]:
    if node.step.kind == "join":
        return ["left", "right"]
    return [RECORDS] if len(node.inputs) == 1 else [f"{RECORDS}_{n + 1}" for n in range(len(node.inputs))]


def node_op(layout: Layout, node: Node, name: str, position: int, preview: bool) -> dg.OpDefinition:
    quiet, inputs = Outlet(node.id) in layout.quiet, input_names(node)

    def compute(context: dg.OpExecutionContext, handles: Mapping[str, Handle | None]) -> Iterator[Any]:
        if context.run.is_finished:  # The step has waited for a worker for longer than its run did.
            raise dg.DagsterExecutionInterruptedError
        run: Run = context.resources.run
        with on_cancellation(run.db.connection.interrupt):
            outcome = execute(run, node, [handles[name] for name in inputs], context.log)
        abort = run.staging.aborted() if outcome and not outcome.finished_at else None
        if abort and (abort.is_cancellation or not quiet):
            _raise(abort)
        if outcome and outcome.output:
            metadata = _metadata(outcome, outcome.output)
            if node.step.kind == "sink" and not preview:
                yield dg.AssetMaterialization(dg.AssetKey([run.plan.name, node.id]), node.purpose, metadata)
            yield dg.Output(outcome.output, RECORDS, metadata)
        elif Outlet(node.id) in layout.never_skipped:
            yield dg.Output(None, RECORDS)
        if quiet and outcome and (abort or outcome.caught):
            yield dg.Output(None, ERRORS, {"caught": outcome.caught})

    return dg.OpDefinition(
        compute,
        name,
        # With a manager of their own, Dagster lets a subset of the ops start, and so get its report.
        ins={name: dg.In(input_manager_key="io_manager") for name in inputs}
        | ({AFTER: dg.In(dg.Nothing)} if layout.order.waits.get(node.id) else {}),
        outs={RECORDS: dg.Out(is_required=False)} | ({ERRORS: dg.Out(dg.Nothing, is_required=False)} if quiet else {}),
        description=f"`{node.id}`: {node.purpose}",
        required_resource_keys={"run"},
        tags={"kind": node.step.kind, "etl/node": node.id, **_in_turn(position)},
    )


def collector_op(guard: str, name: str) -> dg.OpDefinition:
    def compute(context: dg.OpExecutionContext, _: Mapping[str, Any]) -> Iterator[Any]:
        envelopes = collect(context.resources.run, guard, context.log)
        yield dg.Output(envelopes, RECORDS, {"caught": envelopes.count if envelopes else 0})

    return dg.OpDefinition(
        compute,
        name,
        ins={AFTER: dg.In(dg.Nothing)},
        outs={RECORDS: dg.Out()},
        description=f"Collects the errors that `{guard}` has caught",
        required_resource_keys={"run"},
        tags={"kind": "catch"},
    )


def closing_op(name: str, position: int) -> dg.OpDefinition:
    def compute(context: dg.OpExecutionContext, _: Mapping[str, Any]) -> Iterator[Any]:
        if abort := context.resources.run.staging.aborted():
            _raise(abort)
        yield from ()

    return dg.OpDefinition(
        compute,
        name,
        ins={AFTER: dg.In(dg.Nothing)},
        outs={},
        description="Fails the run, once its catch branches have finished, if a node has aborted it",
        required_resource_keys={"run"},
        tags=_in_turn(position),
    )


def _in_turn(position: int) -> dict[str, int]:
    """Celery has only ten priorities. It gets its default, without which it warns."""
    return {"dagster/priority": -position, "dagster-celery/priority": 5}


def _raise(abort: Abort) -> NoReturn:
    """A fresh exception, so that Dagster's log gets no cause whose text quotes a record."""
    if abort.is_cancellation:
        raise dg.DagsterExecutionInterruptedError
    raise KINDS[abort.error.type](f"{abort.error.node_id}: {abort.error.message}")


def _metadata(outcome: Outcome, output: Handle) -> dict[str, Any]:
    columns = [dg.TableColumn(name, type_) for name, type_ in output.columns.items()]
    return {
        **outcome.model_dump(include={"extracted", "written", "rejected"}),
        **dict(metrics_of(outcome)),
        "columns": dg.TableSchema(columns),
    }
