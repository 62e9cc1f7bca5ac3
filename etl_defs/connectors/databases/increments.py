"""Which rows a database source with a watermark reads, and where the next run starts."""

import re
import time
from abc import ABC, abstractmethod
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal, InvalidOperation
from math import floor
from typing import Any

from etl_defs.connectors.context import Context
from etl_defs.connectors.databases.column_types import ANY, VALUE, DbTypes, column_named
from etl_defs.connectors.databases.connection import as_utc
from etl_defs.connectors.databases.reading import stage_batches
from etl_defs.connectors.databases.session import Session
from etl_defs.connectors.databases.statement import BIND, Statement, all_of
from etl_defs.connectors.databases.watermark import (
    DEFAULT_LOOKBACK,
    MANY_VALUES,
    ZONELESS_LOOKBACK,
    Watermark,
    epoch_span,
)
from etl_defs.errors import ConfigError, ExtractError
from etl_defs.sql import quote
from etl_defs.sql.types import DATE, OPEN_DECIMAL, TEXT, TIMESTAMP

_DAY = timedelta(days=1)
_WRITER_WAIT_SECONDS = 3
_POLL_SECONDS = 0.15  # InnoDB refreshes its list of transactions only after a tenth of a second without readers.
_ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d.*)?")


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
            self._block()

    def _block(self) -> None:
        self.is_blocked = True
        waiting = ", and new rows wait for the next run" if self.is_strict else ""
        self.ctx.log.warning(f"{self.ctx.node_id}: A transaction is still writing, so the watermark stays{waiting}")

    def _lowest_uncommitted(self, origin: Statement, condition: Statement | None, value: str = VALUE) -> Any:
        """Where the database does not tell of open transactions, a dirty read shows what they have written.

        `value` is DuckDB's SQL for what is compared. The rows are then read from the second query's snapshot.
        """
        session, db_types = self.session, {self.name: self.db_type}
        if session.shows_writers():
            return None
        query = origin.select(self.db_type.read.replace(VALUE, session.quote(self.name)), condition)
        with session.reading_uncommitted():
            written = stage_batches(self.ctx.db, db_types, session.stream(query, db_types)).query
        committed = stage_batches(self.ctx.db, db_types, session.stream(query, db_types)).query
        lowest = f"min({value.replace(VALUE, quote(self.name))})"
        return self.ctx.db.value(f"SELECT {lowest} FROM (({written}) EXCEPT ALL ({committed}))")

    def _start_over(self) -> None:
        """For a watermark in the future, which no new row would reach."""
        problem = f'The watermark "{self.watermark.param.name}" lies in the future'
        if self.is_strict:
            raise ConfigError(f"{problem}, so no row would be read. Run once with the time of the last row loaded.")
        self.ctx.log.warning(f"{self.ctx.node_id}: {problem}, so all rows are read")
        self.since = self.start = None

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
        self.has_zone = session.has_zone(self.db_type)
        self.horizon = session.horizon(wall_clock=not self.has_zone)
        self.since, self.start = self._checked_since(), None
        if self.since and self.since > datetime.now(UTC) + _DAY:
            self._start_over()
        if self.since is None:
            return
        default = DEFAULT_LOOKBACK if self.has_zone else ZONELESS_LOOKBACK
        lookback: Any = default if watermark.lookback is None else watermark.lookback
        with suppress(OverflowError):  # Before the year 1, which is all rows.
            # A parameter holds whole microseconds, so a finer column is read a whole microsecond at a time.
            step = _DAY if self.is_daily else timedelta(microseconds=1)
            self.start = self._floor(self.since + step if self.is_strict else self.since - lookback)

    def open(self, origin: Statement, condition: Statement | None) -> Statement | None:
        # A transaction's start says little of the times that it writes without a zone, unless a lookback covers that.
        self._await_writers(undated=self.has_zone or not self.is_strict)
        if uncommitted := self._lowest_uncommitted(origin, condition, f"TRY_CAST({VALUE} AS TIMESTAMPTZ)"):
            self.horizon = min(self.horizon, as_utc(uncommitted))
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
            return as_utc(datetime.fromisoformat(str(self.since)))
        except ValueError:
            raise ConfigError(f'The parameter "{name}" must be a time, as the column "{self.name}" is.') from None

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


class OrderedIncrement(Increment):
    """The watermark is the highest value, as the database orders them, before the open transactions are awaited."""

    ceiling: Any

    def lower_bound(self) -> Statement | None:
        return None if self.start is None else self._compare(">" if self.is_strict else ">=", self.start)

    def _up_to_the_ceiling(self, condition: Statement | None) -> Statement | None:
        return self._rows_within(condition, None if self.ceiling is None else self._compare("<=", self.ceiling))

    def _highest(self, origin: Statement, *conditions: Statement | None) -> Any:
        query = origin.select(self.session.highest(self._column(), self.db_type), all_of(*conditions))
        [(highest,)] = self.session.rows(query.text, *query.values)
        return highest


class TextIncrement(OrderedIncrement):
    """Text that spells times in ISO 8601 stays behind the clock and looks back, as times do."""

    def __init__(self, watermark: Watermark, session: Session, db_types: DbTypes, ctx: Context) -> None:
        super().__init__(watermark, session, db_types, ctx)
        if not _ISO_TIME.fullmatch(self.since or ""):
            return
        if self.since[:10] > str(datetime.now(UTC).date() + _DAY):
            self._start_over()
        elif not self.is_strict:
            # A whole day, since a date alone sorts before every spelling of its times, at any offset.
            with suppress(ValueError, OverflowError):
                self.start = str((datetime.fromisoformat(self.since[:16]) - ZONELESS_LOOKBACK).date())

    def open(self, origin: Statement, condition: Statement | None) -> Statement | None:
        self.ceiling = self._highest_until_now(origin, condition)
        self._await_writers(undated=False)
        if self._lowest_uncommitted(origin, condition) is not None:
            self._block()
        return self._up_to_the_ceiling(condition)

    def _highest_until_now(self, origin: Statement, condition: Statement | None) -> Any:
        highest = self._highest(origin, condition)
        if highest is None or self.db_type.type not in (TEXT, ANY):
            return highest
        now = self.session.horizon(wall_clock=True).replace(tzinfo=None)
        past = self._highest(origin, condition, self._compare("<=", now.isoformat("T")))
        if not _ISO_TIME.fullmatch(str(past)):
            return None if _ISO_TIME.fullmatch(str(highest)) else highest
        if past[10:11] == " ":  # A space sorts before a T, so that bound let all of today through.
            return self._highest(origin, condition, self._compare("<=", now.isoformat(" ")))
        return past

    def _reached(self, rows: str) -> Any:
        column = f"CAST({quote(self.name)} AS VARCHAR)"
        digits = f"bool_and(regexp_full_match({column}, '\\d+')) AND min(length({column})) < max(length({column}))"
        if self.ctx.db.value(f"SELECT {digits} FROM ({rows})"):
            raise _numbers_as_text(self.name)
        return self.since if self.ceiling is None else self.ceiling


class NumberIncrement(OrderedIncrement):
    """Numbers that count the time since 1970 stay behind the clock, as times do."""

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

    def open(self, origin: Statement, condition: Statement | None) -> Statement | None:
        self.ceiling = self._highest(origin, condition)
        if (present := self._present(origin)) is not None:
            if self.since is not None and self.since > _soon_after(present):
                self._start_over()
                condition = None
            self.ceiling = self._highest(origin, condition, self._compare("<=", present))
        self._await_writers(undated=False)
        if (uncommitted := self._lowest_uncommitted(origin, condition)) is not None and self.ceiling is not None:
            below = self._compare("<", uncommitted), self._compare("<=", self.ceiling)
            self.ceiling = self._highest(origin, condition, *below)
        return self._up_to_the_ceiling(condition)

    def _present(self, origin: Statement) -> int | None:
        """The present in the column's unit, if it holds times and one of them or the watermark is in the future."""
        highest = max((number for number in (self.ceiling, self.since) if number is not None), default=0)
        span = epoch_span(highest, datetime.now(UTC))
        if not span or self._highest(origin, self._compare(">=", span[0]), self._compare("<=", span[1])) is None:
            return None
        present = span[1]
        for end in (_soon_after(present), highest):  # The first spares a large table the second count.
            future = all_of(self._compare(">", present), self._compare("<=", end))
            query = origin.select(f"count(DISTINCT {self._column()})", future)
            if self.session.number(query.text, *query.values) >= MANY_VALUES:
                return None
        self.ctx.log.info(f'{self.ctx.node_id}: Some times in "{self.name}" lie in the future, and move no watermark')
        return present

    def _highest(self, origin: Statement, *conditions: Statement | None) -> Any:
        highest = super()._highest(origin, *conditions)
        if highest is not None and _finite(highest) is None:  # NaN and SQLite's words sort above every number.
            highest = super()._highest(origin, *conditions, Statement(f"{self._column()} < 1e300"))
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


def _soon_after(present: int) -> int:
    """About two days later, in any unit since 1970."""
    return present + present // 10_000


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
