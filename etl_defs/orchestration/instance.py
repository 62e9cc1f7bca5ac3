"""The Dagster instance of a run that starts here: the user's own, or one that ends with the run."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from uuid import uuid4

import dagster as dg

from etl_defs.engine.staging.folder import private_root
from etl_defs.errors import ConfigError
from etl_defs.orchestration.unrecorded import NO_TELEMETRY, unrecorded_instance
from etl_defs.scratch import scratch_folder


@contextmanager
def instance_for_a_run(shared: bool, verbose: bool) -> Iterator[dg.DagsterInstance]:
    if os.environ.get("DAGSTER_HOME"):
        try:
            instance = dg.DagsterInstance.get()
        except dg.DagsterError as error:
            raise ConfigError(f"Cannot use DAGSTER_HOME. {error}") from None
        with instance:
            yield instance
    elif shared:
        # A step's process logs its start at the instance's level, whatever the run's loggers say.
        settings = {**NO_TELEMETRY, "python_logs": {"python_log_level": "DEBUG" if verbose else "INFO"}}
        with (
            scratch_folder(private_root(), uuid4().hex) as home,
            dg.DagsterInstance.local_temp(str(home), settings) as instance,
        ):
            yield instance
    else:
        with unrecorded_instance() as instance:
            yield instance
