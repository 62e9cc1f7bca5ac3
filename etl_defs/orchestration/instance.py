"""The Dagster instance of a run that starts here: the user's own, or one that ends with the run."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from uuid import uuid4

import dagster as dg
from dagster._core.instance import InstanceType
from dagster._core.launcher.sync_in_memory_run_launcher import SyncInMemoryRunLauncher
from dagster._core.run_coordinator import DefaultRunCoordinator
from dagster._core.storage.event_log import InMemoryEventLogStorage
from dagster._core.storage.noop_compute_log_manager import NoOpComputeLogManager
from dagster._core.storage.root import TemporaryLocalArtifactStorage
from dagster._core.storage.runs import InMemoryRunStorage

from etl_defs.engine.staging import private_root
from etl_defs.errors import ConfigError
from etl_defs.scratch import scratch_folder

_NO_TELEMETRY = {"telemetry": {"enabled": False}, "nux": {"enabled": False}}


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
        settings = {**_NO_TELEMETRY, "python_logs": {"python_log_level": "DEBUG" if verbose else "INFO"}}
        with (
            scratch_folder(private_root(), uuid4().hex) as home,
            dg.DagsterInstance.local_temp(str(home), settings) as instance,
        ):
            yield instance
    else:
        with _forgetful_instance() as instance:
            yield instance


class _NoEventLog(InMemoryEventLogStorage):
    def store_event(self, event: dg.EventLogEntry) -> None:
        """Nobody could read it afterwards, and storing its events is a third of what a node costs."""


def _forgetful_instance() -> dg.DagsterInstance:
    return dg.DagsterInstance(
        instance_type=InstanceType.EPHEMERAL,
        local_artifact_storage=TemporaryLocalArtifactStorage(),
        run_storage=InMemoryRunStorage(),
        event_storage=_NoEventLog(),
        compute_log_manager=NoOpComputeLogManager(),
        run_coordinator=DefaultRunCoordinator(),
        run_launcher=SyncInMemoryRunLauncher(),
        settings=_NO_TELEMETRY,
    )
