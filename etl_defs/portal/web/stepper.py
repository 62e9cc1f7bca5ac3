"""The stepper: each stage of a revision with its result."""

from dataclasses import dataclass
from typing import Any

from etl_defs.deliveries import DeliveryContract
from etl_defs.deliveries.results.summary import counted
from etl_defs.portal.store.models import CLOSED, STAGES, Delivery, Revision, SignOff, Status, Timing


@dataclass(frozen=True)
class Step:
    name: str
    state: str
    """`done`, `warned`, `failed`, `running`, `next` or `pending`."""
    note: str
    timing: dict[str, float] | None


def steps(
    delivery: Delivery, revision: Revision, contract: DeliveryContract, sign_offs: list[SignOff], timing: Timing | None
) -> list[Step]:
    result, current = revision.result or {}, revision == delivery.revision
    reached = STAGES.index(delivery.stage if current else result.get("stage", "UPLOADED"))
    states = ["done" if index <= reached else "pending" for index in range(len(STAGES))]
    notes = _notes(revision, contract, sign_offs, reached)

    validated = STAGES.index("VALIDATED")
    if result.get("health") == "blocked":
        failed = min(max(reached + 1, STAGES.index("PARSED")), validated)
        states[failed], notes[STAGES[failed]] = "failed", counted(_count(result, "error"), "error")
    elif current and delivery.status not in CLOSED:
        states[reached + 1] = "running" if delivery.status in (Status.CHECKING, Status.EXPORTING) else "next"
    if result.get("health") == "warning":
        warnings, waived = _count(result, "warning"), _count(result, "waived")
        found = [counted(warnings, "warning") if warnings else "", f"{waived:,} waived" if waived else ""]
        states[validated], notes["VALIDATED"] = "warned", ", ".join(filter(None, found))

    timings = timing.stages if timing else {}
    return [
        Step(stage.title(), state, "" if state == "pending" else notes.get(stage, ""), timings.get(stage))
        for stage, state in zip(STAGES, states, strict=True)
    ]


def _notes(revision: Revision, contract: DeliveryContract, sign_offs: list[SignOff], reached: int) -> dict[str, str]:
    approvals = sum(sign_off.action == "approved" for sign_off in sign_offs)
    files = {(file["name"], file["sha256"]) for file in revision.files}
    notes = {
        "UPLOADED": counted(len(files), "file") if reached else "Waiting",
        "APPROVED": f"{approvals} of {2 if contract.approval == 'dual' else 1}",
    }
    if result := revision.result:
        notes["PARSED"] = counted(sum(file["rows"] or 0 for file in result["files"]), "row")
        if result["transformers"]:
            notes["TRANSFORMED"] = counted(sum(each["rows"] or 0 for each in result["transformers"]), "row")
        notes["VALIDATED"] = "No errors"
    return notes


def _count(result: dict[str, Any], severity: str) -> int:
    return sum(group["count"] for group in result["groups"] if group["severity"] == severity)
