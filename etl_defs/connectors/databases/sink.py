"""A table of any database, written in one transaction."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, Literal

from etl_defs.connectors.base import Load, Rows, Sink
from etl_defs.connectors.context import Context
from etl_defs.connectors.databases.connection import Cause
from etl_defs.connectors.databases.connector import RETRIES, TIMEOUT, DatabaseConnector
from etl_defs.connectors.databases.loading import Loading, Target
from etl_defs.connectors.databases.session import Session
from etl_defs.connectors.refusals import Refusals
from etl_defs.connectors.settings import Setting
from etl_defs.errors import ConfigError, LoadError, Unisolated, withheld
from etl_defs.sql import ROW

_WRITER: ContextVar[Session | None] = ContextVar("writer", default=None)


class DatabaseSink(DatabaseConnector, Sink):
    """Appends to a table, replaces its rows, or upserts by `key`: with `version`, only where that column is newer.

    With `create`, a missing table is made from the records' columns. `timeout` is the longest wait for an answer or a
    lock, in seconds. After a passing fault it starts over, `retries` times.
    """

    def __init__(
        self,
        url: Setting,
        table: Setting,
        *,
        mode: Literal["append", "upsert", "replace"] = "append",
        key: str | Sequence[str] = (),
        version: str | None = None,
        create: bool = False,
        timeout: float = TIMEOUT,
        retries: int = RETRIES,
    ) -> None:
        super().__init__(url, table, timeout, retries)
        self.mode = mode
        self.key = (key,) if isinstance(key, str) else tuple(key)
        self.version = version
        self.create = create
        if mode not in ("append", "upsert", "replace"):
            raise ConfigError(f'A database sink\'s mode is "append", "upsert" or "replace", not "{mode}".')
        if mode == "upsert" and not self.key:
            raise ConfigError("An upsert needs a key.")
        if mode != "upsert" and (self.key or version):
            raise ConfigError('A key and a version need mode="upsert".')
        if version in self.key:
            raise ConfigError(f'The version "{version}" cannot be part of the key.')

    @property
    def isolates(self) -> bool:
        return True

    def settings(self) -> dict[str, Any]:
        upsert = {"key": list(self.key) or None, "version": self.version}
        return {**super().settings(), "mode": self.mode, **upsert, "create": self.create or None}

    def target(self, params: Mapping[str, Any]) -> str:
        return f"{self.session(params).address}/{'.'.join(self.table_parts(params))}"

    @contextmanager
    def write(self, ctx: Context, rows: Rows) -> Iterator[Load]:
        session = self.session(ctx.params)
        target = Target(self.table_parts(ctx.params), self.mode == "replace", self.key, self.version, self.create)
        failure = f"Cannot write the table {target.name} in {session.address}"

        def prepare(rows: Rows) -> Refusals:
            access = "create" if self.create else "write"
            with session.translating_errors(LoadError, failure):
                return session.run(lambda: Loading(session, target, rows, ctx).run(), ctx.db, access, self.retries)

        with closing(session), _as_the_writer(session):
            refused = prepare(rows)
            yield Load(rows.count - len(refused), refused)
            if not session.is_open and (prepare(_without(rows, refused)) or not session.is_open):
                raise Unisolated(LoadError(f"{failure}: it refuses the records together, but none of them alone."))
            with session.translating_errors(LoadError, failure):
                _commit(session, failure)


@contextmanager
def _as_the_writer(session: Session) -> Iterator[None]:
    """A sink's dead letters are written before it commits. If they need its file, it lets go, and loads again."""
    if (outer := _WRITER.get()) and outer.has_one_writer and outer.address == session.address:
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
                withheld(error, LoadError, f"{failure}, because a deferred constraint is broken")
            ) from None
        if cause in (Cause.LOST, Cause.SLOW):
            doubt = f"{failure}: {cause.value} during the commit, so it has either all of the new rows or none"
            raise withheld(error, LoadError, doubt) from None
        raise
