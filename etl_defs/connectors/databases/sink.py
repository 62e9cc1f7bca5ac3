"""A table of any database, written in one transaction."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import Any

from etl_defs.connectors.base import Load, Rows, Sink
from etl_defs.connectors.context import Context
from etl_defs.connectors.databases.connection import Cause
from etl_defs.connectors.databases.connector import RETRIES, TIMEOUT, DatabaseConnector
from etl_defs.connectors.databases.early_load import EarlyLoad
from etl_defs.connectors.databases.loading import Loading
from etl_defs.connectors.databases.session import Session
from etl_defs.connectors.databases.statement import parameter_references
from etl_defs.connectors.databases.systems import system_of
from etl_defs.connectors.databases.write_options import NewColumns, WriteMode, WriteOptions
from etl_defs.connectors.refusals import Refusals
from etl_defs.connectors.settings import Setting
from etl_defs.errors import LoadError, Unisolated, redacted
from etl_defs.sql import ROW
from etl_defs.sql.parameters import STANDARD_QUOTING, parameters_in

_WRITER: ContextVar[Session | None] = ContextVar("writer", default=None)


class DatabaseSink(DatabaseConnector, Sink):
    """Writes a table of PostgreSQL, MariaDB, MySQL, SQL Server, SQLite or DuckDB, in one transaction.

    A record that the database refuses, or would not keep as it is, fails alone. The metrics `<node>:inserted`,
    `:updated`, `:unchanged` and `:deleted` say what became of the rows.

    Args:
        url: The database, such as `postgresql://user@host/db` or `Env("WAREHOUSE_URL")`.
        table: The table to write, as `name` or `schema.name`.
        mode: `"append"` adds the records. `"upsert"` updates the rows with the same `key`, and adds the others.
            `"scd2"` keeps each version of a key as a row, with `valid_from` and `valid_to`.
            `"replace"` deletes the old rows first.
        key: For `"upsert"` and `"scd2"`, the column or columns that identify a row.
        version: For `"upsert"` and `"scd2"`, a column that must be greater than the row's for the row to change.
        update_equal_versions: Lets an upsert also update a row whose version equals the record's, for a backfill.
        delete_when: For `"upsert"` and `"scd2"`, a condition on the record in DuckDB's SQL. A record that meets it
            deletes or closes the row of its key.
        replace_where: For `"replace"`, a condition in the database's own SQL. Only the rows that meet it are
            replaced, and a record that does not meet it fails. `$name` is a parameter of the run.
        create: Makes the table from the records' columns if it is missing.
        new_columns: What to do with a column that the table lacks: `"fail"` the run, or `"add"` it to the table.
        trust_triggers: Says that the table's triggers and rules route rows elsewhere, or act on a delete, by design.
            A record then counts as written even if the table does not have it afterwards.
        timeout: The longest wait for an answer or a lock, in seconds.
        retries: How often to start over after a lost connection, a timeout or a deadlock.

    Raises:
        ConfigError: The options do not go together.

    Example:
        orders.sink("facts", DatabaseSink(Env("WAREHOUSE_URL"), "orders", mode="upsert", key="id"))
    """

    def __init__(
        self,
        url: Setting,
        table: Setting,
        *,
        mode: WriteMode = "append",
        key: str | Sequence[str] = (),
        version: str | None = None,
        update_equal_versions: bool = False,
        delete_when: str | None = None,
        replace_where: str | None = None,
        create: bool = False,
        new_columns: NewColumns = "fail",
        trust_triggers: bool = False,
        timeout: float = TIMEOUT,
        retries: int = RETRIES,
    ) -> None:
        super().__init__(url, table, timeout, retries)
        self.mode = mode
        self.key = (key,) if isinstance(key, str) else tuple(key)
        self.version = version
        self.options = WriteOptions(
            mode=mode,
            key=self.key,
            version=version,
            update_equal_versions=update_equal_versions,
            delete_when=delete_when,
            replace_where=replace_where,
            create=create,
            new_columns=new_columns,
            trust_triggers=trust_triggers,
        )

    @property
    def isolates(self) -> bool:
        return True

    def settings(self) -> dict[str, Any]:
        return {**super().settings(), **self.options.settings()}

    def texts(self) -> Iterator[str]:
        yield from super().texts()
        yield from parameter_references(self.options.delete_when, STANDARD_QUOTING)
        yield from parameter_references(self.options.replace_where, self._quoting)

    def loses_rows_below(self, column: str, param: str) -> bool:
        scope = self.options.replace_where
        return scope is not None and param not in parameters_in(scope, self._quoting)

    @property
    def _quoting(self) -> str:
        return (system_of(self.url) or Session).quoting

    def target(self, params: Mapping[str, Any]) -> str:
        return f"{self.session(params).address}/{'.'.join(self.table_parts(params))}"

    def early_load(self, ctx: Context) -> EarlyLoad | None:
        """None where all records must be known first, or a new column would lock the table for the whole read."""
        session, options = self.session(ctx.params), self.options
        if not session.loads_early or options.key or options.replace_where or options.new_columns == "add":
            return None
        return EarlyLoad(session, ctx, partial(Loading, session, self.table_parts(ctx.params), options), self._access)

    @property
    def _access(self) -> str:
        return "create" if self.options.create else "write"

    @contextmanager
    def write(self, ctx: Context, rows: Rows, early: EarlyLoad | None = None) -> Iterator[Load]:
        session = early.session if early else self.session(ctx.params)
        table = self.table_parts(ctx.params)
        failure = f"Cannot write the table {'.'.join(table)} in {session.address}"

        def prepare(rows: Rows, ctx: Context) -> Refusals:
            with session.translating_errors(LoadError, failure):
                return session.run(
                    lambda: Loading(session, table, self.options, rows, ctx).run(),
                    ctx.db,
                    self._access,
                    self.retries,
                )

        # The metrics count only if the rows are committed.
        with closing(early or session), _as_the_writer(session), ctx.attempt() as counting:
            if not early or (refused := early.finish(rows, counting)) is None:
                refused = prepare(rows, counting)
            yield Load(rows.count - len(refused), refused)
            if not session.is_open and (prepare(_without(rows, refused), counting) or not session.is_open):
                raise Unisolated(LoadError(f"{failure}: it refuses the records together, but none of them alone."))
            with session.translating_errors(LoadError, failure):
                _commit(session, failure)


@contextmanager
def _as_the_writer(session: Session) -> Iterator[None]:
    """A sink's dead letters are written before it commits. If they need its file, it lets go, and loads again."""
    if (outer := _WRITER.get()) and outer.is_file and outer.address == session.address:
        outer.close()
    token = _WRITER.set(session)
    try:
        yield
    finally:
        _WRITER.reset(token)


def _without(rows: Rows, refused: Refusals) -> Rows:
    others = f"FROM ({rows.numbered}) ANTI JOIN ({refused.query}) USING ({ROW}) ORDER BY {ROW}"
    return replace(rows, numbered=others, tolerant=False)


def _commit(session: Session, failure: str) -> None:
    """It is never retried, since one without an answer may have succeeded."""
    try:
        session.commit()
    except session.error as error:
        if (cause := session.cause(error)) is Cause.CONSTRAINT:
            raise Unisolated(
                redacted(error, LoadError, f"{failure}, because a deferred constraint is broken")
            ) from None
        if cause in (Cause.LOST, Cause.SLOW):
            doubt = f"{failure}: {cause.value} during the commit, so it has either all of the new rows or none"
            raise redacted(error, LoadError, doubt) from None
        raise
