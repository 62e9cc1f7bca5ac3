"""Waivers: asking for one, granting, declining and revoking it.

A waiver changes no file, so it makes no revision. The current one is checked again with it.
"""

from collections.abc import Collection

from etl_defs.deliveries.results.summary import counted
from etl_defs.errors import nearest
from etl_defs.portal import mail
from etl_defs.portal.errors import Refused
from etl_defs.portal.store.models import Delivery, Person, Revision, Waiver
from etl_defs.portal.store.results import waivable_violations
from etl_defs.portal.store.snapshots import contract_of
from etl_defs.portal.workflow import trail
from etl_defs.portal.workflow.revisions import changing, queue_check, void_sign_offs


def waivable_rules(revision: Revision) -> dict[str, int]:
    """The rules that can be waived and still block a checked revision, each with its number of violations."""
    waivable = {rule.id for rule in contract_of(revision.snapshot).all_rules if rule.waivable}
    counts: dict[str, int] = {}
    for group in revision.result["groups"] if revision.result else []:
        if group["rule"] in waivable and (group["class"], group["severity"]) == ("content", "error"):
            counts[group["rule"]] = counts.get(group["rule"], 0) + group["count"]
    return counts


def waivers_of(revision: Revision) -> list[tuple[Waiver, int]]:
    """Those that held in a revision's check, each with the number of violations that it covered."""
    counts = {each["number"]: each["violations"] for each in (revision.result or {}).get("waivers", [])}
    waivers = Waiver.objects.filter(pk__in=counts).select_related("person")
    return [(waiver, counts[waiver.pk]) for waiver in waivers]


def request_waiver(
    person: Person, delivery: Delivery, revision: int, rule: str, reason: str, *, version: int | None = None
) -> None:
    """Asks the approvers to accept a rule's violations.

    Args:
        person: Someone of the provider or the organisation.
        delivery: A blocked delivery.
        revision: The number of the revision that the person looked at.
        rule: The id of a rule with `waivable: true`.
        reason: Why the figures are right as they are.
        version: The version of the delivery that the person saw.

    Example:
        request_waiver(bookkeeper, delivery, 1, "opening-balance", "The bank restated the balance.")
    """
    with changing(person, "request_waiver", delivery, version, revision):
        _require_waivable(delivery, rule)
        reason = trail.clean_text(reason, "Say why the figures are right as they are.")
        _close_request(delivery, rule)
        delivery.waiver_requests.append({"rule": rule, "reason": reason, "author": person.name, "email": person.email})
        trail.record(delivery, person, f"Asked for a waiver of {rule}: {reason}")
        mail.waiver_requested(delivery, person)


def waive(
    person: Person,
    delivery: Delivery,
    revision: int,
    rule: str,
    reason: str,
    fingerprints: Collection[str] | None = None,
    *,
    version: int | None = None,
) -> None:
    """Accepts violations of a rule, so that they no longer block, and has the revision checked again.

    Args:
        person: An approver, admin or owner.
        delivery: A blocked delivery.
        revision: The number of the revision that the person looked at.
        rule: The id of a rule with `waivable: true`.
        reason: Why. The provider sees it, and the package holds it.
        fingerprints: Which of the rule's violations. None means all that the revision has.
        version: The version of the delivery that the person saw.

    Example:
        waive(approver, delivery, 1, "opening-balance", "We have the bank's letter.")
    """
    with changing(person, "waive", delivery, version, revision):
        _require_waivable(delivery, rule)
        reason = trail.clean_text(reason, "Give a reason for the waiver.")
        blocking = set(waivable_violations(delivery.revision.result, rule)["fingerprint"].to_pylist())
        chosen = blocking if fingerprints is None else set(fingerprints)
        if not chosen:
            raise Refused("Choose the violations to waive.")
        if unknown := sorted(chosen - blocking):
            raise Refused(f'Revision {revision} has no violation "{unknown[0]}" of {rule} that is not waived.')
        waiver = delivery.waivers.create(rule=rule, fingerprints=sorted(chosen), reason=reason, person=person)
        _close_request(delivery, rule)
        queue_check(delivery)
        what = f"{len(chosen):,} of {counted(len(blocking), 'violation')} of {rule}"
        trail.record(delivery, person, f"Granted waiver {waiver.pk}, for {what}: {reason}")
        mail.waiver_decided(delivery, person, f"waived {what}", reason)


def decline_waiver(person: Person, delivery: Delivery, rule: str, reason: str, *, version: int | None = None) -> None:
    """Answers a request for a waiver with no.

    Args:
        person: An approver, admin or owner.
        delivery: A delivery with such a request.
        rule: The id of the rule.
        reason: What the provider should do instead.
        version: The version of the delivery that the person saw.

    Example:
        decline_waiver(approver, delivery, "opening-balance", "Book the difference in this month.")
    """
    with changing(person, "decline_waiver", delivery, version):
        if not _close_request(delivery, rule):
            raise Refused(f'Nobody is waiting for a waiver of "{rule}".')
        reason = trail.clean_text(reason, "Give a reason, so that the provider knows what to do.")
        trail.record(delivery, person, f"Declined to waive {rule}: {reason}")
        mail.waiver_decided(delivery, person, f"declined to waive {rule}", reason)


def revoke_waiver(person: Person, delivery: Delivery, number: int, reason: str, *, version: int | None = None) -> None:
    """Ends a waiver. That voids the sign-offs, and has the revision checked again.

    Args:
        person: An approver, admin or owner.
        delivery: An open delivery.
        number: The waiver's number.
        reason: Why. The provider sees it.
        version: The version of the delivery that the person saw.

    Example:
        revoke_waiver(approver, delivery, 1, "The letter was for another account.")
    """
    with changing(person, "revoke_waiver", delivery, version):
        reason = trail.clean_text(reason, "Give a reason for revoking the waiver.")
        if not delivery.waivers.filter(pk=number, revoked=False).update(revoked=True):
            raise Refused(f"The delivery has no waiver {number} in force.")
        mail.sign_offs_void(delivery, person, "revoked a waiver")
        voided = " The sign-offs are void." if void_sign_offs(delivery) else ""
        queue_check(delivery)
        trail.record(delivery, person, f"Revoked waiver {number}.{voided} {reason}")
        mail.waiver_decided(delivery, person, "revoked a waiver", reason)


def _require_waivable(delivery: Delivery, rule: str) -> None:
    if rule in waivable_rules(delivery.revision):
        return
    rules = {each.id: each for each in contract_of(delivery.revision.snapshot).all_rules}
    if rule in rules and rules[rule].waivable:
        raise Refused(f'The rule "{rule}" has no violation to waive.')
    hint = "" if rule in rules else f" {nearest(rule, rules)}"
    raise Refused(f'"{rule}" cannot be waived. Only a rule with `waivable: true` in the contract can.{hint}')


def _close_request(delivery: Delivery, rule: str) -> bool:
    """Says whether there was one."""
    before = delivery.waiver_requests
    delivery.waiver_requests = [request for request in before if request["rule"] != rule]
    return delivery.waiver_requests != before
