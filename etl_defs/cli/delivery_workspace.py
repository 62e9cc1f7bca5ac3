"""The `etl delivery` commands for owners and admins."""

from typing import TYPE_CHECKING

import click

from etl_defs.cli.delivery_store import CONTEXT, acting, person_named, provider_named

if TYPE_CHECKING:
    from etl_defs.portal.models import Person

_ROLES = click.Choice(["owner", "admin", "approver", "member", "provider"])


@click.command("set-up")
@click.argument("email")
@click.argument("name")
def set_up(email: str, name: str) -> None:
    """Make the store's first owner, and print their link for choosing a password."""
    from etl_defs.portal.store import open_store

    open_store()
    from etl_defs.portal import workspace

    click.echo(workspace.password_link(workspace.found(email, name)))


@click.command()
@click.argument("email")
@click.argument("name")
@click.option("--role", type=_ROLES, required=True)
@click.option("--provider", help="Whose person this is, for the role provider.")
@acting
def invite(manager: "Person", email: str, name: str, role: str, provider: str | None) -> None:
    """Invite a person, and print their link for choosing a password."""
    from etl_defs.portal import workspace

    person = workspace.invite(manager, email, name, role, provider_named(provider) if provider else None)
    click.echo(workspace.password_link(person))


@click.command("change-person")
@click.argument("email")
@click.option("--name")
@click.option("--role", type=_ROLES)
@click.option("--provider", help="Whose person this is, for the role provider.")
@click.option("--active/--inactive", default=None, help="Whether they can sign in.")
@acting
def change_person(
    manager: "Person", email: str, name: str | None, role: str | None, provider: str | None, active: bool | None
) -> None:
    """Change a person's name or role, or switch their account off."""
    from etl_defs.portal import workspace

    person = person_named(email)
    role = role or person.role
    workspace.change_person(
        manager,
        person,
        name=name or person.name,
        role=role,
        provider=provider_named(provider) if provider else person.provider if role == "provider" else None,
        active=person.is_active if active is None else active,
    )


@click.command("password-link")
@click.argument("email")
@acting
def password_link(manager: "Person", email: str) -> None:
    """Print a person's link for choosing a new password."""
    from etl_defs.portal import workspace

    person = person_named(email)
    workspace.reset_password(manager, person)
    click.echo(workspace.password_link(person))


@click.command("add-provider")
@click.argument("name")
@acting
def add_provider(manager: "Person", name: str) -> None:
    """Add a provider, and print its short name for commands and the inbox."""
    from etl_defs.portal import workspace

    click.echo(workspace.add_provider(manager, name).slug)


@click.command("rename-provider")
@click.argument("provider")
@click.argument("name")
@acting
def rename_provider(manager: "Person", provider: str, name: str) -> None:
    """Rename a provider. Its short name stays."""
    from etl_defs.portal import workspace

    workspace.rename_provider(manager, provider_named(provider), name)


@click.command("assign-contract")
@click.argument("provider")
@click.argument("contract")
@click.option("--since", metavar="PERIOD", required=True, help="The first period for which a delivery is expected.")
@CONTEXT
@acting
def assign_contract(manager: "Person", provider: str, contract: str, since: str, context: dict[str, str]) -> None:
    """Let a provider deliver under a contract of the catalogue."""
    from etl_defs.deliveries import Period
    from etl_defs.portal import workspace

    workspace.assign_contract(manager, provider_named(provider), contract, Period.parse(since), context)


@click.command("end-contract")
@click.argument("provider")
@click.argument("contract")
@acting
def end_contract(manager: "Person", provider: str, contract: str) -> None:
    """Expect no more deliveries from a provider under a contract."""
    from etl_defs.portal import workspace

    workspace.end_contract(manager, provider_named(provider), contract)


@click.command()
@click.option("--name", help="The organisation's name.")
@click.option("--timing/--no-timing", default=None, help="Whether to keep stage durations. Off erases those kept.")
@acting
def settings(manager: "Person", name: str | None, timing: bool | None) -> None:
    """Change the workspace's settings, and print them."""
    from etl_defs.portal import workspace
    from etl_defs.portal.models import Workspace

    now = Workspace.objects.get()
    name, timing = name or now.name, now.stage_timing if timing is None else timing
    workspace.configure(manager, name=name, stage_timing=timing)
    click.echo(f"Organisation: {name}\nStage timing: {'on' if timing else 'off'}")


COMMANDS: list[click.Command] = [
    set_up,
    invite,
    change_person,
    password_link,
    add_provider,
    rename_provider,
    assign_contract,
    end_contract,
    settings,
]
