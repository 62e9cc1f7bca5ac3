"""What Dagster loads: the jobs, schedules and sensors of the catalogue's pipelines and contracts."""

import dagster as dg
from dotenv import load_dotenv

from etl_defs.catalogue import Catalogue
from etl_defs.errors import ConfigError
from etl_defs.graph.pipeline import Pipeline
from etl_defs.orchestration.alerts import alert_sensor_of
from etl_defs.orchestration.file_sensor import file_sensor_of
from etl_defs.orchestration.job import build_job
from etl_defs.orchestration.names import dagster_name
from etl_defs.orchestration.schedules import schedule_of
from etl_defs.portal.sensor import inbox_definitions
from etl_defs.stdout import stdout_to_stderr


@dg.definitions
def defs() -> dg.Definitions:
    catalogue = Catalogue.find()
    load_dotenv(catalogue.root / ".env")
    with stdout_to_stderr():
        names: dict[str, str] = {}
        for name in catalogue.pipelines:
            if (other := names.setdefault(dagster_name(name), name)) != name:
                raise ConfigError(f'"{other}" and "{name}" would both be the job {dagster_name(name)}.')
        return dg.Definitions.merge(
            dg.Definitions(sensors=[alert_sensor_of(alert, names) for alert in catalogue.alerts]),
            *map(definitions_of, catalogue.pipelines.values()),
            inbox_definitions(),
        )


def definitions_of(pipeline: Pipeline) -> dg.Definitions:
    plan = pipeline.plan()
    job = build_job(pipeline, plan)
    return dg.Definitions(
        jobs=[job],
        schedules=[schedule_of(pipeline, pipeline.schedule, plan, job)] if pipeline.schedule else [],
        sensors=[file_sensor_of(pipeline.sensor, job)] if pipeline.sensor else [],
    )
