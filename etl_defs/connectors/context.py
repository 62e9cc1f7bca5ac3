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
    run_id: str
    pipeline: str
    node_id: str
    params: Mapping[str, Any]
    log: logging.Logger
    db: Database
    metrics: dict[str, Any] = field(default_factory=dict)
    """Each shows in the report as `<node>:<name>`."""

    def count(self, name: str, amount: float = 1) -> None:
        """Adds to one of the node's own counters."""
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
