"""The web server, and beside it the background tasks: starting workers, sending mail and noticing what is overdue."""

import logging
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from cheroot import wsgi
from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.db import close_old_connections

from etl_defs.errors import ConfigError
from etl_defs.portal import mail
from etl_defs.portal.jobs.queue import Workers
from etl_defs.portal.settings import ADDRESS
from etl_defs.portal.store.models import Job
from etl_defs.portal.store.snapshots import current_contracts
from etl_defs.portal.store.storage import Storage, scratch

_LAST_MAIL_SECONDS = 30  # How long a stop waits for the mail server's answer.
_log = logging.getLogger(__name__)


class _Gateway(wsgi.Gateway_10):
    def start_response(self, status: str, headers: Any, exc_info: Any = None) -> Any:
        # To keep a connection open, cheroot would read the whole of a refused upload into memory.
        if getattr(self.req.rfile, "remaining", 0) > 10_000_000:
            self.req.close_connection = True
        return super().start_response(status, headers, exc_info)


def serve(host: str, port: int, on_ready: Callable[[], None]) -> None:
    """Runs until SIGINT or SIGTERM. Work that is under way then is taken up at the next start."""
    Storage().check_writable()
    server = wsgi.Server((host, port), get_wsgi_application(), numthreads=32, request_queue_size=128, timeout=60)
    server.gateway, server.max_request_header_size, server.software = _Gateway, 65_536, "etl"
    try:
        server.prepare()
    except OSError as error:
        raise ConfigError(f"Cannot listen on {host}:{port}. Choose another with --port. ({error})") from None
    (settings.PORTAL_HOME / ADDRESS).write_text(settings.PORTAL_URL)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    stopping = threading.Event()
    with scratch() as uploads, Workers(Job.objects.all()) as workers, suppress(KeyboardInterrupt):
        settings.FILE_UPLOAD_TEMP_DIR = uploads
        threading.Thread(target=server.serve, daemon=True).start()
        send_mail = partial(mail.send_queued, stopping)
        sender = threading.Thread(target=_repeat, args=[send_mail, 2, stopping], daemon=True)
        sender.start()
        threading.Thread(target=_repeat, args=[mail.remind_of_overdue, 600, stopping], daemon=True).start()
        try:
            current_contracts()  # So that the first visitor does not wait for them to load.
            on_ready()
            _repeat(workers.supervise, 0.25, stopping)
        finally:
            stopping.set()
            server.stop()
            sender.join(_LAST_MAIL_SECONDS)


def _repeat(task: Callable[[], None], seconds: float, stopping: threading.Event) -> None:
    while not stopping.is_set():
        try:
            task()
        except Exception:
            _log.exception("A background task failed, and will be tried again.")
            close_old_connections()
            stopping.wait(5)
        stopping.wait(seconds)
