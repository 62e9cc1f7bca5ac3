"""The page on which owners and admins see the mail that did not go out."""

from django.contrib import messages
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST

from etl_defs.portal import mail
from etl_defs.portal.web.manage import for_managers

_PAGE = 50


@for_managers
def page(request: HttpRequest) -> HttpResponse:
    listed = Paginator(mail.undelivered(request.user), _PAGE).get_page(request.GET.get("page"))
    return render(request, "portal/mail.html", {"page": listed})


@for_managers
@require_POST
def send_again(request: HttpRequest, number: int) -> HttpResponse:
    mail.send_again(request.user, number)
    messages.success(request, "The mail will be sent again in a moment, unless it is no longer true.")
    return redirect("mail")


@for_managers
@require_POST
def dismiss(request: HttpRequest, number: int) -> HttpResponse:
    mail.dismiss(request.user, number)
    messages.success(request, "The mail is dismissed, and will not be sent.")
    return redirect("mail")
