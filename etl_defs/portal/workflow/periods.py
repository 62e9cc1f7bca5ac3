"""What the organisation does for a whole contract. Each is recorded in the contract's audit trail."""

from pathlib import Path

from django.db import transaction

from etl_defs.database import Database
from etl_defs.deliveries import Period
from etl_defs.deliveries.package.consolidation import consolidated
from etl_defs.deliveries.package.exports import WRITERS
from etl_defs.deliveries.results.summary import counted
from etl_defs.errors import EtlError, nearest
from etl_defs.portal import mail
from etl_defs.portal.errors import Refused
from etl_defs.portal.store import due, exports
from etl_defs.portal.store.models import ORGANISATION, Assignment, ContractEntry, Delivery, Person, Provider
from etl_defs.portal.store.snapshots import current_contracts, outdated
from etl_defs.portal.workflow import trail
from etl_defs.portal.workflow.actions import update_contract


def late_by_provider(contract: str) -> dict[Provider, list[due.Expected | Delivery]]:
    """Those whom `remind` would write to, by name, each with what is late."""
    late: dict[Provider, list[due.Expected | Delivery]] = {}
    found = due.late(Assignment.objects.filter(contract=contract), Delivery.objects.filter(contract=contract))
    for each in sorted(found, key=lambda each: (each.provider.name, each.period)):
        late.setdefault(each.provider, []).append(each)
    return late


@transaction.atomic
def remind(person: Person, contract: str) -> str:
    """Mails the people of each provider that is past a deadline and has the next step.

    Args:
        person: Someone of the organisation.
        contract: The contract's name.

    Returns:
        Who was reminded, and who could not be.

    Raises:
        Refused: Nobody is late, or the portal sends no mail.

    Example:
        print(remind(controller, "monthly-ledger"))
    """
    person.require_role(ORGANISATION)
    current_contracts().named(contract)
    late = late_by_provider(contract)
    if not late:
        raise Refused("No provider is late.")
    if not mail.configured():
        raise Refused(f"The portal sends no mail until ETL_PORTAL_SMTP is set. Late are: {_names(list(late))}.")
    reached = [provider for provider, periods in late.items() if mail.remind(provider, periods)]
    for provider in reached:
        labels = ", ".join(each.period.label for each in late[provider])
        ContractEntry.record(contract, "reminder", person, f"Reminded {provider} of {labels}.")
        for delivery in (each for each in late[provider] if isinstance(each, Delivery)):
            delivery.lock()
            trail.record(delivery, person, "Reminded the provider of the deadline.")
    unreached = [provider for provider in late if provider not in reached]
    told = f"Reminded {counted(len(reached), 'provider')}."
    return f"{told} Nobody of {_names(unreached)} has an account to write to." if unreached else told


@transaction.atomic
def update_all(person: Person, contract: str) -> list[Delivery]:
    """Moves each open delivery with an earlier contract, catalogue or layout to the current ones, or else none.

    Args:
        person: Someone of the organisation.
        contract: The contract's name.

    Returns:
        The deliveries that were moved. Their sign-offs are void, and their checks are queued.

    Example:
        update_all(controller, "monthly-ledger")
    """
    person.require_role(ORGANISATION)
    current_contracts().named(contract)
    moved = list(outdated(contract))
    if not moved:
        raise Refused("Each open delivery already uses the current contract and catalogues.")
    for delivery in moved:
        update_contract(person, delivery, version=delivery.version)
    numbers = ", ".join(str(delivery.pk) for delivery in moved)
    ContractEntry.record(
        contract, "move", person, f"Moved these deliveries to the current contract and catalogues: {numbers}."
    )
    return moved


def consolidate(
    person: Person,
    contract: str,
    entity: str,
    period: Period,
    format_: str,
    folder: Path,
    *,
    allow_missing: bool = False,
) -> tuple[Path, str]:
    """Writes one table with an entity's rows from each provider's current export, as `DeliverySource` reads it.

    Args:
        person: Someone of the organisation.
        contract: The contract's name.
        entity: The table.
        period: The days that the exports lie within.
        format_: `csv`, `xlsx` or `parquet`.
        folder: An empty folder to work in.
        allow_missing: Whether to go on without the providers that have no export.

    Returns:
        The file, in `folder`. Its name says if it is incomplete. And what the trail says of it.

    Example:
        consolidate(controller, "monthly-ledger", "bookings", Period.parse("2026-03"), "xlsx", folder)
    """
    person.require_role(ORGANISATION)
    terms = current_contracts().named(contract)
    if entity not in (names := [table.name for table in terms.targets]):
        raise Refused(f'The contract exports no table "{entity}". {nearest(entity, names)}')
    if format_ not in WRITERS:
        raise Refused(f"The table can be written as {', '.join(WRITERS)}.")
    [closing] = exports.closings(contract, [period])
    if closing.missing and not allow_missing:
        raise Refused(f"{period} has no export from {_names(closing.missing)}. --allow-missing goes on without them.")
    if not closing.exports:
        raise Refused(f"Nothing is exported for {period}.")

    rows = folder / f"{entity}.parquet"
    target = folder / f"{contract}-{entity}-{period}{'-incomplete' if closing.missing else ''}.{format_}"
    try:
        with Database(folder) as db:
            db.write_parquet(consolidated(db, exports.packages_of(closing.exports, folder), entity), rows)
            WRITERS[format_](db, rows, target)
    except EtlError as error:
        raise Refused(error.message) from error
    text = f"Downloaded {entity} for {period}, from these deliveries: {', '.join(map(str, closing.exports))}."
    if closing.missing:
        text += f" Missing: {_names(closing.missing)}."
    if flagged := exports.flagged_among(closing.exports):
        text += f" Flagged: {', '.join(map(str, flagged))}."
    ContractEntry.record(contract, "download", person, text)
    return target, text


def _names(providers: list[Provider]) -> str:
    return ", ".join(provider.name for provider in providers)
