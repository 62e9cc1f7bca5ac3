"""A pipeline: a name, a function that declares its graph, and what people should know about it."""

import inspect
import re
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import NoneType
from typing import Any, TypedDict, Unpack

from etl_defs.connectors.base import Connector
from etl_defs.connectors.secrets import scrub
from etl_defs.database import Database
from etl_defs.errors import ConfigError, EtlError
from etl_defs.graph.builder import PLAIN_NAME, Draft, Graph
from etl_defs.graph.rules import check_repeats
from etl_defs.graph.triggers import CompletePeriods, Cron, Daily, NewFiles, Trigger, check_trigger
from etl_defs.plan.model import Plan

_TRIGGERS = {"schedule": (Cron,), "partitions": (Daily,), "sensor": (NewFiles, CompletePeriods)}


class AboutOptions(TypedDict, total=False):
    owner: str
    cadence: str
    runbook: str
    tests: str


@dataclass(frozen=True)
class About:
    """For people. None of it changes what a pipeline does."""

    purpose: str = ""
    notes: str = ""
    code: str | None = None
    """The file that declares it."""
    owner: str | None = None
    cadence: str | None = None
    runbook: str | None = None
    tests: str | None = None

    @classmethod
    def of(cls, function: Callable[..., Any], options: AboutOptions) -> "About":
        """The docstring's first paragraph is the purpose, and the rest are the notes."""
        purpose, _, notes = (inspect.getdoc(function) or "").partition("\n\n")
        code = getattr(inspect.unwrap(function), "__code__", None)
        return cls(" ".join(purpose.split()), notes, code and code.co_filename, **options)


@dataclass(frozen=True)
class Pipeline:
    """A named graph, as `@pipeline` makes it. Give it to `run`, or list its module in the catalogue.

    Example:
        >>> report = run(orders, {"day": "2026-03-01"})
    """

    name: str
    declare: Callable[[Graph], object]
    about: About = About()
    record_ids: bool = False
    schedule: Cron | None = None
    partitions: Daily | None = None
    sensor: NewFiles | CompletePeriods | None = None

    def __post_init__(self) -> None:
        check_name(self.name)
        for option, kinds in _TRIGGERS.items():
            if not isinstance(getattr(self, option), (*kinds, NoneType)):
                raise ConfigError(f"Write {' or '.join(f'{option}={kind.__name__}(...)' for kind in kinds)}.")

    @property
    def triggers(self) -> list[Trigger]:
        return [trigger for trigger in (self.schedule, self.partitions, self.sensor) if trigger]

    def plan(self, connectors: Mapping[str, Connector] | None = None) -> Plan:
        """Builds the graph, which needs no credentials and no data.

        Args:
            connectors: Replaces connectors by node id, as a test does.

        Raises:
            ConfigError: The wiring, a column or some SQL is wrong.

        Example:
            >>> list(orders.plan().nodes)
        """
        with Database() as db:
            draft = Draft(db, dict(connectors or {}))
            try:
                self.declare(Graph(draft))
            except Exception as error:
                raise ConfigError(describe_error(error)) from error
            plan = draft.plan(self.name, self.record_ids)
        check_repeats(plan, replaced=connectors or ())
        for trigger in self.triggers:
            check_trigger(trigger, plan.params, self.partitions)
        return plan


@dataclass(frozen=True)
class DerivedPipeline(Pipeline):
    """Runs a plan that was made from another pipeline's, as a preview and a replay do."""

    derived: Plan = field(kw_only=True)

    def plan(self, connectors: Mapping[str, Connector] | None = None) -> Plan:
        return self.derived


def pipeline(
    name: str,
    *,
    record_ids: bool = False,
    schedule: Cron | None = None,
    partitions: Daily | None = None,
    sensor: NewFiles | CompletePeriods | None = None,
    **about: Unpack[AboutOptions],
) -> Callable[[Callable[[Graph], object]], Pipeline]:
    """Declares a pipeline: a function that adds nodes to a `Graph`.

    The first paragraph of the function's docstring is the pipeline's purpose, and the rest are its notes.

    Args:
        name: What `etl run` calls it. Its job in Dagster has underscores in place of hyphens.
        record_ids: Lets each error say which source records it stems from.
        schedule: When Dagster runs it.
        partitions: One partition a day, for backfills.
        sensor: The files, or the periods of deliveries, for each of which Dagster runs it.
        **about: `owner`, `cadence`, `runbook` and `tests`, for its page.

    Example:
        >>> @pipeline("orders", schedule=Cron("30 2 * * *"), owner="finance")
        ... def orders(g: Graph) -> None:
        ...     g.source("read", FileSource("orders.csv")).sink("save", FileSink("orders.parquet"))
    """
    check_name(name)
    return lambda declare: Pipeline(name, declare, About.of(declare, about), record_ids, schedule, partitions, sensor)


def check_name(name: str) -> None:
    if not isinstance(name, str):
        raise ConfigError('Give the decorator a name, as in @pipeline("orders").')
    if not PLAIN_NAME.fullmatch(name):
        raise ConfigError(f"A name has letters, digits, dots, hyphens and underscores only, unlike {name!r}.")


def describe_error(error: BaseException) -> str:
    """An error from importing or declaring a pipeline, where no record is involved, with the author's line."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [
        frame
        for frame in frames
        if not re.search(r"^<|[/\\](etl_defs|site-packages|lib[/\\]python[\d.]+)[/\\]", frame.filename)
    ]
    text = error.message if isinstance(error, EtlError) else f"{type(error).__name__}: {error}"
    return scrub(text + (f" ({own[-1].filename}, line {own[-1].lineno})" if own else ""))
