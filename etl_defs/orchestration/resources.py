"""What a job's ops share: the parameters, the run, and the way in which handles pass between processes."""

import signal
import threading
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import dagster as dg
from dagster._core.storage.tags import PARTITION_NAME_TAG
from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

from etl_defs.connectors.settings import Param
from etl_defs.engine.handle import Handle
from etl_defs.engine.run import Run, open_run
from etl_defs.engine.timers import every
from etl_defs.errors import ConfigError
from etl_defs.graph.triggers import Daily
from etl_defs.plan.model import Plan
from etl_defs.plan.params import PARAM_TYPES, resolve_params

_CONFIG_TYPES: dict[object, Any] = {bool: bool, int: int, float: float, list[str]: [str], dict[str, str]: {str: str}}
_SECONDS_BETWEEN_LOOKS = 2
_HANDLE: TypeAdapter[Handle | None] = TypeAdapter(Handle | None)


def params_config(params: Mapping[str, object]) -> dict[str, Any]:
    """The `resources` of a run's config that give it these parameters."""
    return {"params": {"config": to_jsonable_python(params)}}


def params_of(plan: Plan, config: Mapping[str, Any], run: dg.DagsterRun, partitions: Daily | None) -> dict[str, Any]:
    """A run's parameters, from its config and its partition."""
    if partitions and (day := run.tags.get(PARTITION_NAME_TAG)):
        if config.get(partitions.param) not in (day, None):
            raise ConfigError(f'The run is for the partition {day}, but its "{partitions.param}" is another day.')
        config = {**config, partitions.param: day}
    return resolve_params(plan.params, config)


def resources_of(plan: Plan, partitions: Daily | None) -> dict[str, Any]:
    fields = {name: _field(param) for name, param in plan.params.items()}
    if partitions:
        fields[partitions.param] = dg.Field(dg.Noneable(str), is_required=False, description="The partition's day")

    @dg.resource(fields, description="The pipeline's parameters")
    def params(context: dg.InitResourceContext) -> dict[str, Any]:
        assert context.run
        return params_of(plan, context.resource_config, context.run, partitions)

    @dg.resource(required_resource_keys={"params"}, description="The run's staging folder and database")
    def run(context: dg.InitResourceContext) -> Iterator[Run]:
        assert context.run
        with open_run(plan, context.run.run_id, context.resources.params, "join") as opened, _until_cancelled(opened):
            yield opened

    @dg.io_manager(required_resource_keys={"run"}, description="Passes handles through the run's staging folder")
    def handles(context: dg.InitResourceContext) -> dg.IOManager:
        return _Handles(context.resources.run)

    return {"params": params, "run": run, "io_manager": handles}


def _until_cancelled(run: Run) -> AbstractContextManager[None]:
    """Interrupts this process once another has cancelled the run, since no signal reaches a worker on a cluster."""
    thread, interrupted = threading.current_thread(), threading.Event()

    def look() -> None:
        if not interrupted.is_set() and (abort := run.staging.aborted()) and abort.is_cancellation:
            interrupted.set()
            signal.pthread_kill(thread.ident or 0, signal.SIGINT)

    return every(_SECONDS_BETWEEN_LOOKS, look) if thread is threading.main_thread() else nullcontext()


class _Handles(dg.IOManager):
    def __init__(self, run: Run) -> None:
        self._staging = run.staging

    def handle_output(self, context: dg.OutputContext, obj: Handle | None) -> None:
        self._staging.write(f"{context.step_key}/{context.name}", _HANDLE.dump_json(obj).decode())

    def load_input(self, context: dg.InputContext) -> Handle | None:
        output = context.upstream_output
        assert output
        if (text := self._staging.read(f"{output.step_key}/{output.name}")) is None:
            raise ConfigError("This step cannot see the run's staging. Give every worker the same s3:// ETL_STAGING.")
        return _HANDLE.validate_json(text)


def _field(param: Param[Any]) -> dg.Field:
    config_type = _CONFIG_TYPES.get(param.type, str)
    description = param.help or PARAM_TYPES[param.type].words
    if param.required:
        return dg.Field(config_type, description=description)
    config_type = dg.Noneable(config_type) if param.default is None else config_type
    return dg.Field(config_type, default_value=to_jsonable_python(param.default), description=description)
