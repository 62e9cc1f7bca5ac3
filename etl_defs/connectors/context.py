"""What a node's connector or Python function knows of the run."""

import inspect
import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self, TypeVar

from etl_defs.connectors.settings import Setting, resolve
from etl_defs.database import Database

R = TypeVar("R")

_BUILT_IN_METRICS = ("extracted", "filtered", "caught", "unmatched")


@dataclass(frozen=True)
class Context:
    """What a function or a connector knows of the run. A function gets it by having a parameter named `ctx`.

    Attributes:
        run_id: The id of the run.
        pipeline: The name of the pipeline.
        node_id: The id of the node.
        params: The values of the run's parameters, by name.
        log: The run's log. Keep the values of records out of it.

    Example:
        def pages(ctx):
            ctx.count("requests")
            yield from fetch(ctx.params["day"])
    """

    run_id: str
    pipeline: str
    node_id: str
    params: Mapping[str, Any]
    log: logging.Logger
    db: Database
    metrics: dict[str, Any] = field(default_factory=dict)
    """Each shows in the report as `<node>:<name>`."""

    def count(self, name: str, amount: float = 1) -> None:
        """Adds to one of the node's own counters, which the report shows as the metric `<node>:<name>`.

        Args:
            name: The counter, which starts at zero.
            amount: How much to add.

        Raises:
            ValueError: The engine keeps a counter of that name.
        """
        if name in _BUILT_IN_METRICS:
            raise ValueError(f"{name} is counted by the engine")
        self.metrics[name] = self.metrics.get(name, 0) + amount

    @contextmanager
    def attempt(self) -> Iterator[Self]:
        """A context for work that may be repeated. What it counts is kept only if the block succeeds."""
        own = replace(self, metrics=dict(self.metrics))
        yield own
        self.metrics.update(own.metrics)

    def resolve(self, setting: Setting) -> str:
        return resolve(setting, self.params)

    def given_to(self, function: Callable[..., R]) -> Callable[..., R]:
        """A pipeline's function gets the context only if it has a parameter named `ctx`."""
        try:
            wanted = "ctx" in inspect.signature(function).parameters
        except ValueError:  # Some built-in functions have no signature.
            wanted = False
        return partial(function, ctx=self) if wanted else function
