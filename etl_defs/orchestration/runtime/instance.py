"""The Dagster instance of a run that starts here: the user's own, or one that nobody else sees."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import dagster as dg

from etl_defs.engine.staging.folder import private_root
from etl_defs.errors import ConfigError
from etl_defs.imports import importing
from etl_defs.scratch import scratch_folder

_NO_TELEMETRY = {"telemetry": {"enabled": False}, "nux": {"enabled": False}}
_RUNS_PER_INSTANCE = 100


_idle: dict[int, list[tuple[dg.DagsterInstance, int]]] = {}
"""Each with its runs so far. By process id, since a forked process must not use its parent's SQLite connections."""


@contextmanager
def instance_for_a_run(shared: bool, verbose: bool) -> Iterator[dg.DagsterInstance]:
    """A `shared` one can be opened by the processes of the run's steps."""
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
            scratch_folder(private_root()) as home,
            dg.DagsterInstance.local_temp(str(home), settings) as instance,
        ):
            yield instance
    else:
        with _in_memory() as instance:
            yield instance


@contextmanager
def _in_memory() -> Iterator[dg.DagsterInstance]:
    """Making one takes longer than a short run, so it serves several, one at a time. None reads another's history."""
    pool = _idle.setdefault(os.getpid(), [])
    try:
        instance, runs = pool.pop()
    except IndexError:
        with importing():  # SQLAlchemy and Alembic.
            instance, runs = dg.DagsterInstance.ephemeral(settings=_NO_TELEMETRY), 0
    yield instance
    if runs + 1 < _RUNS_PER_INSTANCE:
        pool.append((instance, runs + 1))
