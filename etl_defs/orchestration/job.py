"""A pipeline as a Dagster job of its own."""

import dagster as dg

from etl_defs.graph.pipeline import Pipeline
from etl_defs.orchestration import tags
from etl_defs.orchestration.asset_map import AssetMap, map_assets
from etl_defs.orchestration.graph.build import build_graph
from etl_defs.orchestration.graph.layout import layout_of
from etl_defs.orchestration.graph.ops import JobOps
from etl_defs.orchestration.names import dagster_name
from etl_defs.orchestration.params import config_schema, partitions_of
from etl_defs.orchestration.runtime.executor import supervising_executor
from etl_defs.orchestration.runtime.loggers import LOGGERS
from etl_defs.orchestration.runtime.resources import job_resources
from etl_defs.plan.model import Plan


def build_job(
    pipeline: Pipeline, plan: Plan, asset_map: AssetMap | None = None, *, preview: bool = False
) -> dg.JobDefinition:
    """A `preview` has replaced connectors, so it is a job of another name and has no partitions."""
    layout, asset_map = layout_of(plan), asset_map or map_assets(pipeline, plan)
    return build_graph(JobOps(layout, asset_map)).to_job(
        name=dagster_name(plan.name) + ("__preview" if preview else ""),
        description=pipeline.about.purpose,
        resource_defs=job_resources(config_schema(pipeline, plan)),
        executor_def=supervising_executor(layout, asset_map),
        partitions_def=None if preview else partitions_of(pipeline),
        logger_defs=LOGGERS,
        run_tags={tags.RETRY_STRATEGY: "ALL_STEPS"},
    )
