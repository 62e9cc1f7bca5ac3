"""A Dagster instance for one run in one process, whose history nobody could read afterwards.

Dagster's own ephemeral instance keeps that history in SQLite, which takes a third of a short run.
"""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import dagster as dg
from dagster._core.execution import api
from dagster._core.instance import InstanceType
from dagster._core.storage.noop_compute_log_manager import NoOpComputeLogManager

NO_TELEMETRY = {"telemetry": {"enabled": False}, "nux": {"enabled": False}}


@contextmanager
def unrecorded_instance() -> Iterator[dg.DagsterInstance]:
    # Dagster's hook for telemetry imports all of its SQL storage before it asks whether telemetry is on.
    hook = vars(api)["log_dagster_event"]
    vars(api)["log_dagster_event"] = lambda *_: None
    try:
        yield _Unrecorded()
    finally:
        vars(api)["log_dagster_event"] = hook


class _Unrecorded(dg.DagsterInstance):
    """It has no storage, and only the parts that Dagster's in-process executor asks for."""

    def __init__(self) -> None:
        no_pools: Any = SimpleNamespace(get_pool_config=lambda: None, supports_global_concurrency_limits=False)
        self._event_storage = no_pools
        self._instance_type = InstanceType.EPHEMERAL
        self._compute_log_manager = NoOpComputeLogManager()
        self._settings = NO_TELEMETRY

    def create_run_for_job(  # type: ignore[override]
        self, job: dg.JobDefinition, *, run_config: Mapping[str, object], tags: Mapping[str, str], **_: object
    ) -> dg.DagsterRun:
        self._run = dg.DagsterRun(job.name, run_config=run_config, tags=tags)
        return self._run

    def get_run_by_id(self, run_id: str) -> dg.DagsterRun:
        return self._run

    def run_will_resume(self, run_id: str) -> bool:
        return False

    def get_handlers(self) -> list[logging.Handler]:
        return []
