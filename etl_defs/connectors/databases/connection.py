"""A connection through the DB-API: how it is made, how statements run on it, and what its errors mean."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from enum import Enum
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from etl_defs.connectors.bisection import bisect_failures
from etl_defs.connectors.databases.address import Address
from etl_defs.connectors.databases.statement import BIND
from etl_defs.connectors.refusals import Refused
from etl_defs.connectors.retries import with_retries
from etl_defs.connectors.secrets import MASK, scrub, secret_values
from etl_defs.database import Database
from etl_defs.errors import ConfigError, EtlError, ExtractError, LoadError, redacted

R = TypeVar("R")

_MANY_REFUSALS, _MANY_REFUSALS_SPAN = 32, 1600
"""Where so many refusals lie within so many rows, bisection costs more than trying each row."""


class Cause(Enum):
    """Why a statement failed, in words that quote nothing."""

    CONSTRAINT = "a constraint is broken"
    VALUE = "a value is not valid"
    MISSING = "a table is missing"
    LOST = "the connection was lost"
    SLOW = "the database did not answer in time"
    BUSY = "another session holds a lock"
    DISK = "the database's disk is full"
    MEMORY = "the database is out of memory"
    OTHER = "of another error"


TRANSIENT = (Cause.LOST, Cause.SLOW, Cause.BUSY)
REASONS = {Cause.CONSTRAINT: "constraint", Cause.VALUE: "invalid value"}
"""The causes for which records are to blame, each with the reason that they count under."""


class _Orphan(Refused):
    """The record refers to a row that is not there, or not yet."""


class Connection(ABC):
    """Making one checks its configuration. It connects in `run`."""

    schemes: ClassVar[Sequence[str]]
    """What its URLs start with. The first is its name in plans."""
    is_file: ClassVar[bool] = False
    """Whether the database is a file, which has one writer at a time."""
    variables: ClassVar[Sequence[str]] = ()
    """The environment variables that stand in for a URL's parts. The first names the host."""
    paramstyle: ClassVar[str] = "qmark"

    error: type[Exception]
    """What the driver raises."""
    local: Database
    connection: Any = None
    has_seen_records = False
    """From then on, the driver's texts may quote values."""

    def __init__(self, url: str, timeout: float) -> None:
        self.address = (Address.of_file if self.is_file else Address.of_server)(self.schemes[0], url)
        self.timeout = timeout
        self._secrets = secret_values()
        # A server should give up on a lock before its client gives up on the server.
        self.lock_milliseconds = max(1, round(timeout * 900))

    @abstractmethod
    def connect(self, access: str) -> Any:
        """`access` is "read", "write" or "create". Times are in UTC, and statements commit by themselves."""

    @abstractmethod
    def cause(self, error: Any) -> Cause: ...

    def run(self, work: Callable[[], R], local: Database, access: str, retries: int) -> R:
        """After a transient fault it starts over, on a new connection."""

        def once() -> R:
            self.close()
            self.local, self.has_seen_records = local, False
            self.connection = self.connect(access)
            try:
                return work()
            except BaseException as error:
                if not isinstance(error, self.error) or self.cause(error) is Cause.SLOW:
                    with suppress(self.error):
                        self.cancel()
                raise

        def is_transient(error: BaseException) -> bool:
            return isinstance(error, self.error) and self.cause(error) in TRANSIENT

        return with_retries(once, retries, is_transient)

    def cancel(self) -> None:  # noqa: B027
        """Stops a statement that was given up on. A server does not notice that its client has left."""

    @property
    def is_open(self) -> bool:
        return self.connection is not None

    def close(self) -> None:
        """What is not committed is undone."""
        if self.is_open:
            with suppress(self.error):
                self.connection.close()
            self.connection = None

    @contextmanager
    def translating_errors(self, kind: type[EtlError], failure: str) -> Iterator[None]:
        """Turns the driver's errors into fatal ones, without their text once that may quote records."""
        try:
            yield
        except self.error as error:
            cause = self.cause(error)
            if self.has_seen_records:
                raise redacted(error, kind, f"{failure}, because {cause.value}") from None
            because = f", because {cause.value}" if cause in (Cause.SLOW, Cause.BUSY) else ""
            raise kind(f"{failure}{because}: {self.message(error)}") from None

    def message(self, error: Any) -> str:
        text = " ".join(str(error).partition("\nLINE ")[0].split())
        return scrub(text.replace(self.address.password, MASK) if self.address.password else text, self._secrets)

    def refusal(self, error: Exception) -> Refused:
        """Raises the error again unless records are to blame."""
        if isinstance(error, Refused):
            return error
        if not (reason := REASONS.get(self.cause(error))):
            raise error
        kind = _Orphan if self.breaks_foreign_key(error) else Refused
        return kind(f"The database refused the record: {self.message(error)}", reason, self.constraint(error))

    @abstractmethod
    def constraint(self, error: Any) -> str | None:
        """The one that was broken, in words that come from the table's definition, since they go into the report."""

    def breaks_foreign_key(self, error: Any) -> bool:
        return "foreign key" in str(error).lower()

    def host_or_fail(self, host: str | None) -> str:
        if not host:
            raise ConfigError(f"The database has no host: set {self.variables[0]}, or put one in its URL.")
        return host

    def file(self, access: str) -> Path:
        """For a database in a file, which its driver would make out of any misspelt path."""
        path = Path(self.address.database or "")
        if access == "create":
            path.parent.mkdir(parents=True, exist_ok=True)
        elif not path.is_file():
            raise (ExtractError if access == "read" else LoadError)(f"There is no database file {path}.")
        return path

    def render(self, text: str) -> str:
        """A statement as the driver wants it, with its own marker for each value."""
        return text.replace("%", "%%").replace(BIND, "%s") if self.paramstyle == "format" else text.replace(BIND, "?")

    def adapt(self, value: object) -> object:
        return value.astimezone(UTC).replace(tzinfo=None) if isinstance(value, datetime) and value.tzinfo else value

    def cursor(self) -> Any:
        return self.connection.cursor()

    def execute(self, text: str, *values: object) -> Any:
        cursor = self.cursor()
        cursor.execute(self.render(text), [self.adapt(value) for value in values])
        return cursor

    def rows(self, text: str, *values: object) -> list[tuple[Any, ...]]:
        return [tuple(row) for row in self.execute(text, *values).fetchall()]

    def number(self, query: str, *values: object) -> int:
        return int(self.rows(query, *values)[0][0])

    def count(self, rows: str, *values: object) -> int:
        """`rows` is what follows `FROM`."""
        return self.number(f"SELECT count(*) FROM {rows}", *values)

    def affected(self, text: str, *values: object) -> int:
        """Runs a statement, and returns how many rows the database says that it wrote."""
        return int(self.execute(text, *values).rowcount)

    def begin(self) -> None:
        self.execute("BEGIN")

    def savepoint(self, verb: str) -> None:
        self.execute(f"{verb} etl")

    def commit(self) -> None:
        self.execute("COMMIT")

    def isolate(
        self,
        items: range,
        work: Callable[[range], None],
        one_by_one: Callable[[range], Iterator[tuple[int, Refused]]] | None = None,
    ) -> Iterator[tuple[int, Refused]]:
        """Does the work, within the transaction, for all items but those that are refused, which it yields.

        It finds them by bisection. Once many are refused, `one_by_one` gets the remaining items.
        """

        def attempt(part: range) -> None:
            try:
                work(part)
            except (self.error, Refused) as error:
                refusal = self.refusal(error)
                self.savepoint("ROLLBACK TO SAVEPOINT")
                raise refusal from None
            self.savepoint("RELEASE SAVEPOINT")
            self.savepoint("SAVEPOINT")

        self.savepoint("SAVEPOINT")
        orphans: dict[int, Refused] = {}
        latest: deque[int] = deque(maxlen=_MANY_REFUSALS)
        for item, refusal in bisect_failures(items, attempt, Refused):
            if isinstance(refusal, _Orphan):
                orphans[item] = refusal
            else:
                yield item, refusal
            latest.append(item)
            are_many = len(latest) == _MANY_REFUSALS and item - latest[0] < _MANY_REFUSALS_SPAN
            if one_by_one and are_many and item + 1 < items.stop:
                yield from one_by_one(range(item + 1, items.stop))
                break
        # Bisection may have parted a row from a later one that it refers to.
        waiting = len(items)
        while 0 < len(orphans) < waiting:
            waiting = len(orphans)
            alone = [range(item, item + 1) for item in reversed(orphans)]
            orphans = dict(again for part in alone for again in bisect_failures(part, attempt, Refused))
        yield from orphans.items()
        self.savepoint("RELEASE SAVEPOINT")


def as_utc(moment: datetime) -> datetime:
    """A time without an offset is in UTC, as every session is."""
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
