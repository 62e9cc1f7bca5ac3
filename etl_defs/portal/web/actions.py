"""The buttons of a delivery. Each calls the workflow and returns to the delivery's page."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils import timezone
from django.views.decorators.http import require_POST

from etl_defs.deliveries import DeliveredFile, Period, context_names
from etl_defs.portal import workflow
from etl_defs.portal.errors import AlreadyExists, Refused
from etl_defs.portal.store.models import Assignment, Delivery
from etl_defs.portal.store.snapshots import current_contracts
from etl_defs.portal.web import forms
from etl_defs.portal.web.lookup import delivery_for, whole_number
from etl_defs.portal.web.submissions import once
from etl_defs.portal.wording import humanize, period_name


@once
def create(request: HttpRequest) -> HttpResponse:
    person, current = request.user, current_contracts()
    assignments = {
        assignment.pk: assignment
        for assignment in Assignment.objects.visible_to(person).select_related("provider")
        if assignment.contract in current.contracts and workflow.may_create(person, current.named(assignment.contract))
    }

    asked = {name: context_names(contract) for name, contract in current.contracts.items()}
    wanted = {
        key: [name for name in asked[each.contract] if name not in each.context] for key, each in assignments.items()
    }

    def start(assignment: int, period: Period, **given: str) -> int:
        chosen, context = assignments[assignment], {name: given[f"${name}"] for name in wanted[assignment]}
        if lacking := [name for name, value in context.items() if not value]:
            raise Refused(f'This contract needs a value for "{humanize(lacking[0])}".')
        try:
            # The list's Start button showed the period as missing, so it never starts a correction.
            correction = "missing" not in request.POST
            return workflow.create(person, chosen.provider, chosen.contract, period, context, correction=correction).pk
        except AlreadyExists as existing:
            messages.info(request, f"There already is a delivery for {period_name(period)}. This is it.")
            return existing.number

    months = [Period.around(timezone.localdate(), "month")]
    for _ in range(5):
        months.append(months[-1].previous)
    labels = {key: f"{each.provider}: {current.title(each.contract)}" for key, each in assignments.items()}
    form = forms.NewDelivery.from_request(request, labels=labels, wanted=wanted, initial={"period": months[1].label})
    if form.submit(start):
        return redirect("delivery", form.outcome)
    periods = [(month.label, period_name(month)) for month in months]
    return render(request, "portal/create.html", {"form": form, "periods": periods, "possible": bool(assignments)})


def _button(action: Callable[[HttpRequest, Delivery], str | None]) -> Callable[[HttpRequest, int], HttpResponse]:
    """Makes a view of a function, which may return the part of the page to come back to."""

    @once
    @require_POST
    @wraps(action)
    def view(request: HttpRequest, number: int) -> HttpResponse:
        part = action(request, delivery_for(request, number))
        return redirect(reverse("delivery", args=[number], fragment=part))

    return view


@_button
def upload(request: HttpRequest, delivery: Delivery) -> None:
    role = request.POST.get("role") or None
    files = [
        DeliveredFile(role, Path(each.temporary_file_path()), each.name) for each in request.FILES.getlist("files")
    ]
    messages.warning(request, workflow.upload(request.user, delivery, files, version=_version(request), move=True))


@_button
def assign_file(request: HttpRequest, delivery: Delivery) -> None:
    name, roles = request.POST.get("name", ""), request.POST.getlist("role")
    messages.warning(request, workflow.assign_file(request.user, delivery, name, roles, version=_version(request)))


@_button
def remove_file(request: HttpRequest, delivery: Delivery) -> None:
    workflow.remove_file(
        request.user,
        delivery,
        request.POST.get("name", ""),
        request.POST.get("role") or None,
        version=_version(request),
    )


@_button
def update(request: HttpRequest, delivery: Delivery) -> None:
    workflow.update_contract(request.user, delivery, version=_version(request))


@_button
def confirm(request: HttpRequest, delivery: Delivery) -> None:
    workflow.confirm(request.user, delivery, delivery.revision.number, version=_version(request))


@_button
def approve(request: HttpRequest, delivery: Delivery) -> None:
    workflow.approve(request.user, delivery, delivery.revision.number, version=_version(request))


@_button
def send_back(request: HttpRequest, delivery: Delivery) -> None:
    workflow.send_back(
        request.user, delivery, delivery.revision.number, request.POST.get("reason", ""), version=_version(request)
    )


@_button
def export(request: HttpRequest, delivery: Delivery) -> None:
    workflow.export(request.user, delivery, delivery.revision.number, version=_version(request))


@_button
def withdraw(request: HttpRequest, delivery: Delivery) -> None:
    workflow.withdraw(request.user, delivery, request.POST.get("reason", ""), version=_version(request))


@_button
def check_again(request: HttpRequest, delivery: Delivery) -> None:
    workflow.check_again(request.user, delivery, version=_version(request))


@once
@require_POST
def correct(request: HttpRequest, number: int) -> HttpResponse:
    try:
        correction = workflow.correct(request.user, delivery_for(request, number), version=_version(request))
    except AlreadyExists as existing:
        messages.info(request, "A correction has been started already. This is it.")
        return redirect("delivery", existing.number)
    return redirect("delivery", correction.pk)


@_button
def request_waiver(request: HttpRequest, delivery: Delivery) -> None:
    rule, reason = request.POST.get("subject", ""), request.POST.get("reason", "")
    workflow.request_waiver(request.user, delivery, delivery.revision.number, rule, reason, version=_version(request))


@_button
def waive(request: HttpRequest, delivery: Delivery) -> None:
    rule, reason = request.POST.get("subject", ""), request.POST.get("reason", "")
    chosen = None if "all" in request.POST else request.POST.getlist("violation")
    workflow.waive(request.user, delivery, delivery.revision.number, rule, reason, chosen, version=_version(request))


@_button
def decline_waiver(request: HttpRequest, delivery: Delivery) -> None:
    rule, reason = request.POST.get("subject", ""), request.POST.get("reason", "")
    workflow.decline_waiver(request.user, delivery, rule, reason, version=_version(request))


@_button
def revoke_waiver(request: HttpRequest, delivery: Delivery) -> None:
    waiver, reason = whole_number(request.POST.get("subject", "")), request.POST.get("reason", "")
    workflow.revoke_waiver(request.user, delivery, waiver, reason, version=_version(request))


@_button
def comment(request: HttpRequest, delivery: Delivery) -> str:
    workflow.comment(request.user, delivery, request.POST.get("text", ""), internal="internal" in request.POST)
    return "comments"


def _version(request: HttpRequest) -> int:
    """The version that was on the page when its button was pressed. A form that names none is outdated."""
    return whole_number(request.POST["version"]) if "version" in request.POST else -1
