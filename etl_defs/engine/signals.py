"""Gets a cancellation into a query that is running, and keeps it out of work that must not be cut in half."""

import os
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

CANCELLING = (signal.SIGINT, signal.SIGTERM)

_holding = threading.Event()
# Or the signal that ends a pool's forked worker would pass for one to this process.
os.register_at_fork(after_in_child=lambda: signal.set_wakeup_fd(-1))


@contextmanager
def signals_held() -> Iterator[None]:
    """A signal takes effect when the block has ended."""
    if not _gets_signals():
        yield
        return
    received: list[int] = []
    handlers = {number: signal.signal(number, lambda got, _: received.append(got)) for number in CANCELLING}
    _holding.set()
    try:
        yield
    finally:
        _holding.clear()
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if received:
            signal.raise_signal(received[0])


@contextmanager
def on_cancellation(interrupt: Callable[[], object]) -> Iterator[None]:
    """Calls `interrupt` in another thread, since Python runs no handler while this one is deep in DuckDB."""
    if not _gets_signals():
        yield
        return
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    callers = signal.set_wakeup_fd(writer.fileno())

    def listen() -> None:
        with reader:
            while number := reader.recv(1):
                with suppress(OSError):  # The caller may have no event loop to wake.
                    os.write(callers, number)
                if number[0] in CANCELLING and not _holding.is_set():
                    interrupt()

    listener = threading.Thread(target=listen, daemon=True)
    try:
        listener.start()
        yield
    finally:
        signal.set_wakeup_fd(callers)
        with writer:
            writer.shutdown(socket.SHUT_WR)  # A forked child may hold a copy, so closing is not enough.
        listener.join()


def _gets_signals() -> bool:
    return threading.current_thread() is threading.main_thread()
