"""Timeouts, and retries of faults that may pass."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import TypeVar

from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_exponential

from etl_defs.errors import EtlError

R = TypeVar("R")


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
    """Python cannot stop a thread, so a call that takes too long is abandoned, and ends with the process."""
    if seconds is None:
        return call()
    outcome: Future[R] = Future()

    def work() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return outcome.result(seconds)
