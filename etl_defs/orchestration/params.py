"""A pipeline's parameters as Dagster config and partitions, and back."""

from collections.abc import Mapping
from typing import Any

import dagster as dg
from pydantic_core import to_jsonable_python

from etl_defs.connectors.settings import Param
from etl_defs.errors import ConfigError
from etl_defs.graph.pipeline import Pipeline
from etl_defs.orchestration import tags
from etl_defs.plan.model import Plan
from etl_defs.plan.params import PARAM_TYPES

_CONFIG_TYPES: dict[object, Any] = {bool: bool, int: int, float: float, list[str]: [str], dict[str, str]: {str: str}}


def partitions_of(pipeline: Pipeline) -> dg.DailyPartitionsDefinition | None:
    if not pipeline.partitions:
        return None
    timezone = pipeline.schedule.timezone if pipeline.schedule else "UTC"
    return dg.DailyPartitionsDefinition(pipeline.partitions.since.isoformat(), timezone=timezone)


def config_schema(pipeline: Pipeline, plan: Plan) -> dict[str, dg.Field]:
    fields = {name: config_field(param) for name, param in plan.params.items()}
    if pipeline.partitions:
        day = dg.Field(dg.Noneable(str), is_required=False, description="The partition's day")
        fields[pipeline.partitions.param] = day
    return fields


def config_field(param: Param[Any], *, without_default: bool = False) -> dg.Field:
    config_type = _CONFIG_TYPES.get(param.type, str)
    description = param.help or PARAM_TYPES[param.type].words
    if param.required:
        return dg.Field(config_type, description=description)
    if param.default is None:
        config_type = dg.Noneable(config_type)
    if without_default:
        return dg.Field(config_type, is_required=False, description=description)
    return dg.Field(config_type, default_value=to_jsonable_python(param.default), description=description)


def params_config(params: Mapping[str, object]) -> dict[str, Any]:
    """The `resources` of a job's run config that give it these parameters."""
    return {"params": {"config": to_jsonable_python(params)}}


def with_partition(pipeline: Pipeline, given: Mapping[str, Any], run: dg.DagsterRun) -> dict[str, Any]:
    """Adds the day of the run's partition to the parameters in its config."""
    if not pipeline.partitions:
        return dict(given)
    first, last = (run.tags.get(tag) for tag in tags.PARTITION_RANGE)
    if first != last:
        raise ConfigError("A run handles one partition. For a range, launch a backfill with a run for each day.")
    param, day = pipeline.partitions.param, run.tags.get(tags.PARTITION, first)
    if not day:
        return dict(given)
    if given.get(param) not in (day, None):
        raise ConfigError(f'The run is for the partition {day}, but its "{param}" is another day.')
    return {**given, param: day}
