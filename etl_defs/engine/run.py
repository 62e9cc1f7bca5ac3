"""One run of a plan, as each process that takes part in it sees it."""

import hashlib
import os
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from etl_defs.connectors.base import Sink
from etl_defs.connectors.databases.early_load import EarlyLoad
from etl_defs.connectors.files import FileSink
from etl_defs.connectors.s3 import is_s3
from etl_defs.connectors.settings import Param
from etl_defs.database import Database
from etl_defs.engine.staging.folder import Role, Staging, local_staging
from etl_defs.engine.staging.s3 import s3_staging
from etl_defs.errors import ConfigError, blaming
from etl_defs.plan.model import Plan
from etl_defs.plan.order import Order, order_of
from etl_defs.plan.params import set_variable


@dataclass(frozen=True)
class Run:
    plan: Plan
    id: str
    params: Mapping[str, Any]
    staging: Staging
    in_one_process: bool = False
    """Whether all of its nodes are known to run in this process."""
    early_loads: dict[str, EarlyLoad] = field(default_factory=dict)
    """Those that have yet to be taken over by their sinks, by node id."""

    @cached_property
    def order(self) -> Order:
        return order_of(self.plan)

    @cached_property
    def db(self) -> Database:
        db = Database(self.staging.folder)
        for key, (type_, value) in self.plan.variables.items():
            set_variable(db, key, type_, self.params[value.name] if isinstance(value, Param) else value)
        return db

    def close(self) -> None:
        for load in self.early_loads.values():
            load.close()
        if "db" in vars(self):
            self.db.connection.close()


def open_staging(pipeline: str, run_id: str, role: Role) -> AbstractContextManager[Staging]:
    """Where `ETL_STAGING` says. One Dagster run may hold several pipelines, each with its own staging."""
    parent = os.environ.get("ETL_STAGING", "")
    if "://" in parent and not is_s3(parent):
        raise ConfigError("ETL_STAGING must be a folder or an s3:// URL.")
    name = f"{run_id}-{hashlib.sha256(pipeline.encode()).hexdigest()[:8]}"
    return (s3_staging if is_s3(parent) else local_staging)(parent, name, role)


def finish_sinks(run: Run) -> None:
    """Call it once the run has ended without a fatal error. Only then do its dead letters replace the last run's."""
    for id, connector in run.plan.connectors():
        if isinstance(connector, FileSink):
            connector.finish(run.params, id, run.id)


def check_connectors(plan: Plan, params: Mapping[str, Any]) -> None:
    """Refuses, before the graph starts, a missing setting or a sink that would overwrite another's work."""
    writers: dict[str, tuple[str, Sink]] = {}
    for id, connector in plan.connectors():
        with blaming(f'Node "{id}"'):
            connector.check(params)
        if isinstance(connector, Sink) and (target := connector.target(params)):
            other_id, other = writers.setdefault(target, (id, connector))
            if other_id != id and "replace" in (connector.mode, other.mode):
                raise ConfigError(f'"{other_id}" and "{id}" both write {target}, and one would replace the other.')
