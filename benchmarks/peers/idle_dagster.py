"""A Dagster job of 17 ops that do nothing."""

import dagster as dg


@dg.op
def first() -> int:
    return 0


@dg.op
def step(previous: int) -> int:
    return previous


@dg.job
def job() -> None:
    value = first()
    for _ in range(16):
        value = step(value)


job.execute_in_process({"loggers": {"console": {"config": {"log_level": "ERROR"}}}})
