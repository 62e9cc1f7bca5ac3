"""Forms that are posted twice, from an outdated page, or after the session has ended."""

import json
import time
from collections.abc import Callable, Mapping
from datetime import timedelta
from functools import wraps
from urllib.parse import urlsplit

from django.contrib import messages
from django.contrib.auth import middleware
from django.contrib.auth.views import redirect_to_login
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import redirect
from django.urls import reverse
from django.utils import timezone
from django.utils.crypto import salted_hmac
from django.utils.http import url_has_allowed_host_and_scheme

from etl_defs.portal.errors import Refused
from etl_defs.portal.store.models import Submission

View = Callable[..., HttpResponse]

_REMEMBERED = timedelta(minutes=1)


def digest(values: object) -> str:
    text = json.dumps(values, sort_keys=True, default=str)
    return salted_hmac("portal.submissions", text, algorithm="sha256").hexdigest()


def require_unchanged(request: HttpRequest, values: Mapping[str, object]) -> None:
    """Refuses a form unless its field `shown` is the digest of the values as they are now."""
    if request.POST.get("shown") != digest(values):
        raise Refused("This has changed since you opened the page, so nothing was done. Look at it again.")


def once(view: View) -> View:
    """Answers a repeated form as it did the first time. Each page has its own CSRF token, which tells forms apart."""

    @wraps(view)
    def deduplicated(request: HttpRequest, **named: object) -> HttpResponse:
        if "csrfmiddlewaretoken" not in request.POST:
            return view(request, **named)
        files = [(file.name, file.size) for file in request.FILES.getlist("files")]
        posted = digest([request.user.pk, request.path, dict(request.POST.lists()), files])
        submission = _claim(posted)
        if submission.location:
            return HttpResponseRedirect(submission.location)
        location = None
        try:
            response = view(request, **named)
            location = response.get("Location")
            return response
        finally:
            row = Submission.objects.filter(pk=submission.pk)
            if location:
                row.update(location=location)
            else:
                row.delete()  # Nothing was done, so it may be tried again.

    return deduplicated


def _claim(posted: str) -> Submission:
    """A new submission, or an earlier one once that has been handled."""
    while True:
        Submission.objects.filter(at__lt=timezone.now() - _REMEMBERED).delete()
        submission, is_first = Submission.objects.get_or_create(digest=posted)
        if is_first or submission.location:
            return submission
        time.sleep(0.1)


def previous_page(request: HttpRequest) -> str:
    """The path of the page whose button or link was pressed."""
    referer = request.headers.get("Referer", "")
    if url_has_allowed_host_and_scheme(referer, request.get_host()):
        return urlsplit(referer)._replace(scheme="", netloc="").geturl()
    return request.path if request.method == "POST" else reverse("deliveries")


class LoginRequired(middleware.LoginRequiredMiddleware):
    """After signing in, whoever had posted a form comes back to its page through `resume`."""

    def handle_no_permission(self, request: HttpRequest, view_func: View) -> HttpResponse:
        route = request.resolver_match.url_name
        if route == "sign-out":
            return redirect("sign-in")
        if request.method != "POST":
            return super().handle_no_permission(request, view_func)
        query = {"page": previous_page(request), "action": route}
        return redirect_to_login(reverse("resume", query=query))


def resume(request: HttpRequest) -> HttpResponse:
    if request.GET.get("action") == "upload":
        messages.error(request, "You had been signed out, so your upload was not saved. Upload the files again.")
    else:
        messages.error(request, "You had been signed out, so nothing was done. Please try again.")
    page = request.GET.get("page", "")
    is_ours = page.startswith("/") and url_has_allowed_host_and_scheme(page, None)
    return HttpResponseRedirect(page) if is_ours else redirect("deliveries")
