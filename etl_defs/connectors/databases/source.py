"""A table or a query of any database, streamed into staging."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from datetime import date, datetime
from typing import Any, NamedTuple

from etl_defs.connectors.base import Extract, Source
from etl_defs.connectors.context import Context
from etl_defs.connectors.databases.column_types import spooled
from etl_defs.connectors.databases.connector import RETRIES, TIMEOUT, DatabaseConnector
from etl_defs.connectors.databases.session import Session, rows_of
from etl_defs.connectors.databases.slots import IT, NAIVE, Slots, column_named, fit
from etl_defs.connectors.databases.statement import VALUE, Statement, bound
from etl_defs.connectors.settings import Param, Setting, params_in, variables_in
from etl_defs.contracts import Column
from etl_defs.errors import ConfigError, ExtractError
from etl_defs.sql import any_of, quote
from etl_defs.sql.parameters import STANDARD_QUOTING, parameters_in

# SQL Server takes 2,100 values in a statement, and SQLite 1,000 terms in a chain of ORs.
_VALUES_PER_FETCH = 1000

Filters = Callable[[Session, Slots], Iterable[Statement | None]]


class Watermark(NamedTuple):
    """Reads only the rows in which `column` is past the parameter's value, if it has one."""

    column: str
    param: Param[Any]


class DatabaseSource(DatabaseConnector, Source):
    """Reads a `table`, or a `query` in the database's own SQL, in which `$name` is the value of a parameter.

    `timeout` is the longest wait for an answer, in seconds. After a passing fault it starts over, `retries` times.
    """

    def __init__(
        self,
        url: Setting,
        table: Setting | None = None,
        *,
        query: str | None = None,
        watermark: Watermark | None = None,
        timeout: float = TIMEOUT,
        retries: int = RETRIES,
    ) -> None:
        if (table is None) == (query is None):
            raise ConfigError("A database source takes either a table or a query.")
        if query and (params_in(query) or variables_in(query)):
            raise ConfigError("Nothing is pasted into a query. Write a parameter as $name, without braces or quotes.")
        super().__init__(url, table, timeout, retries)
        self.query = query
        self.watermark = watermark

    def settings(self) -> dict[str, Any]:
        watermark = self.watermark and {"column": self.watermark.column, "param": self.watermark.param.name}
        return {**super().settings(), "query": self.query, "watermark": watermark}

    def texts(self) -> Iterator[str]:
        yield from super().texts()
        quoting = self.dialect.quoting if self.dialect else STANDARD_QUOTING
        yield from (f"${{{name}}}" for name in parameters_in(self.query or "", quoting))
        if self.watermark:
            yield str(self.watermark.param)

    def read(self, ctx: Context, wanted: Sequence[Column]) -> Extract:
        extract = self._extract(ctx, lambda session, slots: [self._past_watermark(session, slots, ctx.params)])
        if self.watermark and (highest := _highest(ctx, extract.query, self.watermark)) is not None:
            ctx.metrics["watermark"] = highest
        return extract

    def fetch(self, ctx: Context, wanted: Sequence[Column], keys: str) -> Extract:
        found = self._extract(ctx, lambda session, slots: _among(ctx, session, slots, keys))
        # A collation can match one row to keys of several batches.
        distinct = ctx.db.stage(f"SELECT DISTINCT * FROM ({found.query})")
        return Extract(distinct.query, distinct.count)

    def _extract(self, ctx: Context, filters: Filters) -> Extract:
        session, table = self.session(ctx.params), self.table_parts(ctx.params)
        query = bound(self.query, ctx.params, session.quoting) if self.query else None
        whole = query or Statement(f"SELECT * FROM {session.table(table)}")
        origin = f"({query.text}) AS q" if query else session.table(table)

        def extract() -> Extract:
            slots = session.describe(whole)
            selects = (_select(session, slots, whole, origin, condition) for condition in filters(session, slots))
            session.has_seen_records = True
            return spooled(ctx.db, slots, (batch for select in selects for batch in session.stream(select, slots)))

        subject = f"the table {'.'.join(table)}" if table else "the query"
        with closing(session), session.telling(ExtractError, f"Cannot read {subject} from {session.address}"):
            return session.run(extract, ctx.db, "read", self.retries)

    def _past_watermark(self, session: Session, slots: Slots, params: Mapping[str, Any]) -> Statement | None:
        """A query that names the parameter decides for itself what to read."""
        if not self.watermark:
            return None
        name, param = column_named(self.watermark.column, slots, "The source"), self.watermark.param
        if (value := params[param.name]) is None or param.name in parameters_in(self.query or "", session.quoting):
            return None
        type_ = NAIVE if isinstance(value, datetime) else slots[name].type
        return Statement(f"{session.ordered(session.quote(name), type_)} > {session.ordered(VALUE, type_)}", (value,))


def _select(session: Session, slots: Slots, whole: Statement, origin: str, condition: Statement | None) -> Statement:
    """Leaves the author's query as it is where it can, since a subquery's order is not kept everywhere."""
    if condition is None and all(slot.read == IT for slot in slots.values()):
        return whole
    columns = ", ".join(slot.read.replace(IT, session.quote(name)) for name, slot in slots.items())
    if condition is None:
        return Statement(f"SELECT {columns} FROM {origin}", whole.values)
    return Statement(f"SELECT {columns} FROM {origin} WHERE {condition.text}", whole.values + condition.values)


def _among(ctx: Context, session: Session, slots: Slots, keys: str) -> Iterator[Statement]:
    """Conditions for batches of keys. A key that its column could not hold matches nothing, so it is not asked for."""
    values, possible, terms = [], [], []
    for key, type_ in ctx.db.columns(keys).items():
        slot = slots[name := column_named(key, slots, "The lookup's source")]
        fitted = fit(quote(key), type_, slot)
        values.append(fitted.value)
        unfit = any_of([fitted.lost, *(test.replace(IT, fitted.value) for test in slot.alters)])
        possible.append(f"{fitted.value} IS NOT NULL AND ({unfit}) IS NOT TRUE")
        terms.append((session.as_key(name, slot), session.ordered(VALUE, slot.type)))
    asked = f"SELECT DISTINCT {', '.join(values)} FROM ({keys}) WHERE {' AND '.join(possible)}"
    for batch in ctx.db.batches(asked, _VALUES_PER_FETCH // len(terms)):
        rows = rows_of(batch)
        if len(terms) == 1:
            condition = f"{terms[0][0]} IN ({', '.join([terms[0][1]] * len(rows))})"
        else:
            condition = " OR ".join(
                ["(" + " AND ".join(f"{left} = {right}" for left, right in terms) + ")"] * len(rows)
            )
        yield Statement(condition, tuple(value for row in rows for value in row))


def _highest(ctx: Context, rows: str, watermark: Watermark) -> int | str | None:
    """In a form that the parameter takes back. With no rows, the watermark stays where it was."""
    column = quote(column_named(watermark.column, ctx.db.columns(rows), "The source"))
    kind, highest = watermark.param.type, ctx.params[watermark.param.name]
    if kind in (datetime, date):
        moment = f"TRY_CAST({column} AS {'TIMESTAMPTZ' if kind is datetime else 'DATE'})"
        read = ctx.db.value(f"SELECT max({moment}) FROM ({rows}) WHERE isfinite({moment})")
    else:
        whole = f"TRY_CAST({column} AS HUGEINT)"
        # The cast rounds, and a watermark above what was read would skip rows.
        rounded_up = f"TRY_CAST({column} AS DOUBLE) < {whole}::DOUBLE"
        number = f"{whole} - ({rounded_up})::INTEGER" if kind is int else column
        read = ctx.db.value(f"SELECT max({number}){'' if kind is int else '::VARCHAR'} FROM ({rows})")
    highest = highest if read is None else read
    if highest is None or isinstance(highest, int):
        return highest
    return highest.isoformat() if isinstance(highest, date) else str(highest)
