"""What starts a pipeline without a person, and what tells a person of its runs. As text, each says what it does."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from datetime import date
from pathlib import Path
from typing import Any, TypeAlias
from zoneinfo import ZoneInfo

from etl_defs.connectors.settings import Param, Setting, params_in
from etl_defs.errors import ConfigError, nearest
from etl_defs.report.model import GraphRunReport


@dataclass(frozen=True)
class Cron:
    """A schedule. With daily partitions it runs the last day that has ended in its time zone.

    Args:
        expression: Five cron fields, or a word such as `@daily`.
        timezone: A name such as "Europe/Rome".
        paused: Starts no run until someone switches it on in the Dagster UI.

    Example:
        >>> pipeline("orders", schedule=Cron("30 2 * * *", timezone="Europe/Rome"))
    """

    expression: str
    _: KW_ONLY
    timezone: str = "UTC"
    paused: bool = False

    def __post_init__(self) -> None:
        try:
            ZoneInfo(self.timezone)
        except (KeyError, ValueError, OSError):
            raise ConfigError(f'There is no time zone "{self.timezone}". Name one such as "Europe/Rome".') from None
        if len(self.expression.split()) != (1 if self.expression.startswith("@") else 5):
            raise ConfigError(f'A cron expression has five fields, as in "30 2 * * *", unlike "{self.expression}".')

    def __str__(self) -> str:
        return f"On the schedule {self.expression} ({self.timezone})" + ", once it is switched on" * self.paused


@dataclass(frozen=True)
class Daily:
    """One partition a day, for backfills.

    Args:
        param: The date parameter in which a partition's run gets its day.
        since: The first day.

    Example:
        >>> pipeline("orders", partitions=Daily("day", since=date(2026, 1, 1)))
    """

    param: str
    _: KW_ONLY
    since: date

    def __post_init__(self) -> None:
        if type(self.since) is not date:
            raise ConfigError(f"Daily partitions start at a date, as in since=date(2026, 1, 1), not {self.since!r}.")

    def __str__(self) -> str:
        return f"One partition a day since {self.since}, as the parameter {self.param}"


@dataclass(frozen=True)
class NewFiles:
    """A sensor that starts one run for each new file.

    Args:
        pattern: The files to look for, local or on S3.
        param: The parameter in which the run gets the file's path.
        quiet_seconds: How long a file must have stayed unchanged.

    Example:
        >>> pipeline("orders", sensor=NewFiles("inbox/*.csv", param="file"))
    """

    pattern: Setting
    _: KW_ONLY
    param: str
    quiet_seconds: int = 60

    def __post_init__(self) -> None:
        if params_in(str(self.pattern)):
            raise ConfigError("A sensor's pattern may refer to environment variables, but not to parameters.")
        if self.quiet_seconds < 1:
            raise ConfigError("quiet_seconds must be 1 or more.")

    def __str__(self) -> str:
        return f"For each new file {self.pattern}, as the parameter {self.param}"


@dataclass(frozen=True)
class CompletePeriods:
    """A sensor that starts a run once every provider's delivery for a period is exported, and after each correction.

    Args:
        contract: The name of a contract in the portal's store.
        param: The parameter in which the run gets the period, such as "2026-03".

    Example:
        >>> pipeline("load-ledger", sensor=CompletePeriods("monthly-ledger", param="period"))
    """

    contract: str
    _: KW_ONLY
    param: str

    def __str__(self) -> str:
        return f"For each complete or corrected period of {self.contract}, as the parameter {self.param}"


Trigger: TypeAlias = Cron | Daily | NewFiles | CompletePeriods
_GIVEN_TYPES: dict[type, tuple[type, ...]] = {Daily: (date,), NewFiles: (Path, str), CompletePeriods: (str,)}


@dataclass(frozen=True)
class Alert:
    call: Callable[[GraphRunReport], object]


def alert(function: Callable[[GraphRunReport], object]) -> Alert:
    """Declares a sensor for the runs of the catalogue that need attention, such as `failed` and `partial` ones.

    Args:
        function: Is called with each such run's report.

    Example:
        >>> @alert
        ... def notify(report: GraphRunReport) -> None:
        ...     print(report.pipeline, report.status)
    """
    return Alert(function)


def check_trigger(trigger: Trigger, params: Mapping[str, Param[Any]], partitions: Daily | None) -> None:
    """Nobody is there to give a parameter, so each must come from the trigger or have a default."""
    giver = partitions if isinstance(trigger, Cron) else trigger
    if giver:
        name, types = type(giver).__name__, _GIVEN_TYPES[type(giver)]
        words = " or ".join(each.__name__ for each in types)
        if giver.param not in params:
            raise ConfigError(f'{name} gives "{giver.param}", which is no parameter. {nearest(giver.param, params)}')
        if params[giver.param].type not in types:
            raise ConfigError(f'{name} gives "{giver.param}", so the type of that parameter must be {words}.')
    for param in params.values():
        if param.required and not (giver and giver.param == param.name):
            raise ConfigError(f'{type(trigger).__name__} cannot give the parameter "{param.name}". Give it a default.')
