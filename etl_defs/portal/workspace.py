"""The rules for managing people, providers, their contracts and the workspace's settings."""

from collections.abc import Mapping
from copy import copy

from django.core.exceptions import ValidationError
from django.db import models, transaction
from django.utils import timezone
from django.utils.text import slugify

from etl_defs.deliveries import Period
from etl_defs.errors import nearest
from etl_defs.portal import mail
from etl_defs.portal.errors import Forbidden, Refused
from etl_defs.portal.store import password_links
from etl_defs.portal.store.models import (
    MANAGERS,
    Assignment,
    ContractEntry,
    PasswordLink,
    Person,
    Provider,
    Role,
    Timing,
    Workspace,
)
from etl_defs.portal.store.snapshots import current_contracts

_EARLIEST_YEAR = 2000


def person_named(email: str) -> Person:
    """The person with this address."""
    if person := Person.objects.filter(email=email.lower()).first():
        return person
    advice = "" if Person.objects.exists() else " Make the first owner with `etl delivery set-up`."
    raise Refused(f"Nobody has the address {email}.{advice}")


def provider_named(name: str) -> Provider:
    """By its short name, or by its full one."""
    if provider := Provider.objects.filter(slug=name).first() or Provider.objects.filter(name=name).first():
        return provider
    raise Refused(f'There is no provider "{name}". {nearest(name, Provider.objects.values_list("slug", flat=True))}')


@transaction.atomic
def create_first_owner(email: str, name: str) -> Person:
    """Makes the first owner, who has no password yet."""
    Workspace.objects.select_for_update().get()
    if Person.objects.exists():
        raise Refused("This workspace already has an owner.")
    owner = _new_person(email, name, Role.OWNER, None)
    PasswordLink.objects.create(person=owner)
    return owner


@transaction.atomic
def invite(manager: Person, email: str, name: str, role: str, provider: Provider | None = None) -> Person:
    """Makes an account, and mails its person a link for choosing a password.

    Args:
        manager: An owner or admin.
        email: The address with which they sign in.
        name: Their name.
        role: One of `Role`. Only an owner can make an owner.
        provider: Whose person they are, for the role provider.

    Example:
        invite(owner, "books@example.com", "Bookkeeper", "provider", harbour)
    """
    require_rank(manager, role)
    person = _new_person(email, name, role, provider)
    reset_password(manager, person)
    return person


@transaction.atomic
def reset_password(manager: Person, person: Person) -> None:
    """Makes a link for choosing a password, and mails it. The old password holds until it is used."""
    _lock_people(manager, person)
    require_rank(manager, person.role)
    if not person.is_active:
        raise Refused(f"{person.name} cannot sign in. Switch the account on first.")
    mail.password_link(PasswordLink.objects.create(person=person, maker=manager))


def password_link(person: Person) -> str:
    """The URL of the link that has just been made for the person."""
    return password_links.url(person.password_links.latest("id"))


@transaction.atomic
def change_person(
    manager: Person,
    person: Person,
    *,
    name: str | None = None,
    email: str | None = None,
    role: str | None = None,
    provider: Provider | None = None,
    active: bool | None = None,
) -> bool:
    """Changes an account, and ends the access that rested on what it was. What is None stays as it is.

    Returns:
        Whether a new link for choosing a password was made, since the person had no way in left.
    """
    _lock_people(manager, person)
    require_rank(manager, person.role)
    require_rank(manager, role or person.role)
    before = copy(person)
    person.name, person.role = (name or person.name).strip(), role or person.role
    person.email = (email or person.email).strip().lower()
    person.provider = provider or (person.provider if person.role == Role.PROVIDER else None)
    person.is_active = person.is_active if active is None else active
    if person.is_active != before.is_active:
        person.session_generation += 1
    if person.email != before.email and person != manager:
        person.set_unusable_password()  # Whoever reads the old address may have chosen it.
    _save_person(person)
    if not Person.objects.filter(role=Role.OWNER, is_active=True).exists():
        raise Refused("The workspace needs an owner. Make someone else one first.")

    if _access_of(person) == _access_of(before):
        return False
    person.password_links.all().delete()
    password_links.revoke_unauthorised(person)
    locked_out = person.is_active and not person.has_usable_password() and person != manager
    if locked_out:
        reset_password(manager, person)
    return locked_out


def add_provider(manager: Person, name: str) -> Provider:
    """Adds a provider.

    Args:
        manager: An owner or admin.
        name: Its name, from which its short name for commands and the inbox is made.

    Example:
        harbour = add_provider(owner, "Harbour Estates")
    """
    manager.require_role(MANAGERS)
    provider = Provider(name=name.strip(), slug=slugify(name, allow_unicode=True))
    if not provider.slug:
        raise Refused("A provider's name needs a letter or a digit.")
    if existing := Provider.objects.filter(slug=provider.slug).first():
        raise Refused(f'There is already a provider called "{existing}".')
    _save(provider)
    return provider


def rename_provider(manager: Person, provider: Provider, name: str) -> None:
    """Changes a provider's name. Its short name stays."""
    manager.require_role(MANAGERS)
    provider.name = name.strip()
    _save(provider)


@transaction.atomic
def assign_contract(
    manager: Person,
    provider: Provider,
    contract: str,
    since: Period | None,
    context: Mapping[str, str] | None,
    layout: str | None = None,
) -> Assignment:
    """Lets a provider deliver under a contract, or changes that assignment. What is None stays as it is.

    Args:
        manager: An owner or admin.
        provider: Who delivers.
        contract: The name of one of the project's contracts.
        since: The first period for which a delivery is expected.
        context: The values that each of the provider's new deliveries starts with.
        layout: The name of the contract's layout in which the provider delivers, or "" for none.

    Example:
        assign_contract(owner, harbour, "monthly-ledger", Period.parse("2026-03"), {"fund": "A"})
    """
    manager.require_role(MANAGERS)
    layouts = [each.name for each in current_contracts().named(contract).layouts]
    if layout and layout not in layouts:
        raise Refused(f'The contract has no layout "{layout}". {nearest(layout, layouts)}')
    assignment = provider.assignments.filter(contract=contract).first() or Assignment(
        provider=provider, contract=contract
    )
    assignment.since = since.start if since else assignment.since
    assignment.context = assignment.context if context is None else dict(context)
    assignment.layout = assignment.layout if layout is None else layout
    if assignment.since is None:
        raise Refused("Say for which period the first delivery is expected.")
    latest_year = timezone.localdate().year + 2
    if since and not _EARLIEST_YEAR <= since.start.year <= latest_year:
        raise Refused(f"The first period must lie in the years {_EARLIEST_YEAR} to {latest_year}.")
    assignment.save()
    ContractEntry.record(contract, "assignment", manager, f"{assignment_terms(assignment)}.")
    return assignment


def assignment_terms(assignment: Assignment) -> str:
    """An assignment in one sentence, without its full stop."""
    layout = f" in the layout {assignment.layout}" if assignment.layout else ""
    values = "".join(f", {name}={value}" for name, value in assignment.context.items())
    return f"{assignment.provider} delivers under {assignment.contract}{layout} since {assignment.since}{values}"


@transaction.atomic
def end_contract(manager: Person, provider: Provider, contract: str) -> None:
    """No further deliveries are expected or can be created. Those that exist stay."""
    manager.require_role(MANAGERS)
    if not provider.assignments.filter(contract=contract).delete()[0]:
        raise Refused(f'{provider} does not deliver under the contract "{contract}".')
    ContractEntry.record(contract, "assignment", manager, f"{provider} no longer delivers under {contract}.")


@transaction.atomic
def configure(manager: Person, *, name: str | None = None, stage_timing: bool | None = None) -> Workspace:
    """Changes the workspace's settings. What is None stays as it is.

    Args:
        manager: An owner or admin.
        name: The organisation's name.
        stage_timing: Whether to keep the stages' durations. Turning it off erases those that were kept.

    Example:
        configure(owner, stage_timing=True)
    """
    manager.require_role(MANAGERS)
    workspace = Workspace.objects.select_for_update().get()
    workspace.name = (name or workspace.name).strip()
    workspace.stage_timing = workspace.stage_timing if stage_timing is None else stage_timing
    _save(workspace)
    if not workspace.stage_timing:
        Timing.objects.all().delete()
    return workspace


def require_rank(manager: Person, role: str) -> None:
    """Refuses unless the manager may make or change an account of this role."""
    manager.require_role(MANAGERS)
    if role == Role.OWNER and manager.role != Role.OWNER:
        raise Forbidden("Only an owner can make or change an owner.")


def _lock_people(*people: Person) -> None:
    """Changes of accounts and of their links take turns, and each starts from what the last one left."""
    Workspace.objects.select_for_update().get()
    for person in people:
        person.refresh_from_db()


def _access_of(person: Person) -> tuple[object, ...]:
    """What a link for this person was made in view of."""
    return person.email, person.role, person.provider_id, person.is_active


def _new_person(email: str, name: str, role: object, provider: Provider | None) -> Person:
    person = Person(email=email.strip().lower(), name=name.strip(), role=role, provider=provider)
    person.set_unusable_password()
    _save_person(person)
    return person


def _save_person(person: Person) -> None:
    if (person.role == Role.PROVIDER) != (person.provider is not None):
        raise Refused('Choose a provider for the role "provider", and for no other role.')
    if Person.objects.filter(email=person.email).exclude(pk=person.pk).exists():
        raise Refused(f"{person.email} already has an account.")
    _save(person)


def _save(row: models.Model) -> None:
    try:
        row.full_clean()
    except ValidationError as error:
        raise Refused(" ".join(f"{name.title()}: {texts[0]}" for name, texts in error.message_dict.items())) from None
    row.save()
