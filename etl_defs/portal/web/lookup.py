"""Finds what an address names. Another provider's delivery is as absent as one that does not exist."""

from django.http import Http404, HttpRequest
from django.shortcuts import get_object_or_404

from etl_defs.portal.models import Delivery, Revision


def delivery_for(request: HttpRequest, number: int) -> Delivery:
    seen = Delivery.objects.seen_by(request.user).select_related("provider", "revision__snapshot")
    return get_object_or_404(seen, pk=number)


def revision_for(request: HttpRequest, delivery: Delivery) -> Revision:
    """The one in the query string, or else the current one."""
    if "revision" not in request.GET:
        return delivery.revision
    return get_object_or_404(delivery.revisions, number=whole_number(request.GET["revision"]))


def whole_number(text: str) -> int:
    if not text.isdecimal() or len(text) > 12:
        raise Http404
    return int(text)
