"""Receives uploaded files on disk, and leaves none of them there, however the request ends."""

import errno
import logging
import shutil
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from django.conf import settings
from django.contrib import messages
from django.core.files.uploadedfile import TemporaryUploadedFile
from django.core.files.uploadhandler import TemporaryFileUploadHandler
from django.http import HttpRequest, HttpResponse, UnreadablePostError
from django.shortcuts import redirect

from etl_defs.portal.web.error_pages import problem
from etl_defs.portal.workflow.files import shown_name

_CHUNK_BYTES = 1_048_576
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_ADVICE = "Nothing was uploaded, since the portal has no room left for it. Tell the organisation, and try again later."
_log = logging.getLogger(__name__)


class ToDisk(TemporaryFileUploadHandler):
    """Streams each file to disk, under a name that owes nothing to the sender's."""

    chunk_size = _CHUNK_BYTES

    def __init__(self, request: HttpRequest) -> None:
        super().__init__(request)
        self._files: list[TemporaryUploadedFile] = []

    def new_file(self, field_name: str, file_name: str, *args: Any, **kwargs: Any) -> None:
        super().new_file(field_name, "upload", *args, **kwargs)
        self.file.name = shown_name(file_name)
        self._files.append(self.file)

    def discard(self) -> None:
        """Django itself closes only the files of an upload that arrived whole."""
        for file in self._files:
            with suppress(OSError):  # It is deleted even if its last bytes cannot be written.
                file.close()


class ReceiveUploads:
    """Middleware that reads an upload before the CSRF check would, so that a full disk gets an answer."""

    def __init__(self, respond: Callable[[HttpRequest], HttpResponse]) -> None:
        self._respond = respond

    def __call__(self, request: HttpRequest) -> HttpResponse:
        try:
            return self._respond(request)
        finally:
            _discard(request)

    def process_view(self, request: HttpRequest, *_: object) -> HttpResponse | None:
        if not _is_upload(request):
            return None
        # Filling the disk first would also fail the database and the checks that are running.
        if int(request.META.get("CONTENT_LENGTH") or 0) > shutil.disk_usage(settings.PORTAL_HOME).free:
            return _no_room(request)
        try:
            request.FILES  # noqa: B018
        except UnreadablePostError:
            return problem(request, 400, "The upload broke off", "Nothing was uploaded. Go back and try again.")
        except OSError as error:
            if error.errno not in _NO_ROOM:
                raise
            return _no_room(request)
        return None

    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        """The folder of stored files can be on a disk of its own."""
        full = isinstance(error, OSError) and error.errno in _NO_ROOM
        return _no_room(request) if full and _is_upload(request) else None


def _is_upload(request: HttpRequest) -> bool:
    return request.method == "POST" and request.resolver_match.url_name == "upload"


def _discard(request: HttpRequest) -> None:
    for handler in request.upload_handlers:
        handler.discard()


def _no_room(request: HttpRequest) -> HttpResponse:
    _discard(request)
    _log.error("An upload was refused for lack of space in %s or %s.", settings.PORTAL_HOME, settings.PORTAL_FILES)
    while request.read(_CHUNK_BYTES):  # A browser reads no answer until it has sent everything.
        pass
    messages.error(request, _ADVICE)
    return redirect("delivery", request.resolver_match.kwargs["number"])
