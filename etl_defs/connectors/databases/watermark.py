"""The declaration that a source reads only what is new."""

from dataclasses import KW_ONLY, dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any

from etl_defs.connectors.settings import Param
from etl_defs.errors import ConfigError

DEFAULT_LOOKBACK = timedelta(hours=1)
"""Also covers the hour that a local clock repeats in autumn."""
ZONELESS_LOOKBACK = DEFAULT_LOOKBACK + timedelta(hours=12)
"""A time without a zone may come from a writer whose clock is up to twelve hours behind UTC."""
MANY_VALUES = 1000
"""So many numbers that would be times in the future are no stray dates: they come from a counter."""


@dataclass(frozen=True)
class Watermark:
    """Makes a `DatabaseSource`, `FunctionSource` or `DltSource` read only the rows that are new since its last run.

    The source reports where the next run should start, as the metric `<node>:watermark`. So that no row is missed, it
    reads again the rows that tie with the watermark, lie within the lookback, or have a null in the column.

    Args:
        column: The column that grows when a row is added or changed.
        param: The parameter that holds the last run's watermark. Without a value, all rows are read.
        lookback: How far before the watermark to start: a `timedelta` for times and dates, or else a number.
            The default is an hour for times, 13 hours for a database's column without a zone, and nothing for numbers.
        strictly_increasing: Declares that each new row has a greater value than all before it, and none has a null.
            No row is then read twice, so the sink may append.
        accept_repeats: Allows an appending sink, although it will get some rows twice.

    Raises:
        ConfigError: The options contradict each other or the parameter's type.

    Example:
        since = g.param("since", datetime, None)
        DatabaseSource(url, "orders", watermark=Watermark("updated_at", since, lookback=timedelta(hours=6)))
    """

    column: str
    param: Param[Any]
    _: KW_ONLY
    lookback: timedelta | float | Decimal | None = None
    strictly_increasing: bool = False
    accept_repeats: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.param, Param) or self.param.type not in (datetime, date, int, float, Decimal, str):
            raise ConfigError('A watermark needs a parameter that is a time, a number or text: g.param("since", ...).')
        if self.lookback is None:
            return
        if self.strictly_increasing:
            raise ConfigError("A lookback reads rows again, which strictly_increasing=True rules out. Leave one out.")
        zero: Any = timedelta() if self.param.type in (datetime, date) else 0
        kinds = timedelta if isinstance(zero, timedelta) else (int, float, Decimal)
        if self.param.type is str or not isinstance(self.lookback, kinds) or self.lookback < zero:
            raise ConfigError(
                "A lookback is a timedelta if the parameter is a time or a date, and a number if it is a number. "
                "It cannot be negative."
            )

    @property
    def repeats_unasked(self) -> bool:
        """Whether the next run reads some records again, without its author having accepted repeats."""
        return not self.strictly_increasing and not self.accept_repeats

    def settings(self) -> dict[str, Any]:
        """Options at their defaults are left out, so that adding one changes no plan."""
        options = {
            "lookback": None if self.lookback is None else str(self.lookback),
            "strictlyIncreasing": self.strictly_increasing,
            "acceptRepeats": self.accept_repeats,
        }
        return {"column": self.column, "param": self.param.name, **{key: on for key, on in options.items() if on}}


def epoch_span(number: float | Decimal, now: datetime) -> tuple[int, int] | None:
    """If a number could be a future time since 1970, in seconds or a finer unit: the year 2000 and now, in its unit."""
    first, last = datetime(2000, 1, 1, tzinfo=UTC).timestamp(), datetime.max.replace(tzinfo=UTC).timestamp()
    for unit in (1, 10**3, 10**6, 10**9):
        present = int(now.timestamp() * unit)
        if present < number <= last * unit:
            return int(first * unit), present
    return None
