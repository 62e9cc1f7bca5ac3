"""Who may do what to a delivery, and when."""

from contextlib import suppress
from typing import Any, Literal

from etl_defs.deliveries import DeliveryContract
from etl_defs.portal.errors import Forbidden, Refused
from etl_defs.portal.store.duties import barred_from_approving
from etl_defs.portal.store.models import (
    APPROVERS,
    CLOSED,
    EVERYONE,
    ORGANISATION,
    Delivery,
    Person,
    Provider,
    SignOff,
    Status,
)

Action = Literal[
    "comment",
    "note",
    "upload",
    "update",
    "confirm",
    "approve",
    "send_back",
    "export",
    "withdraw",
    "check_again",
    "correct",
    "request_waiver",
    "waive",
    "decline_waiver",
    "revoke_waiver",
]

_OPEN = frozenset(Status) - set(CLOSED)
_RULES: dict[Action, tuple[frozenset[Any], frozenset[Any]]] = {
    # action: (who may do it, in which statuses)
    "comment": (EVERYONE, frozenset(Status)),
    "note": (ORGANISATION, frozenset(Status)),
    "upload": (EVERYONE, _OPEN - {Status.EXPORTING}),
    "update": (ORGANISATION, _OPEN),
    "confirm": (EVERYONE, frozenset({Status.TO_CONFIRM, Status.SENT_BACK})),
    "approve": (APPROVERS, frozenset({Status.TO_APPROVE})),
    "send_back": (APPROVERS, frozenset({Status.TO_APPROVE, Status.TO_EXPORT})),
    "export": (ORGANISATION, frozenset({Status.TO_EXPORT})),
    "withdraw": (ORGANISATION, _OPEN),
    "check_again": (EVERYONE, _OPEN - {Status.WAITING}),
    "correct": (EVERYONE, frozenset({Status.EXPORTED})),
    "request_waiver": (EVERYONE, frozenset({Status.BLOCKED})),
    "waive": (APPROVERS, frozenset({Status.BLOCKED})),
    "decline_waiver": (APPROVERS, _OPEN),
    "revoke_waiver": (APPROVERS, _OPEN - {Status.WAITING, Status.CHECKING}),
}
_REASONS = {
    Status.BROKEN: "it is blocked by a system error",
    Status.BLOCKED: "it is blocked by errors",
    Status.SENT_BACK: "it was sent back, and has not been confirmed again",
    Status.TO_APPROVE: "it is confirmed, and awaits approval",
    Status.TO_EXPORT: "it is already approved",
    Status.TO_CONFIRM: "it has not been confirmed",
    Status.WAITING: "it is waiting for files",
    Status.CHECKING: "it is being checked",
    Status.EXPORTING: "it is being exported",
    Status.EXPORTED: "it is exported, and never changes. A correction is a new delivery",
    Status.SUPERSEDED: "a correction has superseded it",
    Status.WITHDRAWN: "it was withdrawn",
}


def require(
    person: Person, action: Action, delivery: Delivery, revision: int | None = None, version: int | None = None
) -> None:
    """Raises `Refused`, with the reason, unless the person can do this now. A sign-off names the `revision` seen."""
    roles, statuses = _RULES[action]
    may_undo = action == "withdraw" and not person.in_organisation and _is_providers_own_and_empty(delivery)
    person.require_role(EVERYONE if may_undo else roles)
    require_own(person, delivery.provider)
    if version not in (None, delivery.version):
        raise Refused("The delivery has changed since you opened the page, so nothing was done. Look at it again.")
    if revision not in (None, delivery.revision.number):
        raise Refused(
            f"The delivery has changed: you saw revision {revision}, and it is now at revision "
            f"{delivery.revision.number}. Nothing was done. Look at it again."
        )
    if delivery.status not in statuses:
        raise Refused(f"That cannot be done to this delivery: {_REASONS[delivery.status]}.")
    if action in ("confirm", "approve", "export") and delivery.unassigned:  # It may be a correction.
        raise Refused(f'First give "{delivery.unassigned[0]["name"]}" its role, or remove it.')
    if action in ("confirm", "approve", "export", "waive") and delivery.flagged:
        raise Refused("The previous period has changed since this delivery was checked. Check it again first.")
    if action in ("approve", "waive") and (deed := barred_from_approving(delivery).get(person.pk)):
        raise Refused(f"You {deed} this delivery, and its contract separates duties. Someone else must decide.")
    if action == "approve" and delivery.revision.signed("approved").filter(person=person).exists():
        raise Refused("You have already approved this delivery. The second approval must be someone else's.")


def possible_actions(person: Person, delivery: Delivery) -> set[Action]:
    """What the person can do to the delivery now."""
    possible = set()
    for action in _RULES:
        with suppress(Refused):
            require(person, action, delivery)
            possible.add(action)
    return possible


def _is_providers_own_and_empty(delivery: Delivery) -> bool:
    """The inbox, which is no person, creates deliveries for the provider."""
    if delivery.created_by and delivery.created_by.in_organisation:
        return False
    return not delivery.revision.files and not SignOff.objects.filter(revision__delivery=delivery).exists()


def may_create(person: Person, contract: DeliveryContract) -> bool:
    """Whether the contract's `createdBy` names the person's side."""
    return contract.created_by in ("both", "organisation" if person.in_organisation else "provider")


def require_own(person: Person, provider: Provider) -> None:
    if not person.in_organisation and person.provider != provider:
        raise Forbidden("You can only work on your own deliveries.")
