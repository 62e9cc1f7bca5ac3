"""A table or a query of any database, streamed into staging."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any, TypeAlias

from etl_defs.connectors.base import Extract, Source
from etl_defs.connectors.context import Context
from etl_defs.connectors.databases.column_types import VALUE, DbTypes, column_named, convert
from etl_defs.connectors.databases.connector import RETRIES, TIMEOUT, DatabaseConnector
from etl_defs.connectors.databases.increments import increment_of
from etl_defs.connectors.databases.reading import stage_batches
from etl_defs.connectors.databases.session import Session, rows_of
from etl_defs.connectors.databases.statement import BIND, Statement, bound, parameter_references
from etl_defs.connectors.databases.systems import system_of
from etl_defs.connectors.databases.watermark import Watermark
from etl_defs.connectors.settings import Setting, params_in, variables_in
from etl_defs.contracts import Column
from etl_defs.errors import ConfigError, ExtractError
from etl_defs.sql import quote
from etl_defs.sql.parameters import parameters_in

# SQL Server takes 2,100 values in a statement, and SQLite 1,000 terms in a chain of ORs.
_VALUES_PER_FETCH = 1000

_OnPart: TypeAlias = Callable[[Extract], None] | None


class DatabaseSource(DatabaseConnector, Source):
    """Reads a table or a query of PostgreSQL, MariaDB, MySQL, SQL Server, SQLite or DuckDB.

    Args:
        url: The database, such as `postgresql://user@host/db` or `Env("SHOP_URL")`.
        table: The table or view to read, as `name` or `schema.name`.
        query: One `SELECT` in the database's own SQL, in place of a table. `$name` is a parameter of the run.
        watermark: Reads only the rows that are new since the last run.
        timeout: The longest wait for an answer, in seconds.
        retries: How often to start over after a lost connection, a timeout or a deadlock.

    Raises:
        ConfigError: It has both a table and a query, or neither.

    Example:
        g.source("orders", DatabaseSource(Env("SHOP_URL"), query="SELECT * FROM orders WHERE day = $day"))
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
        return {**super().settings(), "query": self.query, "watermark": self.watermark and self.watermark.settings()}

    def texts(self) -> Iterator[str]:
        yield from super().texts()
        yield from parameter_references(self.query, (system_of(self.url) or Session).quoting)
        if self.watermark:
            yield str(self.watermark.param)

    def read(self, ctx: Context, wanted: Sequence[Column], on_part: _OnPart = None) -> Extract:
        def extract(session: Session, db_types: DbTypes) -> Extract:
            if self.watermark:
                return self._read_increment(ctx, session, db_types, self.watermark, on_part)
            return self._read_rows(ctx, session, db_types, ctx.params, [None], on_part)

        return self._connected(ctx, extract)

    def fetch(self, ctx: Context, wanted: Sequence[Column], keys: str) -> Extract:
        def extract(session: Session, db_types: DbTypes) -> Extract:
            return self._read_rows(ctx, session, db_types, ctx.params, _key_conditions(ctx, session, db_types, keys))

        # A collation can match one row to keys of several batches.
        distinct = ctx.db.stage(f"SELECT DISTINCT * FROM ({self._connected(ctx, extract).query})")
        return Extract(distinct.query, distinct.count)

    def _connected(self, ctx: Context, extract: Callable[[Session, DbTypes], Extract]) -> Extract:
        session, table = self.session(ctx.params), self.table_parts(ctx.params)
        whole, _ = self._statements(session, ctx.params)
        subject = f"the table {'.'.join(table)}" if table else "the query"
        with (
            closing(session),
            session.translating_errors(ExtractError, f"Cannot read {subject} from {session.address}"),
        ):
            return session.run(lambda: extract(session, session.describe(whole)), ctx.db, "read", self.retries)

    def _statements(self, session: Session, params: Mapping[str, Any]) -> tuple[Statement, Statement]:
        """All rows: as a query, and as the `FROM` clause of another."""
        if self.query:
            query = bound(self.query, params, session.quoting)
            return query, Statement(f"({query.text}) AS q", query.values)
        table = Statement(session.table(self.table_parts(params)))
        return table.select("*", None), table

    def _read_rows(
        self,
        ctx: Context,
        session: Session,
        db_types: DbTypes,
        params: Mapping[str, Any],
        conditions: Iterable[Statement | None],
        on_part: _OnPart = None,
    ) -> Extract:
        whole, origin = self._statements(session, params)
        columns = ", ".join(db_type.read.replace(VALUE, session.quote(name)) for name, db_type in db_types.items())
        # The author's query stays as it is where it can, since a subquery's order is not kept everywhere.
        is_plain = all(db_type.read == VALUE for db_type in db_types.values())
        selects = (whole if is_plain and not where else origin.select(columns, where) for where in conditions)
        session.has_seen_records = True
        batches = (batch for select in selects for batch in session.stream(select, db_types))
        return stage_batches(ctx.db, db_types, batches, on_part)

    def _read_increment(
        self, ctx: Context, session: Session, db_types: DbTypes, watermark: Watermark, on_part: _OnPart
    ) -> Extract:
        increment = increment_of(watermark, session, db_types, ctx)
        params, lower_bound = ctx.params, increment.lower_bound()
        if watermark.param.name in parameters_in(self.query or "", session.quoting):
            params, lower_bound = {**params, watermark.param.name: increment.start_as_param()}, None
        session.has_seen_records = True
        condition = increment.open(self._statements(session, params)[1], lower_bound)
        extract = self._read_rows(ctx, session, db_types, params, [condition], on_part)
        if (mark := increment.next_mark(extract.query)) is not None:
            ctx.metrics["watermark"] = mark
        return extract


def _key_conditions(ctx: Context, session: Session, db_types: DbTypes, keys: str) -> Iterator[Statement]:
    """Conditions for batches of keys. A key that its column could not hold matches nothing, so it is not asked for."""
    values, possible, terms = [], [], []
    for key, type_ in ctx.db.columns(keys).items():
        db_type = db_types[name := column_named(key, db_types, "The lookup's source")]
        converted = convert(quote(key), type_, db_type)
        values.append(converted.value)
        possible.append(f"{converted.value} IS NOT NULL AND ({converted.is_lossy}) IS NOT TRUE")
        terms.append((session.comparable(name, db_type, db_type.type), session.ordered(BIND, db_type.type)))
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
