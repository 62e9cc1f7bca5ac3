"""Creates a delivery, if its period is one that can be delivered."""

from collections.abc import Mapping
from datetime import date, timedelta

from django.db import transaction
from django.utils import timezone

from etl_defs.deliveries import DeliveryContract, Period, context_names
from etl_defs.portal.errors import AlreadyExists, Forbidden, Refused
from etl_defs.portal.store import exports
from etl_defs.portal.store.due import deadline
from etl_defs.portal.store.models import (
    CLOSED,
    EVERYONE,
    Assignment,
    Delivery,
    Person,
    Provider,
    Revision,
    Snapshot,
    Status,
)
from etl_defs.portal.store.snapshots import contract_of, take_snapshot
from etl_defs.portal.workflow import trail
from etl_defs.portal.workflow.permissions import may_create, require_own
from etl_defs.portal.workflow.revisions import assigned_layout

_YEAR = timedelta(days=366)
_YEARS_OF_HISTORY = 10
"""How far before a provider's first period the organisation can enter deliveries."""


def create(
    person: Person,
    provider: Provider,
    contract: str,
    period: Period,
    context: Mapping[str, str],
    *,
    correction: bool = True,
) -> Delivery:
    """Creates an empty delivery, bound to the contract and its catalogues as they are now.

    Args:
        person: Who creates it. The contract's `createdBy` must allow that.
        provider: Whose delivery it is.
        contract: The name of a contract that is assigned to the provider.
        period: The days that it covers.
        context: Values for the contract's SQL, beside those of the assignment.
        correction: Whether the period may already have an exported delivery.

    Raises:
        AlreadyExists: The period has an open delivery.
        Refused: The period is implausible, or its days would be delivered twice.

    Example:
        delivery = create(person, provider, "monthly-ledger", Period.parse("2026-03"), {})
    """
    assignment, snapshot = _terms(person, provider, contract)
    if not person.in_organisation and (fixed := sorted(context.keys() & assignment.context.keys())):
        raise Refused(f'The context value "{fixed[0]}" is set by the organisation.')
    _refuse_implausible(person, contract_of(snapshot), period, assignment.since)
    with transaction.atomic():
        values = {**assignment.context, **context}
        delivery = _insert(person, assignment, snapshot, period, values, correction=correction)
        used = context_names(contract_of(snapshot))
        _refuse_double_count(delivery, [name for name in context if person.in_organisation or name in used])
    return delivery


def create_correction(person: Person, export: Delivery) -> Delivery:
    """Creates an empty delivery with an export's very period and context, whatever its assignment says by now."""
    assignment, snapshot = _terms(person, export.provider, export.contract)
    return _insert(person, assignment, snapshot, export.period, export.context, correction=True)


def _terms(person: Person, provider: Provider, contract: str) -> tuple[Assignment, Snapshot]:
    person.require_role(EVERYONE)
    require_own(person, provider)
    assignment = Assignment.objects.filter(provider=provider, contract=contract).first()
    if assignment is None:
        raise Refused(f'{provider} does not deliver under the contract "{contract}".')
    snapshot = take_snapshot(contract)
    if not may_create(person, contract_of(snapshot)):
        raise Forbidden(f"Under this contract only the {contract_of(snapshot).created_by} creates deliveries.")
    return assignment, snapshot


def _insert(
    person: Person,
    assignment: Assignment,
    snapshot: Snapshot,
    period: Period,
    context: Mapping[str, str],
    *,
    correction: bool,
) -> Delivery:
    provider, contract = assignment.provider, assignment.contract
    bound = {
        "provider": provider,
        "contract": contract,
        "period_start": period.start,
        "period_end": period.end,
        "context": dict(sorted(context.items())),
    }
    with transaction.atomic():
        Provider.objects.select_for_update(no_key=True).get(pk=provider.pk)
        if existing := Delivery.objects.filter(**bound).exclude(status__in=CLOSED).first():
            raise AlreadyExists(
                f"{provider} already has an open delivery for {period}: number {existing.pk}.", existing.pk
            )
        corrected = Delivery.objects.filter(**bound, status=Status.EXPORTED).last()
        if corrected and not correction:
            raise AlreadyExists(f"{provider} has already delivered for {period}: number {corrected.pk}.", corrected.pk)
        if contract_of(snapshot).due or not person.in_organisation:
            _refuse_overlap(provider, contract, period, bound["context"])
        due_on = None if corrected else deadline(contract_of(snapshot), period)
        delivery = Delivery.objects.create(**bound, due_on=due_on, created_by=person if person.pk else None)
        layout = assigned_layout(delivery, contract_of(snapshot))
        delivery.revision = Revision.objects.create(delivery=delivery, number=1, snapshot=snapshot, layout=layout)
        purpose = f", as a correction of delivery {corrected.pk}" if corrected else ""
        trail.record(delivery, person, f"Created the delivery for {period}{purpose}.")
    return delivery


def _refuse_implausible(person: Person, contract: DeliveryContract, period: Period, since: date) -> None:
    """Refuses a period that is most likely mistyped. Only the organisation can depart from a contract's rhythm."""
    today = timezone.localdate()
    if contract.due is None:
        latest_start = today + _YEAR
    else:
        every = contract.due.every
        latest_start = Period.around(today, every).end + timedelta(days=1)
        too_long = period.end - period.start > _YEAR
        if too_long or not (person.in_organisation or period == Period.around(period.start, every)):
            example = Period.around(period.start, every)
            raise Refused(f"This contract takes one delivery for each {every}. Give a {every}, such as {example}.")
    if period.start > latest_start:
        raise Refused(f"The period {period} lies too far in the future. Check its year.")
    years = _YEARS_OF_HISTORY if person.in_organisation or since > today else 1
    if period.start < min(since, today) - years * _YEAR:
        raise Refused(f"The period {period} lies too far in the past. Check its year.")


def _refuse_double_count(delivery: Delivery, chosen: list[str]) -> None:
    """Other context values make a further delivery, not a correction. One of those that were `chosen` must say so."""
    if exports.corrected_by(delivery).exists():
        return
    for other in exports.beside(delivery):
        if all(other.context.get(name) == delivery.context[name] for name in chosen):
            advice = "To replace it, start a correction" if other.status in CLOSED else "Deliver"
            raise Refused(
                f"Delivery {other.pk} is for {other.period} and has other context values, so both would count. "
                f"{advice} there."
            )


def _refuse_overlap(provider: Provider, contract: str, period: Period, context: object) -> None:
    """The days would be delivered twice. Only a delivery for the very same period is a correction."""
    others = provider.deliveries.filter(contract=contract, context=context).exclude(status=Status.WITHDRAWN)
    others = others.exclude(period_start=period.start, period_end=period.end)
    if other := others.filter(period_start__lte=period.end, period_end__gte=period.start).first():
        advice = (
            "A correction must have that same period."
            if other.status in CLOSED
            else "Deliver there, or have it withdrawn."
        )
        raise Refused(f"{period} overlaps delivery {other.pk}, which is for {other.period}. {advice}")
