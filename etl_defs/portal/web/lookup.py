"""Finds what an address names. Another provider's delivery is as absent as one that does not exist."""

from django.http import Http404, HttpRequest
from django.shortcuts import get_object_or_404

from etl_defs.portal import workflow
from etl_defs.portal.store.models import Delivery, Revision


def delivery_for(request: HttpRequest, number: int) -> Delivery:
    if delivery := workflow.find(request.user, number):
        return delivery
    raise Http404


def revision_for(request: HttpRequest, delivery: Delivery) -> Revision:
    """The one in the query string, or else the current one."""
    if "revision" not in request.GET:
        return delivery.revision
    return get_object_or_404(delivery.revisions, number=whole_number(request.GET["revision"]))


def whole_number(text: str) -> int:
    if not text.isdecimal() or len(text) > 12:
        raise Http404
    return int(text)
