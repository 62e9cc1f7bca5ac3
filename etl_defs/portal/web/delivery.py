"""A delivery's page, and the full list of one group of its violations."""

from typing import Any

from django.core.paginator import Paginator
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from etl_defs.deliveries import DeliveryContract
from etl_defs.files.limits import UPLOAD_BYTES
from etl_defs.portal import workflow
from etl_defs.portal.store import exports
from etl_defs.portal.store.duties import barred_from_approving
from etl_defs.portal.store.models import APPROVERS, CLOSED, SEALED, Delivery, Entry, Revision, Status, Timing
from etl_defs.portal.store.results import ParquetRows, waivable_violations
from etl_defs.portal.store.snapshots import contract_of, newer_parts
from etl_defs.portal.store.totals import compare_totals
from etl_defs.portal.web.grid import grid
from etl_defs.portal.web.lookup import delivery_for, revision_for, whole_number
from etl_defs.portal.web.stepper import steps
from etl_defs.portal.wording import error_words, group_title, is_first_period
from etl_defs.portal.workflow import trail
from etl_defs.portal.workflow.revisions import has_newer_basis
from etl_defs.portal.workflow.waivers import waivable_rules, waivers_of

_GROUPS_OPEN = 3
_PAGE = 100


def page(request: HttpRequest, number: int) -> HttpResponse:
    delivery = delivery_for(request, number)
    revision = revision_for(request, delivery)
    contract, result, current = contract_of(revision.snapshot), revision.result, revision == delivery.revision
    if current and delivery.status == Status.CHECKING:
        result = revision.result = None  # That of the check before a waiver.
    can = workflow.possible_actions(request.user, delivery) if current else set()
    sign_offs = list(revision.sign_offs.filter(void=False).select_related("person"))
    timing = Timing.objects.filter(revision=revision).first()
    entries = list(trail.visible_to(request.user, delivery))
    changes = [entry for entry in entries if entry.type == Entry.Type.STATUS_CHANGE]
    context = {
        "delivery": delivery,
        "revision": revision,
        "current": current,
        "running": current and delivery.status in (Status.CHECKING, Status.EXPORTING),
        "contract": contract,
        "newer": newer_parts(delivery) if current else [],
        "result": result,
        "can": can,
        "error": error_words(revision),
        "first_period": is_first_period(revision),
        "barred": current and barred_from_approving(delivery).get(request.user.pk),
        "may_correct": "correct" in can and workflow.may_create(request.user, contract),
        "newer_basis": "check_again" in can and has_newer_basis(delivery),
        "versions": list(exports.versions(delivery)),
        "beside": delivery.status not in CLOSED and list(exports.beside(delivery)),
        "correction": exports.versions(delivery).exclude(status__in=SEALED).filter(pk__gt=delivery.pk).first(),
        "totals": request.user.in_organisation and compare_totals(revision),
        "waivable": _waivable(delivery) if current and delivery.status == Status.BLOCKED else [],
        "waivers": waivers_of(revision),
        "has_warnings": result and any(group["severity"] == "warning" for group in result["groups"]),
        "steps": steps(delivery, revision, contract, sign_offs, timing),
        "timing": timing,
        "machine_time": timing and sum(stage["durationMs"] for stage in timing.stages.values()),
        "sign_offs": sign_offs,
        "sources": _sources(contract, revision),
        "groups": result and [(group_title(group), group) for group in result["groups"]],
        "groups_open": _GROUPS_OPEN,
        "grid": result and grid(result, [source.role for source in contract.sources], request.GET),
        "revisions": delivery.revisions.values("number", "created_at", "result__health"),
        "comments": [entry for entry in entries if entry.type != Entry.Type.STATUS_CHANGE],
        "trail": changes[::-1],
        "context": delivery.context.items(),
        "warning_rules": {rule.id for rule in contract.all_rules if rule.severity == "warning"},
        "upload_limit": UPLOAD_BYTES,
    }
    return render(request, "portal/delivery.html", context)


def violations(request: HttpRequest, number: int) -> HttpResponse:
    """`group` is a group's position, or `fixed`."""
    delivery = delivery_for(request, number)
    revision = revision_for(request, delivery)
    result, asked = revision.result, request.GET.get("group", "0")
    if not result or not result["folder"]:
        raise Http404
    if asked == "fixed" and result["changes"]:
        title = f"Fixed since revision {result['comparedWith']}"
        rows = ParquetRows(f"{result['folder']}/fixed.parquet", result["changes"]["fixed"])
    elif whole_number(asked) < len(result["groups"]):
        group = result["groups"][int(asked)]
        title, rows = (
            group_title(group),
            ParquetRows(f"{result['folder']}/listed.parquet", group["count"], group["offset"]),
        )
    else:
        raise Http404
    listed = Paginator(rows, _PAGE).get_page(request.GET.get("page"))
    context = {"delivery": delivery, "revision": revision, "result": result, "title": title, "page": listed}
    return render(request, "portal/violations.html", {**context, "fixed": asked == "fixed"})


def waiver(request: HttpRequest, number: int) -> HttpResponse:
    """Where an approver chooses which violations of the `rule` to waive."""
    delivery = delivery_for(request, number)
    request.user.require_role(APPROVERS)
    wanted = [each for each in _waivable(delivery) if each[0] == request.GET.get("rule")]
    if not wanted or "waive" not in workflow.possible_actions(request.user, delivery):
        return redirect("delivery", number)
    [(rule, count, asked)] = wanted
    found = waivable_violations(delivery.revision.result, rule)
    listed = Paginator(found, _PAGE).get_page(request.GET.get("page"))
    context = {"delivery": delivery, "revision": delivery.revision, "rule": rule, "count": count, "asked": asked}
    return render(request, "portal/waiver.html", {**context, "page": listed, "rows": listed.object_list.to_pylist()})


def _waivable(delivery: Delivery) -> list[tuple[str, int, dict[str, str] | None]]:
    """Each rule that could be waived, with its number of violations and the request for that, if any."""
    requests = {each["rule"]: each for each in delivery.waiver_requests}
    return [(rule, count, requests.get(rule)) for rule, count in waivable_rules(delivery.revision).items()]


def _sources(contract: DeliveryContract, revision: Revision) -> list[tuple[object, list[dict[str, Any]]]]:
    """Each role with its files, and each file with what the check made of it."""
    checked = {(file["role"], file["name"]): file for file in (revision.result or {}).get("files", [])}
    files = [
        {**checked.get((file["role"], file["name"]), {}), **file, "index": index}
        for index, file in enumerate(revision.files)
    ]
    return [(source, [file for file in files if file["role"] == source.role]) for source in contract.sources]
