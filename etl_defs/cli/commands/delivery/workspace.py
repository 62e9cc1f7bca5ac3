"""The `etl delivery` commands for owners and admins."""

from typing import TYPE_CHECKING

import click

from etl_defs import deliveries, portal
from etl_defs.cli.commands.delivery.shared import CONTEXT, acting

if TYPE_CHECKING:
    from etl_defs.portal.store.models import Person

group = click.Group()
_ROLES = click.Choice(["owner", "admin", "approver", "member", "provider"])


@group.command("set-up")
@click.argument("email")
@click.argument("name")
def set_up(email: str, name: str) -> None:
    """Make the store's first owner, and print their link for choosing a password."""
    portal.store.open_store()
    click.echo(portal.workspace.password_link(portal.workspace.create_first_owner(email, name)))


@group.command()
@click.argument("email")
@click.argument("name")
@click.option("--role", type=_ROLES, required=True)
@click.option("--provider", help="Whose person this is, for the role provider.")
@acting
def invite(manager: "Person", email: str, name: str, role: str, provider: str | None) -> None:
    """Invite a person, and print their link for choosing a password."""
    whose = portal.workspace.provider_named(provider) if provider else None
    click.echo(portal.workspace.password_link(portal.workspace.invite(manager, email, name, role, whose)))


@group.command("change-person")
@click.argument("email")
@click.option("--name")
@click.option("--email", "new_email", help="A new address. Anyone but yourself then chooses a new password.")
@click.option("--role", type=_ROLES)
@click.option("--provider", help="Whose person this is, for the role provider.")
@click.option("--active/--inactive", default=None, help="Whether they can sign in.")
@acting
def change_person(
    manager: "Person",
    email: str,
    name: str | None,
    new_email: str | None,
    role: str | None,
    provider: str | None,
    active: bool | None,
) -> None:
    """Change a person's name, address or role, or switch their account off.

    If that leaves them without a password or a link that works, it prints a new link.
    """
    person = portal.workspace.person_named(email)
    whose = portal.workspace.provider_named(provider) if provider else None
    new_link = portal.workspace.change_person(
        manager, person, name=name, email=new_email, role=role, provider=whose, active=active
    )
    if new_link:
        click.echo(portal.workspace.password_link(person))


@group.command("password-link")
@click.argument("email")
@acting
def password_link(manager: "Person", email: str) -> None:
    """Print a person's link for choosing a new password."""
    person = portal.workspace.person_named(email)
    portal.workspace.reset_password(manager, person)
    click.echo(portal.workspace.password_link(person))


@group.command("add-provider")
@click.argument("name")
@acting
def add_provider(manager: "Person", name: str) -> None:
    """Add a provider, and print its short name for commands and the inbox."""
    click.echo(portal.workspace.add_provider(manager, name).slug)


@group.command("rename-provider")
@click.argument("provider")
@click.argument("name")
@acting
def rename_provider(manager: "Person", provider: str, name: str) -> None:
    """Rename a provider. Its short name stays."""
    portal.workspace.rename_provider(manager, portal.workspace.provider_named(provider), name)


@group.command("assign-contract")
@click.argument("provider")
@click.argument("contract")
@click.option("--since", metavar="PERIOD", help="The first period for which a delivery is expected.")
@CONTEXT
@click.option("--layout", metavar="NAME", help='One of the contract\'s layouts, or "" for none.')
@click.option("--no-context", is_flag=True, help="Remove the context values.")
@acting
def assign_contract(
    manager: "Person",
    provider: str,
    contract: str,
    since: str | None,
    layout: str | None,
    context: dict[str, str],
    no_context: bool,
) -> None:
    """Let a provider deliver under a contract of the catalogue, or edit the assignment. What is not given stays."""
    whose = portal.workspace.provider_named(provider)
    first = deliveries.Period.parse(since) if since else None
    values = context if context or no_context else None
    assignment = portal.workspace.assign_contract(manager, whose, contract, first, values, layout)
    click.echo(portal.workspace.assignment_terms(assignment), err=True)


@group.command("end-contract")
@click.argument("provider")
@click.argument("contract")
@acting
def end_contract(manager: "Person", provider: str, contract: str) -> None:
    """Expect no more deliveries from a provider under a contract."""
    portal.workspace.end_contract(manager, portal.workspace.provider_named(provider), contract)


@group.command()
@click.option("--name", help="The organisation's name.")
@click.option("--timing/--no-timing", default=None, help="Whether to keep stage durations. Off erases those kept.")
@acting
def settings(manager: "Person", name: str | None, timing: bool | None) -> None:
    """Change the workspace's settings, and print them."""
    now = portal.workspace.configure(manager, name=name, stage_timing=timing)
    click.echo(f"Organisation: {now.name}\nStage timing: {'on' if now.stage_timing else 'off'}")


@group.command()
@click.option("--send-again", type=int, multiple=True, metavar="NUMBER", help="Try this mail again now.")
@click.option("--dismiss", type=int, multiple=True, metavar="NUMBER", help="Give this mail up.")
@acting
def mail(manager: "Person", send_again: tuple[int, ...], dismiss: tuple[int, ...]) -> None:
    """List the mail that was not delivered, with the reasons."""
    for number in send_again:
        portal.mail.send_again(manager, number)
    for number in dismiss:
        portal.mail.dismiss(manager, number)
    portal.mail.send_queued()
    for each in portal.mail.undelivered(manager):
        click.echo(f"{each.pk}  {each.get_state_display()}  {each.person.email}  {each.subject!r}  {each.error!r}")
