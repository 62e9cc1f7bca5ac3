"""The rules for managing people, providers, their contracts and the workspace's settings."""

from collections.abc import Mapping
from datetime import date

from django.conf import settings
from django.contrib.auth.tokens import default_token_generator
from django.core.exceptions import ValidationError
from django.db import models, transaction
from django.utils.http import urlsafe_base64_encode
from django.utils.text import slugify

from etl_defs.deliveries import Period
from etl_defs.errors import nearest
from etl_defs.portal import mail
from etl_defs.portal.models import MANAGERS, Assignment, Person, Provider, Role, Timing, Workspace
from etl_defs.portal.refusal import Forbidden, Refused, require_role
from etl_defs.portal.snapshots import current_contracts

_EARLIEST = date(2000, 1, 1)


def person_named(email: str) -> Person:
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
def found(email: str, name: str) -> Person:
    """Makes the first owner, who has no password yet."""
    Workspace.objects.select_for_update().get()
    if Person.objects.exists():
        raise Refused("This workspace already has an owner.")
    return _new_person(email, name, Role.OWNER, None)


@transaction.atomic
def invite(manager: Person, email: str, name: str, role: str, provider: Provider | None = None) -> Person:
    require_rank(manager, role)
    if Person.objects.filter(email=email.strip().lower()).exists():
        raise Refused(f"{email} already has an account.")
    person = _new_person(email, name, role, provider)
    mail.invitation(person, password_link(person))
    return person


def reset_password(manager: Person, person: Person) -> None:
    """Mails the person a link. The old password holds until they use it."""
    require_rank(manager, person.role)
    (mail.password_reset if person.has_usable_password() else mail.invitation)(person, password_link(person))


def password_link(person: Person) -> str:
    """It works for three days, and until the person has chosen a password or signed in."""
    who = urlsafe_base64_encode(str(person.pk).encode())
    return f"{settings.PORTAL_URL}/password/{who}/{default_token_generator.make_token(person)}/"


@transaction.atomic
def change_person(
    manager: Person,
    person: Person,
    *,
    name: str | None,
    role: str | None,
    provider: Provider | None,
    active: bool | None,
) -> None:
    """What is None stays as it is."""
    Workspace.objects.select_for_update().get()
    person.refresh_from_db()
    require_rank(manager, person.role)
    require_rank(manager, role or person.role)
    person.name, person.role = (name or person.name).strip(), role or person.role
    person.provider = provider or (person.provider if person.role == Role.PROVIDER else None)
    person.is_active = person.is_active if active is None else active
    _save_person(person)
    if not Person.objects.filter(role=Role.OWNER, is_active=True).exists():
        raise Refused("The workspace needs an owner. Make someone else one first.")


def add_provider(manager: Person, name: str) -> Provider:
    require_role(manager, MANAGERS)
    provider = Provider(name=name.strip(), slug=slugify(name, allow_unicode=True))
    if not provider.slug:
        raise Refused("A provider's name needs a letter or a digit.")
    if twin := Provider.objects.filter(slug=provider.slug).first():
        raise Refused(f'There is already a provider called "{twin}".')
    _save(provider)
    return provider


def rename_provider(manager: Person, provider: Provider, name: str) -> None:
    require_role(manager, MANAGERS)
    provider.name = name.strip()
    _save(provider)


def assign_contract(
    manager: Person, provider: Provider, contract: str, since: Period | None, context: Mapping[str, str] | None
) -> Assignment:
    """Assigns a contract, or changes an assignment, in which what is None stays as it is.

    `context` holds the values that each of the provider's deliveries under the contract starts with.
    """
    require_role(manager, MANAGERS)
    current_contracts().named(contract)
    assignment = provider.assignments.filter(contract=contract).first() or Assignment(
        provider=provider, contract=contract
    )
    assignment.since = since.start if since else assignment.since
    assignment.context = assignment.context if context is None else dict(context)
    if assignment.since is None:
        raise Refused("Say for which period the first delivery is expected.")
    if assignment.since < _EARLIEST:
        raise Refused(f"The first period cannot be before {_EARLIEST.year}.")
    assignment.save()
    return assignment


def end_contract(manager: Person, provider: Provider, contract: str) -> None:
    """No further deliveries are expected or can be created. Those that exist stay."""
    require_role(manager, MANAGERS)
    if not provider.assignments.filter(contract=contract).delete()[0]:
        raise Refused(f'{provider} does not deliver under the contract "{contract}".')


@transaction.atomic
def configure(manager: Person, *, name: str | None = None, stage_timing: bool | None = None) -> Workspace:
    """What is None stays as it is. Turning stage timing off also erases the durations that were kept."""
    require_role(manager, MANAGERS)
    workspace = Workspace.objects.select_for_update().get()
    workspace.name = (name or workspace.name).strip()
    workspace.stage_timing = workspace.stage_timing if stage_timing is None else stage_timing
    _save(workspace)
    if not workspace.stage_timing:
        Timing.objects.all().delete()
    return workspace


def require_rank(manager: Person, role: str) -> None:
    require_role(manager, MANAGERS)
    if role == Role.OWNER and manager.role != Role.OWNER:
        raise Forbidden("Only an owner can make or change an owner.")


def _new_person(email: str, name: str, role: object, provider: Provider | None) -> Person:
    person = Person(email=email.strip().lower(), name=name.strip(), role=role, provider=provider)
    person.set_unusable_password()
    _save_person(person)
    return person


def _save_person(person: Person) -> None:
    if (person.role == Role.PROVIDER) != (person.provider is not None):
        raise Refused('Choose a provider for the role "provider", and for no other role.')
    _save(person)


def _save(row: models.Model) -> None:
    try:
        row.full_clean()
    except ValidationError as error:
        raise Refused(" ".join(f"{name.title()}: {texts[0]}" for name, texts in error.message_dict.items())) from None
    row.save()
