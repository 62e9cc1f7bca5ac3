"""Timeouts, and retries of faults that may pass."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from queue import SimpleQueue
from typing import Any, Self, TypeVar

from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_exponential

from etl_defs.errors import ConfigError, EtlError

R = TypeVar("R")


def check_patience(timeout: float | None, retries: int) -> None:
    if (timeout is not None and timeout <= 0) or retries < 0:
        raise ConfigError("A timeout is a positive number of seconds, and retries are zero or more.")


def is_passing(error: BaseException) -> bool:
    """HTTP libraries raise errors of their own, with the socket's behind them."""
    lost = any(isinstance(link, ConnectionError | TimeoutError) for link in chain_of(error))
    return lost and isinstance(error, Exception) and not isinstance(error, EtlError)


def chain_of(error: BaseException | None) -> Iterator[BaseException]:
    """An error, and those that led to it."""
    seen = set()
    while error and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)


def with_retries(call: Callable[[], R], retries: int, passing: Callable[[BaseException], bool] = is_passing) -> R:
    """Waits 0.2 s before the first retry, and twice as long before each further one."""
    return Retrying(
        retry=retry_if_exception(passing),
        stop=stop_after_attempt(retries + 1),
        wait=wait_exponential(multiplier=0.2, max=30),
        reraise=True,
    )(call)


def with_timeout(call: Callable[[], R], seconds: float | None) -> R:
    with Watchdog(seconds) as watchdog:
        return watchdog.call(call)


class Overdue(TimeoutError):
    """A call was abandoned. Python cannot stop a thread, so it may still be at work, until the process ends."""


class Watchdog:
    """Makes calls in turn, and abandons one that is silent for `seconds`. With None, they are plain calls.

    They share a thread, so that one can use a connection that another has opened.
    """

    def __init__(self, seconds: float | None) -> None:
        self._seconds = seconds
        self._heard = 0.0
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
        self._heard = time.monotonic()
        self._calls.put((function, outcome))
        while not wait([outcome], self._heard + self._seconds - time.monotonic()).done:
            if time.monotonic() - self._heard >= self._seconds:
                raise Overdue
        return outcome.result()

    def hearing(self, items: Iterable[R]) -> Iterator[R]:
        """Each item that a call takes from here ends its silence."""
        for item in items:
            self._heard = time.monotonic()
            yield item

    def _serve(self) -> None:
        for function, outcome in iter(self._calls.get, None):
            try:
                outcome.set_result(function())
            except BaseException as error:
                outcome.set_exception(error)
