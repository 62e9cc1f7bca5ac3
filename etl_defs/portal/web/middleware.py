"""What holds for every request: its size, the headers of its answer, and how a refusal is told."""

from http import HTTPStatus

from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.defaultfilters import filesizeformat
from django.utils.deprecation import MiddlewareMixin

from etl_defs.files.limits import UPLOAD_BYTES
from etl_defs.portal.errors import Forbidden, Refused
from etl_defs.portal.web.error_pages import problem
from etl_defs.portal.web.submissions import previous_page

_FORM_BYTES = 1_000_000
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; font-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "private, no-store",
}


class RequestPolicy(MiddlewareMixin):
    def process_response(self, request: HttpRequest, response: HttpResponse) -> HttpResponse:
        if response.status_code == HTTPStatus.METHOD_NOT_ALLOWED and request.method == "GET":
            response = redirect("../")  # A button's address lies just below that of its page.
        for name, value in _HEADERS.items():
            response[name] = value
        return response

    def process_view(self, request: HttpRequest, *_: object) -> HttpResponse | None:
        limit = UPLOAD_BYTES if request.resolver_match.url_name == "upload" else _FORM_BYTES
        if int(request.META.get("CONTENT_LENGTH") or 0) > limit:
            return problem(request, 413, "That is too large", f"The most that can be sent is {filesizeformat(limit)}.")
        return None

    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        if isinstance(error, Forbidden):
            raise PermissionDenied from error
        if not isinstance(error, Refused):
            return None
        messages.error(request, error.message)
        return redirect(previous_page(request))
