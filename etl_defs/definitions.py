"""What Dagster loads: a job for each pipeline and contract of the catalogue."""

import dagster as dg
from dotenv import load_dotenv

from etl_defs.catalogue import Catalogue
from etl_defs.errors import ConfigError
from etl_defs.orchestration.job import build_job
from etl_defs.stdout import stdout_to_stderr


@dg.definitions
def defs() -> dg.Definitions:
    catalogue = Catalogue.find()
    load_dotenv(catalogue.root / ".env")
    jobs: dict[str, dg.JobDefinition] = {}
    with stdout_to_stderr():
        for pipeline in catalogue.pipelines.values():
            job = build_job(pipeline.plan(), pipeline.about.purpose)
            if jobs.setdefault(job.name, job) is not job:
                raise ConfigError(f'"{pipeline.name}" and another pipeline would both be the job {job.name}.')
    return dg.Definitions(jobs=list(jobs.values()))
