"""What Dagster loads: the jobs, assets, schedules and sensors of the catalogue's pipelines and contracts."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import dagster as dg
from dotenv import load_dotenv
from pydantic import Field

from etl_defs.catalogue import Catalogue
from etl_defs.errors import ConfigError, check_known
from etl_defs.graph.pipeline import Pipeline
from etl_defs.graph.triggers import CompletePeriods, NewFiles
from etl_defs.orchestration.asset_map import AssetMap, Key, map_assets
from etl_defs.orchestration.assets import build_assets, source_specs
from etl_defs.orchestration.job import build_job
from etl_defs.orchestration.names import dagster_name
from etl_defs.orchestration.triggers.ended_runs import alert_sensor, housekeeping_sensor
from etl_defs.orchestration.triggers.file_sensor import file_sensor_of
from etl_defs.orchestration.triggers.schedules import schedule_of
from etl_defs.portal.sensor import inbox_definitions, period_sensor_of
from etl_defs.stdout import stdout_to_stderr


def dagster_definitions(
    root: str | Path | None = None,
    *,
    keys: Mapping[str, Mapping[str, Key]] | None = None,
    deps: Mapping[str, Mapping[str, Key]] | None = None,
    params: Mapping[str, Mapping[str, object]] | None = None,
) -> dg.Definitions:
    """Gives the jobs, assets, checks, schedules and sensors of a project's catalogue.

    Args:
        root: A folder in the project whose pyproject.toml has `[tool.etl]`. The default is the current one.
        keys: For each pipeline's name, asset keys by sink id.
        deps: For each pipeline's name, the upstream asset or its key by source id.
        params: For each pipeline's name, the values of parameters when its assets are materialized.

    Raises:
        ConfigError: If there is no catalogue, a pipeline does not build, or a name or an id is unknown.

    Example:
        >>> pipelines = etl.dagster_definitions(deps={"orders": {"export": "raw_orders"}})
        >>> defs = dg.Definitions.merge(my_defs, pipelines)
    """
    keys, deps, params = keys or {}, deps or {}, params or {}
    catalogue = Catalogue.find(Path(root) if root else None)
    load_dotenv(catalogue.root / ".env")
    with stdout_to_stderr():
        _check_names(catalogue.pipelines, [*keys, *deps, *params])
        asset_maps = {
            name: map_assets(pipeline, pipeline.plan(), keys.get(name), deps.get(name))
            for name, pipeline in catalogue.pipelines.items()
        }
        plans = {name: asset_map.plan for name, asset_map in asset_maps.items()}
        sensors = [housekeeping_sensor(plans), *(alert_sensor(alert, plans) for alert in catalogue.alerts)]
        return dg.Definitions.merge(
            dg.Definitions(sensors=sensors),
            *(pipeline_definitions(asset_map, params.get(name, {})) for name, asset_map in asset_maps.items()),
            inbox_definitions(),
        )


class CatalogueComponent(dg.Component, dg.Model, dg.Resolvable):
    """The jobs, assets, checks, schedules and sensors of the pipelines that `[tool.etl]` in pyproject.toml lists.

    Example:
        In a `defs.yaml`:

        ```yaml
        type: etl_defs.CatalogueComponent
        attributes:
          keys: {orders: {valid: shop/orders}}
          deps: {orders: {export: raw_orders}}
        ```
    """

    root: str = Field(".", description="A folder in the catalogue's project, relative to the Dagster project")
    keys: dict[str, dict[str, str]] = Field({}, description="For each pipeline, asset keys by sink id")
    deps: dict[str, dict[str, str]] = Field({}, description="For each pipeline, upstream asset keys by source id")
    params: dict[str, dict[str, Any]] = Field({}, description="For each pipeline, the parameters of its assets")

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        root = context.project_root / self.root
        return dagster_definitions(root, keys=self.keys, deps=self.deps, params=self.params)


@dg.definitions
def defs() -> dg.Definitions:
    return dagster_definitions()


def pipeline_definitions(asset_map: AssetMap, params: Mapping[str, object]) -> dg.Definitions:
    pipeline, plan = asset_map.pipeline, asset_map.plan
    job = build_job(pipeline, plan, asset_map)
    return dg.Definitions(
        jobs=[job],
        assets=[build_assets(asset_map, params), *source_specs(asset_map)] if asset_map.sinks else [],
        schedules=[schedule_of(pipeline, pipeline.schedule, plan, job)] if pipeline.schedule else [],
        sensors=[_sensor_of(pipeline.sensor, job)] if pipeline.sensor else [],
    )


def _sensor_of(trigger: NewFiles | CompletePeriods, job: dg.JobDefinition) -> dg.SensorDefinition:
    return file_sensor_of(trigger, job) if isinstance(trigger, NewFiles) else period_sensor_of(trigger, job)


def _check_names(pipelines: Mapping[str, Pipeline], mentioned: Iterable[str]) -> None:
    check_known("pipeline", mentioned, pipelines)
    by_job: dict[str, str] = {}
    for name in pipelines:
        if (other := by_job.setdefault(dagster_name(name), name)) != name:
            raise ConfigError(f'"{other}" and "{name}" would both be the job {dagster_name(name)}.')
