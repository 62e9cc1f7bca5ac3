"""Timeouts, and retries after transient faults."""

import errno
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import Future, wait
from queue import SimpleQueue
from typing import Any, Self, TypeVar
from urllib.error import URLError

from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_exponential

from etl_defs.errors import ConfigError, EtlError

R = TypeVar("R")

# Errors go by their package and class, so that no HTTP library has to be installed. Subclasses count too.
_UNSENT_ERRORS = {
    "builtins.ConnectionRefusedError",
    "socket.gaierror",
    "requests.ConnectTimeout",
    "urllib3.ConnectTimeoutError",
    "httpx.ConnectError",
    "httpx.ConnectTimeout",
    "httpx.PoolTimeout",
    "aiohttp.ClientConnectorError",
    "aiohttp.ConnectionTimeoutError",
    "botocore.ConnectionError",
}
_TRANSIENT_ERRORS = _UNSENT_ERRORS | {
    "builtins.ConnectionError",
    "builtins.TimeoutError",
    *("ENETDOWN", "ENETUNREACH", "EHOSTDOWN", "EHOSTUNREACH"),  # These are plain OSErrors, and go by their code.
    "http.IncompleteRead",
    "ssl.SSLEOFError",
    "requests.ConnectionError",
    "requests.Timeout",
    "requests.ChunkedEncodingError",
    "urllib3.TimeoutError",
    "urllib3.ProtocolError",
    "httpx.TimeoutException",
    "httpx.NetworkError",
    "httpx.RemoteProtocolError",
    "httpx.ProxyError",
    "aiohttp.ClientConnectionError",
    "aiohttp.ClientPayloadError",
    "botocore.HTTPClientError",
}
_UNSERVED_STATUSES = {408, 429, 503}
_TRANSIENT_STATUSES = _UNSERVED_STATUSES | {500, 502, 504}


def check_retry_options(timeout: float | None, retries: int) -> None:
    if (timeout is not None and timeout <= 0) or retries < 0:
        raise ConfigError("A timeout is a positive number of seconds, and retries are zero or more.")


def is_transient(error: BaseException) -> bool:
    """Whether another try may succeed: after a lost connection, a timeout, or a busy or failing HTTP server."""
    return _is_caused_by(error, _TRANSIENT_ERRORS, _TRANSIENT_STATUSES)


def had_no_effect(error: BaseException) -> bool:
    """Whether a request is known not to have been acted on. One whose answer was lost may have been."""
    if type(error) is ConnectionError and len(list(error_chain(error))) == 1:
        return True  # The author's own word: a socket raises only its subclasses.
    return _is_caused_by(error, _UNSENT_ERRORS, _UNSERVED_STATUSES)


def _is_caused_by(error: BaseException, classes: Collection[str], statuses: Collection[int]) -> bool:
    if not isinstance(error, Exception) or isinstance(error, EtlError):
        return False
    # urllib keeps what went wrong as the `reason` of a URLError.
    reasons = [cause.reason for cause in error_chain(error) if isinstance(cause, URLError)]
    for cause in (*error_chain(error), *(reason for reason in reasons if isinstance(reason, Exception))):
        names = (f"{kind.__module__.partition('.')[0]}.{kind.__name__}" for kind in type(cause).__mro__)
        if isinstance(cause, OSError) and errno.errorcode.get(cause.errno or 0) in classes:
            return True
        if http_status(cause) in statuses or any(name in classes for name in names):
            return True
    return False


def http_status(error: BaseException) -> int | None:
    """requests and httpx keep it on the response, and urllib and aiohttp on the error."""
    status = getattr(getattr(error, "response", None), "status_code", None) or getattr(error, "status", None)
    return status if isinstance(status, int) else None


def error_chain(error: BaseException | None) -> Iterator[BaseException]:
    """An error, and those that led to it."""
    seen = set()
    while error and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)


def with_retries(
    call: Callable[[], R], retries: int, should_retry: Callable[[BaseException], bool] = is_transient
) -> R:
    """Waits 0.2 s before the first retry, and twice as long before each further one."""
    return Retrying(
        retry=retry_if_exception(should_retry),
        stop=stop_after_attempt(retries + 1),
        wait=wait_exponential(multiplier=0.2, max=30),
        reraise=True,
    )(call)


def with_timeout(call: Callable[[], R], seconds: float | None) -> R:
    with Watchdog(seconds) as watchdog:
        return watchdog.call(call)


class CallTimeout(TimeoutError):
    """A call was abandoned. Python cannot stop a thread, so it may still be at work, until the process ends."""


class Watchdog:
    """Makes calls in turn, and abandons one that is silent for `seconds`. With None, they are plain calls.

    They share a thread, so that one can use a connection that another has opened.
    """

    def __init__(self, seconds: float | None) -> None:
        self._seconds = seconds
        self._last_heartbeat = 0.0
        self._calls: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()

    def __enter__(self) -> Self:
        if self._seconds is not None:
            threading.Thread(target=self._serve, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._calls.put(None)

    def call(self, function: Callable[[], R]) -> R:
        if self._seconds is None:
            return function()
        outcome: Future[R] = Future()
        self._last_heartbeat = time.monotonic()
        self._calls.put((function, outcome))
        while not wait([outcome], self._last_heartbeat + self._seconds - time.monotonic()).done:
            if time.monotonic() - self._last_heartbeat >= self._seconds:
                raise CallTimeout
        return outcome.result()

    def with_heartbeat(self, items: Iterable[R]) -> Iterator[R]:
        """Each item that a call takes from here restarts its timeout."""
        for item in items:
            self._last_heartbeat = time.monotonic()
            yield item

    def _serve(self) -> None:
        for function, outcome in iter(self._calls.get, None):
            try:
                outcome.set_result(function())
            except BaseException as error:
                outcome.set_exception(error)
