"""The pages for requests that go wrong."""

from django.conf import settings
from django.core.exceptions import TooManyFilesSent
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from etl_defs.portal.web.submissions import previous_page


def problem(request: HttpRequest | None, status: int, headline: str, advice: str) -> HttpResponse:
    """Without a request, the page reads nothing from the store, which may be what has failed."""
    return render(request, "portal/problem.html", {"headline": headline, "advice": advice}, status=status)


def not_found(request: HttpRequest, exception: Exception) -> HttpResponse:
    return problem(request, 404, "There is nothing here", "The address may be mistyped, or meant for someone else.")


def forbidden(request: HttpRequest, exception: Exception) -> HttpResponse:
    return problem(request, 403, "Your role does not allow this", "An owner or admin can change your role.")


def stale_form(request: HttpRequest, reason: str = "") -> HttpResponse:
    words = {"headline": "This page has expired", "advice": "Nothing was changed. Go back to it, and try again."}
    return render(request, "portal/problem.html", {**words, "back": previous_page(request)}, status=403)


def bad_request(request: HttpRequest, exception: Exception) -> HttpResponse:
    if isinstance(exception, TooManyFilesSent):
        advice = f"Nothing was added. Upload at most {settings.DATA_UPLOAD_MAX_NUMBER_FILES} at a time."
        return problem(None, 400, "Those are too many files", advice)
    advice = "If you run this portal, check that ETL_PORTAL_URL is the address at which people open it."
    return problem(None, 400, "The request was not understood", advice)


def server_error(request: HttpRequest) -> HttpResponse:
    return problem(None, 500, "Something went wrong on our side", "Please try again in a moment.")
