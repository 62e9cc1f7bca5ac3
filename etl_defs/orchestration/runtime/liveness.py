"""How the steps of a run see each other through staging: who is still at work, and whether to stop."""

import signal
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from uuid import uuid4

from etl_defs.engine.staging.folder import Staging
from etl_defs.engine.timers import every
from etl_defs.errors import EtlError

_HEARTBEAT_SECONDS = 2
_DEAD_AFTER_SECONDS = 30
_POLL_SECONDS = 0.1


@contextmanager
def working_on(staging: Staging, node_id: str) -> Iterator[None]:
    """Also interrupts the block once another process has cancelled the run, since no signal reaches a cluster."""
    thread, interrupted = threading.current_thread(), threading.Event()

    def heartbeat() -> None:
        abort = staging.aborted()
        if not (abort and abort.is_cancellation):
            staging.write(_key(node_id), uuid4().hex)
        elif thread is threading.main_thread() and not interrupted.is_set():
            interrupted.set()
            signal.pthread_kill(thread.ident or 0, signal.SIGINT)

    # It is written before the node looks for an abort, so a step that aborts either stops the node or sees it.
    staging.write(_key(node_id), uuid4().hex)
    try:
        with every(_HEARTBEAT_SECONDS, heartbeat):
            yield
    finally:
        with suppress(EtlError, OSError):
            staging.write(_key(node_id), "")


def wait_for_nodes(staging: Staging, node_ids: Iterable[str]) -> None:
    """Returns once none of them is at work, so that the report counts a commit that was under way."""
    for id in node_ids:
        last, changed_at = None, time.monotonic()
        while (heartbeat := staging.read(_key(id))) and time.monotonic() - changed_at < _DEAD_AFTER_SECONDS:
            if heartbeat != last:
                last, changed_at = heartbeat, time.monotonic()
            time.sleep(_POLL_SECONDS)


def _key(node_id: str) -> str:
    return f"heartbeat of {node_id}"
