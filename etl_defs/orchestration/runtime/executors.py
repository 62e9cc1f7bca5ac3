"""The executors that a run can choose from. `ETL_EXECUTOR` names the one for runs that do not choose."""

import os
from collections.abc import Mapping
from typing import Any

import dagster as dg

from etl_defs.connectors.drivers import driver
from etl_defs.errors import check_known


@dg.executor(name="celery", config_schema={}, requirements=dg.multiple_process_executor_requirements())
def celery_executor(_: dg.InitExecutorContext) -> dg.Executor:
    for module in ("dagster_celery", "redis"):
        driver(module, "The Celery executor", "dagster-celery==0.29.27", "celery[redis]>=5.6")
    from etl_defs.orchestration.runtime.celery_executor import ClusterExecutor

    return ClusterExecutor()


EXECUTORS = {"in_process": dg.in_process_executor, "multiprocess": dg.multiprocess_executor, "celery": celery_executor}

# A step that is forked from these imports starts five times as fast as one that is spawned.
_SETTINGS = {"multiprocess": {"start_method": {"forkserver": {"preload_modules": ["etl_defs.orchestration.job"]}}}}


def execution_config(name: str) -> dict[str, Any]:
    keys = {key.replace("_", "-"): key for key in EXECUTORS}
    check_known("executor", [name], keys)
    return {keys[name]: _SETTINGS.get(name, {})}


def execution_field() -> dg.Field:
    choices = dg.Selector({name: executor.config_schema.as_field() for name, executor in EXECUTORS.items()})
    return dg.Field(choices, default_value=execution_config(os.environ.get("ETL_EXECUTOR") or "in-process"))


def requirements_of(config: Mapping[str, Any]) -> Any:
    [(name, chosen)] = config.items()
    return EXECUTORS[name].get_requirements(chosen)


def chosen_executor(context: dg.InitExecutorContext) -> dg.Executor:
    [(name, chosen)] = context.executor_config.items()
    create = EXECUTORS[name].executor_creation_fn
    assert create
    return create(dg.InitExecutorContext(context.job, EXECUTORS[name], chosen, context.instance))  # type: ignore[arg-type]
