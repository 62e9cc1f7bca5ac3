"""Dagster's Celery executor, set up from the environment, and taught to notice a worker that is gone.

That takes Dagster's internals. No other file may import them, and the `celery` extra pins their release.
"""

import os
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import dagster as dg
from celery.exceptions import TaskRevokedError
from dagster._core.execution.context.system import PlanOrchestrationContext
from dagster._core.execution.plan.plan import ExecutionPlan
from dagster._core.execution.retries import RetryMode
from dagster._serdes import serialize_value
from dagster._utils.error import serializable_error_info_from_exc_info
from dagster_celery.core_execution_loop import core_celery_execution_loop
from dagster_celery.executor import CeleryExecutor, _submit_task
from kombu.connection import Connection
from kombu.exceptions import OperationalError

from etl_defs.connectors.secrets import scrub
from etl_defs.errors import ConfigError, EtlError

_SETTINGS = {
    "task_track_started": True,
    # A step waits in the queue for whichever worker is free first, and cannot be lost with one that is busy.
    "worker_disable_prefetch": True,
    "worker_redirect_stdouts": False,
}


class ClusterExecutor(CeleryExecutor):
    def __init__(self) -> None:
        if not (redis := os.environ.get("CELERY_BROKER_URL")):
            raise ConfigError("The Celery executor needs CELERY_BROKER_URL, such as redis://host:6379/0.")
        if not (timeout := os.environ.get("ETL_WORKER_TIMEOUT") or "60").isdecimal():
            raise ConfigError("ETL_WORKER_TIMEOUT must be a whole number of seconds.")
        super().__init__(RetryMode.DISABLED, broker=redis, backend=redis, config_source=_SETTINGS)  # type: ignore[no-untyped-call]
        self._timeout = int(timeout)

    def execute(
        self, plan_context: PlanOrchestrationContext, execution_plan: ExecutionPlan
    ) -> Iterator[dg.DagsterEvent]:
        def submit(app: Any, context: Any, step: Any, queue: str, priority: int, known_state: Any) -> _Task:
            def failure() -> dg.DagsterEvent:
                error = serializable_error_info_from_exc_info(sys.exc_info())
                return self.log_failure_or_retry_event_after_error(context.for_step(step), error, known_state)

            return _Task(_submit_task(app, context, step, queue, priority, known_state), queue, self._timeout, failure)

        try:
            with Connection(self.broker) as connection:  # type: ignore[no-untyped-call]
                connection.ensure_connection(max_retries=1)
        except OperationalError as error:
            raise ConfigError(f"Celery's broker cannot be reached: {error}") from None
        events: Iterator[dg.DagsterEvent] = core_celery_execution_loop(plan_context, execution_plan, submit)
        return events


class _Task:
    """Stands in for a step's result, for which Celery would wait for ever once its worker has died."""

    def __init__(self, result: Any, queue: str, timeout: int, failure: Callable[[], dg.DagsterEvent]) -> None:
        self._result = result
        self._queue = queue
        self._timeout = timeout
        self._failure = failure
        self._last_seen = time.monotonic()
        self._withdrawn = False

    def ready(self) -> bool:
        if self._withdrawn or self._result.ready():
            return True
        if self._seconds_unseen() > self._timeout / 4 and self._is_in_hand():
            self._last_seen = time.monotonic()
        return self._seconds_unseen() > self._timeout

    def get(self) -> list[str]:
        """The step's events."""
        if self._withdrawn:
            raise TaskRevokedError
        try:
            return self._events()
        except EtlError:
            return [serialize_value(self._failure())]

    def revoke(self) -> None:
        """A step that is at work stops by itself, when it finds the run cancelled. One in the queue is not awaited."""
        self._withdrawn = self._result.state == "PENDING"

    def _events(self) -> list[str]:
        if not self._result.ready():
            silent = f"The Celery worker {worker} has not" if (worker := self._worker()) else "No Celery worker has"
            raise EtlError(f"{silent} answered for this step in {self._timeout} seconds.")
        if self._result.failed():
            error = self._result.result
            raise EtlError(scrub(f"The Celery worker could not finish the step. {type(error).__name__}: {error}"))
        return list(self._result.get())

    def _seconds_unseen(self) -> float:
        return time.monotonic() - self._last_seen

    def _worker(self) -> str | None:
        started = self._result.info
        return started.get("hostname") if isinstance(started, dict) else None

    def _is_in_hand(self) -> bool:
        """Whether its worker still has it, or it is queued for workers that are busy."""
        app, worker = self._result.app, self._worker()
        workers = app.control.inspect(worker and [worker], timeout=self._timeout / 4, limit=1)
        if worker:
            return any((workers.query_task(self._result.id) or {}).values())
        with app.connection_for_read() as connection:
            queue = app.amqp.queues[self._queue].bind(connection.default_channel)
            return bool(queue.queue_declare().message_count and workers.ping())
