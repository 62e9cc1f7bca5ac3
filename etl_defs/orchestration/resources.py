"""What a job's ops share: the parameters, the run, and the way in which handles pass between processes."""

from collections.abc import Iterator, Mapping
from typing import Any

import dagster as dg
from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

from etl_defs.connectors.settings import Param
from etl_defs.engine.handle import Handle
from etl_defs.engine.run import Run, open_run
from etl_defs.graph.params import PARAM_TYPES, resolve_params
from etl_defs.graph.plan import Plan

_CONFIG_TYPES: dict[object, Any] = {bool: bool, int: int, float: float, list[str]: [str], dict[str, str]: {str: str}}
_HANDLE: TypeAdapter[Handle | None] = TypeAdapter(Handle | None)


def params_config(params: Mapping[str, object]) -> dict[str, Any]:
    """The `resources` of a run's config that give it these parameters."""
    return {"params": {"config": to_jsonable_python(params)}}


def resources_of(plan: Plan) -> dict[str, Any]:
    @dg.resource({name: _field(param) for name, param in plan.params.items()}, description="The pipeline's parameters")
    def params(context: dg.InitResourceContext) -> dict[str, Any]:
        return resolve_params(plan.params, context.resource_config)

    @dg.resource(required_resource_keys={"params"}, description="The run's staging folder and database")
    def run(context: dg.InitResourceContext) -> Iterator[Run]:
        assert context.run_id
        with open_run(plan, context.run_id, context.resources.params) as opened:
            yield opened

    @dg.io_manager(required_resource_keys={"run"}, description="Passes handles through the run's staging folder")
    def handles(context: dg.InitResourceContext) -> dg.IOManager:
        return _Handles(context.resources.run)

    return {"params": params, "run": run, "io_manager": handles}


class _Handles(dg.IOManager):
    def __init__(self, run: Run) -> None:
        self._staging = run.staging

    def handle_output(self, context: dg.OutputContext, obj: Handle | None) -> None:
        self._staging.write(f"{context.step_key}/{context.name}", _HANDLE.dump_json(obj).decode())

    def load_input(self, context: dg.InputContext) -> Handle | None:
        output = context.upstream_output
        assert output
        return _HANDLE.validate_json(self._staging.read(f"{output.step_key}/{output.name}") or "")


def _field(param: Param[Any]) -> dg.Field:
    config_type = _CONFIG_TYPES.get(param.type, str)
    description = param.help or PARAM_TYPES[param.type].words
    if param.required:
        return dg.Field(config_type, description=description)
    config_type = dg.Noneable(config_type) if param.default is None else config_type
    return dg.Field(config_type, default_value=to_jsonable_python(param.default), description=description)
