"""Incremental reading: which rows a run reads, and where the next run starts."""

import time
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal, InvalidOperation
from math import floor
from typing import Any

from etl_defs.connectors.context import Context
from etl_defs.connectors.databases.column_types import DbTypes, column_named
from etl_defs.connectors.databases.connection import as_utc
from etl_defs.connectors.databases.session import Session
from etl_defs.connectors.databases.statement import BIND, Statement, all_of
from etl_defs.connectors.settings import Param
from etl_defs.errors import ConfigError, ExtractError
from etl_defs.sql import quote
from etl_defs.sql.types import DATE, OPEN_DECIMAL, TEXT, TIMESTAMP, TIMESTAMPTZ

DEFAULT_LOOKBACK = timedelta(hours=1)
"""Also covers the hour that a local clock repeats in autumn."""
_DAY = timedelta(days=1)
_WRITER_WAIT_SECONDS = 3
_POLL_SECONDS = 0.15  # InnoDB refreshes its list of transactions only after a tenth of a second without readers.


@dataclass(frozen=True)
class Watermark:
    """Makes a `DatabaseSource`, `FunctionSource` or `DltSource` read only the rows that are new since its last run.

    The source reports where the next run should start, as the metric `<node>:watermark`. So that no row is missed, it
    reads again the rows that tie with the watermark, lie within the lookback, or have a null in the column.

    Args:
        column: The column that grows when a row is added or changed.
        param: The parameter that holds the last run's watermark. Without a value, all rows are read.
        lookback: How far before the watermark to start: a `timedelta` for times and dates, or else a number.
            The default is an hour for times and dates, and nothing for numbers.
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

    def settings(self) -> dict[str, Any]:
        """Options at their defaults are left out, so that adding one changes no plan."""
        options = {
            "lookback": None if self.lookback is None else str(self.lookback),
            "strictlyIncreasing": self.strictly_increasing,
            "acceptRepeats": self.accept_repeats,
        }
        return {"column": self.column, "param": self.param.name, **{key: on for key, on in options.items() if on}}


class Increment(ABC):
    """What one run reads of a source with a watermark. Subclasses know how times, numbers and text advance."""

    def __init__(self, watermark: Watermark, session: Session, db_types: DbTypes, ctx: Context) -> None:
        self.watermark, self.session, self.ctx = watermark, session, ctx
        self.is_strict = watermark.strictly_increasing
        self.name = column_named(watermark.column, db_types, "The source")
        self.db_type = db_types[self.name]
        self.compared_as = self.db_type.type
        self.since: Any = ctx.params[watermark.param.name]
        self.start: Any = self.since
        """The lowest value to read, or None for all rows."""
        self.is_blocked = False
        """Whether an open transaction may yet commit rows anywhere past `since`."""

    @abstractmethod
    def open(self, origin: Statement, condition: Statement | None) -> Statement | None:
        """Finds how far the watermark may advance. Returns the condition for the rows to read."""

    def lower_bound(self) -> Statement | None:
        return None if self.start is None else self._compare(">=", self.start)

    def start_as_param(self) -> object:
        """For a query that names the parameter, and so does its own filtering."""
        return self.start

    def next_mark(self, rows: str) -> int | str | None:
        """In a form that the parameter takes back."""
        if self.is_strict and self.ctx.db.count(f"FROM ({rows}) WHERE {quote(self.name)} IS NULL"):
            raise ExtractError(
                f'The watermark\'s column "{self.name}" has nulls, so it is not strictly increasing. '
                "Fill them, or upsert and leave out strictly_increasing."
            )
        mark = self.since if self.is_blocked else self._reached(rows)
        if isinstance(mark, datetime):
            return (mark.date() if self.watermark.param.type is date else mark).isoformat()
        return mark if mark is None or self.watermark.param.type is int else str(mark)

    @abstractmethod
    def _reached(self, rows: str) -> Any:
        """The new watermark, once the rows are read."""

    def _await_writers(self, *, undated: bool) -> None:
        """Gives open transactions a moment to end, and then reads from a snapshot that has their rows."""
        deadline = time.monotonic() + min(_WRITER_WAIT_SECONDS, self.session.timeout)
        writers = self.session.open_writers(undated=undated)
        while writers and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
            writers &= self.session.open_writers(undated=undated)
        self.session.refresh_snapshot()
        if writers:
            self.is_blocked = True
            waiting = ", and new rows wait for the next run" if self.is_strict else ""
            self.ctx.log.warning(f"{self.ctx.node_id}: A transaction is still writing, so the watermark stays{waiting}")

    def _rows_within(self, lower: Statement | None, upper: Statement | None) -> Statement | None:
        """A source that reads no row twice must leave the rows past its next watermark for the next run."""
        if self.is_strict and (self.is_blocked or upper is None):
            upper = Statement("1 = 0")
        bounds = all_of(lower, upper if self.is_strict else None)
        return bounds and Statement(f"({bounds.text}) OR {self._column()} IS NULL", bounds.values)

    def _column(self) -> str:
        return self.session.comparable(self.name, self.db_type, self.compared_as)

    def _compare(self, operator: str, value: object) -> Statement:
        return Statement(f"{self._column()} {operator} {self.session.ordered(BIND, self.compared_as)}", (value,))


class TimeIncrement(Increment):
    """The watermark stays behind the database's clock, and behind the start of every open transaction."""

    def __init__(self, watermark: Watermark, session: Session, db_types: DbTypes, ctx: Context) -> None:
        super().__init__(watermark, session, db_types, ctx)
        self.compared_as = TIMESTAMP
        self.is_daily = watermark.param.type is date or self.db_type.type == DATE
        self.horizon = session.horizon(wall_clock=self.db_type.type != TIMESTAMPTZ)
        self.since = self._checked_since()
        self.start = None
        if self.since is None:
            return
        lookback: Any = DEFAULT_LOOKBACK if watermark.lookback is None else watermark.lookback
        with suppress(OverflowError):  # Before the year 1, which is all rows.
            # A parameter holds whole microseconds, so a finer column is read a whole microsecond at a time.
            step = _DAY if self.is_daily else timedelta(microseconds=1)
            self.start = self._floor(self.since + step if self.is_strict else self.since - lookback)

    def open(self, origin: Statement, condition: Statement | None) -> Statement | None:
        self._await_writers(undated=True)
        end = self._floor(self.horizon + _DAY if self.db_type.type == DATE else self.horizon)
        return self._rows_within(condition, self._compare("<", end))

    def start_as_param(self) -> object:
        start = self.since if self.is_strict else self.start
        if start is None or self.watermark.param.type is datetime:
            return start
        return start.date() if self.is_daily else start

    def _checked_since(self) -> datetime | None:
        if self.since is None:
            return None
        name = self.watermark.param.name
        try:
            since = as_utc(datetime.fromisoformat(str(self.since)))
        except ValueError:
            raise ConfigError(f'The parameter "{name}" must be a time, as the column "{self.name}" is.') from None
        if since <= datetime.now(UTC) + _DAY:
            return since
        problem = f'The watermark "{name}" lies in the future'
        if self.is_strict:
            raise ConfigError(f"{problem}, so no row would be read. Run once with the time of the last row loaded.")
        self.ctx.log.warning(f"{self.ctx.node_id}: {problem}, so all rows are read")
        return None

    def _reached(self, rows: str) -> datetime | None:
        moments = f"SELECT TRY_CAST({quote(self.name)} AS TIMESTAMPTZ) AS moment FROM ({rows})"
        highest, found = self.ctx.db.row(
            f"SELECT max(moment) FILTER (moment BETWEEN '0001-01-02' AND ?), count(moment) FROM ({moments})",
            [self.horizon],
        )
        known = [as_utc(moment) for moment in (highest, self.since) if moment]
        if self.is_strict:
            return max(known, default=None)
        if not known:
            return self.horizon if found else None
        return min(max(known), self.horizon)

    def _floor(self, moment: datetime) -> datetime:
        return moment.replace(hour=0, minute=0, second=0, microsecond=0) if self.is_daily else moment


class TextIncrement(Increment):
    """The watermark is the highest value, as the database orders them, before the open transactions are awaited."""

    def lower_bound(self) -> Statement | None:
        return None if self.start is None else self._compare(">" if self.is_strict else ">=", self.start)

    def open(self, origin: Statement, condition: Statement | None) -> Statement | None:
        self.ceiling = self._highest(origin, condition)
        self._await_writers(undated=False)
        return self._rows_within(condition, None if self.ceiling is None else self._compare("<=", self.ceiling))

    def _highest(self, origin: Statement, condition: Statement | None) -> Any:
        query = origin.select(self.session.highest(self._column(), self.db_type), condition)
        [(highest,)] = self.session.rows(query.text, *query.values)
        return highest

    def _reached(self, rows: str) -> Any:
        column = f"CAST({quote(self.name)} AS VARCHAR)"
        digits = f"bool_and(regexp_full_match({column}, '\\d+')) AND min(length({column})) < max(length({column}))"
        if self.ctx.db.value(f"SELECT {digits} FROM ({rows})"):
            raise _numbers_as_text(self.name)
        return self.since if self.ceiling is None else self.ceiling


class NumberIncrement(TextIncrement):
    def __init__(self, watermark: Watermark, session: Session, db_types: DbTypes, ctx: Context) -> None:
        super().__init__(watermark, session, db_types, ctx)
        if self.db_type.type == TEXT:
            raise _numbers_as_text(self.name)
        if self.since is not None:
            since = _finite(self.since)
            if since is None:
                raise ConfigError(f'The parameter "{watermark.param.name}" must be a number, as "{self.name}" is.')
            self.since = self._typed(since)
            self.start = self._typed(since - Decimal(str(watermark.lookback or 0)))

    def _highest(self, origin: Statement, condition: Statement | None) -> Any:
        highest = super()._highest(origin, condition)
        if highest is not None and _finite(highest) is None:  # NaN and SQLite's words sort above every number.
            highest = super()._highest(origin, all_of(condition, Statement(f"{self._column()} < 1e300")))
        number = _finite(highest)
        return None if number is None else self._typed(number)

    def _reached(self, rows: str) -> Any:
        return max((number for number in (self.ceiling, self.since) if number is not None), default=None)

    def _typed(self, number: Decimal) -> int | float | Decimal:
        """A whole number is rounded down, since a watermark above what was read would skip rows."""
        kind = self.watermark.param.type
        if kind is int or self.db_type.type.is_integer:
            return floor(number)
        return float(number) if kind is float or self.db_type.type.is_float else number


def increment_of(watermark: Watermark, session: Session, db_types: DbTypes, ctx: Context) -> Increment:
    """The parameter's type says how the watermark advances. If that is text, the column's type does."""
    kind = watermark.param.type
    column = db_types[column_named(watermark.column, db_types, "The source")].type
    if kind in (datetime, date) or (kind is str and (column == DATE or column.is_timestamp)):
        return TimeIncrement(watermark, session, db_types, ctx)
    if kind is not str or column == OPEN_DECIMAL or column.is_number:
        return NumberIncrement(watermark, session, db_types, ctx)
    return TextIncrement(watermark, session, db_types, ctx)


def _finite(value: object) -> Decimal | None:
    try:
        number = Decimal(str(value))
    except InvalidOperation:
        return None
    return number if number.is_finite() else None


def _numbers_as_text(name: str) -> ConfigError:
    return ConfigError(
        f'The watermark\'s column "{name}" keeps numbers as text, where "10" is less than "9". Cast it in a query.'
    )
