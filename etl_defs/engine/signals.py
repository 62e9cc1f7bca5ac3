"""Keeps a cancellation out of work that must not be cut in half."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

CANCELLING = (signal.SIGINT, signal.SIGTERM)


@contextmanager
def signals_held() -> Iterator[None]:
    """A signal takes effect when the block has ended."""
    received: list[int] = []
    numbers = CANCELLING if threading.current_thread() is threading.main_thread() else ()
    handlers = {number: signal.signal(number, lambda got, _: received.append(got)) for number in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if received:
            signal.raise_signal(received[0])
