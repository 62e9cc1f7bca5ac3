"""A watermark for a source that filters in Python: where its function starts, and how far its records have got."""

from contextlib import suppress
from dataclasses import replace
from datetime import UTC, date, datetime, time, timedelta
from decimal import Context as DecimalContext
from decimal import Decimal
from math import floor
from typing import Any

from etl_defs.connectors.base import Extract
from etl_defs.connectors.context import Context
from etl_defs.connectors.databases.watermark import DEFAULT_LOOKBACK, MANY_VALUES, Watermark, epoch_span
from etl_defs.contracts import Column
from etl_defs.contracts.readers import value_of
from etl_defs.errors import ConfigError, ExtractError, nearest
from etl_defs.sql import literal, quote
from etl_defs.sql.types import NULL_TYPE, TEXT, TIMESTAMPTZ, SqlType

_EXACT = DecimalContext(prec=38)
_NUMBER = SqlType.decimal(38, 12)


class Cursor:
    """One read. Make it before the function is called, since a time never passes the start of the read."""

    def __init__(self, watermark: Watermark, ctx: Context) -> None:
        self._watermark, self._ctx = watermark, ctx
        self._kind = watermark.param.type
        self._is_time = self._kind in (datetime, date)
        self._horizon = datetime.now(UTC)
        self._since: Any = ctx.params[watermark.param.name]
        if self._is_time and self._since and _instant(self._since) > self._horizon + timedelta(days=1):
            raise ConfigError(f'The watermark "{watermark.param.name}" lies in the future, so nothing would be read.')

    def context(self) -> Context:
        """The function finds the watermark less the lookback in its parameter."""
        return replace(self._ctx, params={**self._ctx.params, self._watermark.param.name: self._start()})

    def advanced(self, records: Extract) -> Extract:
        """Reports the next watermark. Under `strictly_increasing`, it leaves out the records of other runs."""
        mark = self._since
        if records.count:
            value = self._value(records)
            if self._watermark.strictly_increasing:
                records = self._only_new(records, value)
            mark = self._reached(records, value)
        if mark is not None:
            self._ctx.metrics["watermark"] = mark.isoformat() if self._is_time else _as_metric(mark)
        return records

    def _start(self) -> Any:
        lookback: Any = self._watermark.lookback
        if self._since is None or self._watermark.strictly_increasing or self._kind is str:
            return self._since
        if not self._is_time:
            return self._typed(Decimal(str(self._since)) - Decimal(str(lookback or 0)))
        with suppress(OverflowError):
            return self._typed(_instant(self._since) - (DEFAULT_LOOKBACK if lookback is None else lookback))
        return self._since

    def _value(self, records: Extract) -> str:
        """SQL for a record's place in the order, which is null if its column cannot be read."""
        db, name = self._ctx.db, self._watermark.column
        source, type_ = _field(name, db.columns(records.query))
        if self._kind is str:
            self._refuse_misordered(records, source)
            return f"{source}::VARCHAR"
        if self._is_time:
            value = value_of(Column(name, TIMESTAMPTZ), source, type_).sql
        else:
            value = f"TRY_CAST({source}::VARCHAR AS {_NUMBER})"
        given, readable = db.row(f"SELECT count({source}), count({value}) FROM ({records.query})")
        if given and not readable:
            wanted = "a time in ISO 8601" if self._is_time else "a number"
            raise ExtractError(f'No value in the watermark\'s column "{name}" is {wanted}, as its parameter is.')
        return value

    def _refuse_misordered(self, records: Extract, source: str) -> None:
        is_time = rf"bool_and(regexp_matches({source}::VARCHAR, '^\d{{4}}-\d\d-\d\d($|[T ])'))"
        is_number = f"bool_and(TRY_CAST({source}::VARCHAR AS DOUBLE) IS NOT NULL) FILTER ({source} IS NOT NULL)"
        if self._ctx.db.value(f"SELECT {is_time} OR {is_number} FROM ({records.query})"):
            raise ConfigError(
                f'The watermark\'s column "{self._watermark.column}" holds times or numbers, which text does not '
                f'put in order. Give the parameter "{self._watermark.param.name}" the type datetime, int or Decimal.'
            )

    def _only_new(self, records: Extract, value: str) -> Extract:
        db = self._ctx.db
        if db.count(f"FROM ({records.query}) WHERE {value} IS NULL"):
            raise ExtractError(
                f'The watermark\'s column "{self._watermark.column}" has nulls or values that cannot be read, so it is '
                "not strictly increasing. Upsert, and leave out strictly_increasing."
            )
        bounds = ["true"] if self._since is None else [f"{value} > {literal(str(self._since))}"]
        if self._is_time:  # Later records wait, since the watermark cannot pass them.
            bounds.append(f"{value} <= {literal(str(self._horizon))}")
        query = f"FROM ({records.query}) WHERE {' AND '.join(bounds)}"
        return replace(records, query=query, count=db.count(query))

    def _reached(self, records: Extract, value: str) -> Any:
        past = f"{value} BETWEEN '0001-01-02' AND {literal(str(self._horizon))}" if self._is_time else "true"
        highest = self._ctx.db.value(f"SELECT max({value}) FROM ({records.query}) WHERE {past}")
        if highest is not None and self._kind in (int, float, Decimal) and not self._watermark.strictly_increasing:
            highest = self._before_future_times(records, value, highest)
        known = [] if highest is None else [self._typed(highest)]
        return max([*known, *([] if self._since is None else [self._since])], default=None)

    def _before_future_times(self, records: Extract, value: str, highest: Decimal) -> Any:
        """Numbers that count the time since 1970 stay behind the clock, as times do."""
        span = epoch_span(highest, self._horizon)
        if not span:
            return highest
        first, present = span
        past, future = self._ctx.db.row(f"""
            SELECT max({value}) FILTER ({value} BETWEEN {first} AND {present}),
                count(DISTINCT {value}) FILTER ({value} > {present})
            FROM ({records.query})""")
        holds_times = past is not None or (self._since is not None and first <= self._since <= present)
        return past if holds_times and future < MANY_VALUES else highest

    def _typed(self, value: Any) -> Any:
        """In the parameter's type, rounded down."""
        if self._is_time:
            return value.astimezone(UTC).date() if self._kind is date else value.astimezone(UTC)
        return floor(value) if self._kind is int else self._kind(value)


def _instant(moment: date) -> datetime:
    return moment if isinstance(moment, datetime) else datetime.combine(moment, time(), UTC)


def _as_metric(mark: object) -> int | str:
    return mark if isinstance(mark, int) else f"{mark.normalize(_EXACT):f}" if isinstance(mark, Decimal) else str(mark)


def _field(path: str, columns: dict[str, SqlType]) -> tuple[str, SqlType]:
    """The SQL and the type of a column, or of a field such as `meta.updated`."""
    name, *fields = [path] if path in columns else path.removeprefix("$.").split(".")
    source, type_ = quote(name), columns.get(name)
    for field in fields:
        source, type_ = f"{source}[{literal(field)}]", type_ and type_.fields.get(field)
    if type_ is None:
        hint = nearest(path, columns, listing=False)
        raise ExtractError(f'No record has the watermark\'s column "{path}". {hint}'.strip())
    return (f"CAST({source} AS VARCHAR)", TEXT) if type_ == NULL_TYPE else (source, type_)
