"""What can be downloaded from a delivery."""

from django.http import FileResponse, Http404, HttpRequest, HttpResponse, JsonResponse

from etl_defs import deliveries
from etl_defs.portal import workflow
from etl_defs.portal.store.models import ORGANISATION, Delivery, Timing
from etl_defs.portal.store.snapshots import contract_in_layout
from etl_defs.portal.store.storage import Storage, scratch
from etl_defs.portal.web.lookup import delivery_for, revision_for


def file(request: HttpRequest, number: int, index: int) -> HttpResponse:
    files = revision_for(request, delivery_for(request, number)).files
    if index >= len(files):
        raise Http404
    return attachment(Storage().open(f"content/{files[index]['sha256']}"), files[index]["name"])


def template(request: HttpRequest, number: int) -> HttpResponse:
    delivery = delivery_for(request, number)
    with scratch() as folder:
        deliveries.write_template(contract_in_layout(delivery.revision), folder / "template.xlsx")
        return attachment((folder / "template.xlsx").open("rb"), f"{delivery.contract}-template.xlsx")


def violations(request: HttpRequest, number: int) -> HttpResponse:
    delivery = delivery_for(request, number)
    return attachment(workflow.open_violations(revision_for(request, delivery)), _named(delivery, "-violations.xlsx"))


def report(request: HttpRequest, number: int) -> HttpResponse:
    revision = revision_for(request, delivery_for(request, number))
    request.user.require_role(ORGANISATION)
    if not revision.result:
        raise Http404
    timed = Timing.objects.filter(revision=revision).values_list("report", flat=True).first()
    reports = {"run": timed or revision.result["report"], "export": revision.export}
    return JsonResponse(reports, json_dumps_params={"indent": 2})


def package(request: HttpRequest, number: int) -> HttpResponse:
    delivery = delivery_for(request, number)
    return attachment(workflow.open_package(request.user, delivery.revision), _named(delivery, ".zip"))


def _named(delivery: Delivery, ending: str) -> str:
    return f"{delivery.provider.slug}-{delivery.contract}-{delivery.period}{ending}"


def attachment(stream: object, name: str) -> HttpResponse:
    response = FileResponse(stream, as_attachment=True, filename=name, content_type="application/octet-stream")
    response.block_size = 4_000_000  # Each block is one request to S3.
    return response
