"""What the commands that work on the delivery store share."""

from collections.abc import Callable, Iterable
from functools import wraps
from typing import TYPE_CHECKING, Any

import click

from etl_defs.errors import ConfigError, nearest

if TYPE_CHECKING:
    from etl_defs.portal.models import Person, Provider

Command = Callable[..., None]

AS = click.option(
    "--as",
    "actor",
    metavar="EMAIL",
    envvar="ETL_PORTAL_USER",
    show_envvar=True,
    help="Who acts. Their role decides what is allowed, and the audit trail names them.",
)
CONTEXT = click.option(
    "--context", multiple=True, metavar="K=V", callback=lambda *given: _pairs(given[-1]), help="A context value."
)


def acting(command: Command) -> Command:
    """Opens the store, passes the command the person that `--as` names, and then sends the mail that it caused."""

    @AS
    @wraps(command)
    def run(actor: str | None, **options: Any) -> None:
        from etl_defs.portal.store import open_store

        open_store()
        from etl_defs.portal import mail

        if not actor:
            raise click.UsageError("Say who acts, with --as EMAIL or ETL_PORTAL_USER.")
        person = person_named(actor)
        if not person.is_active:
            raise ConfigError(f"The account of {actor} is switched off.")
        try:
            command(person, **options)
        finally:
            mail.send_queued()

    return run


def person_named(email: str) -> "Person":
    from etl_defs.portal.models import Person

    person: Person | None = Person.objects.filter(email=email.lower()).first()
    if person is None:
        advice = "" if Person.objects.exists() else " Make the first owner with `etl delivery set-up`."
        raise ConfigError(f"Nobody has the address {email}.{advice}")
    return person


def provider_named(name: str) -> "Provider":
    """By its name, or by the short form of that."""
    from etl_defs.portal.models import Provider

    provider: Provider | None = Provider.objects.filter(slug=name).first() or Provider.objects.filter(name=name).first()
    if provider is None:
        known = Provider.objects.values_list("slug", flat=True)
        raise ConfigError(f'There is no provider "{name}". {nearest(name, known)}')
    return provider


def echo_table(rows: Iterable[Iterable[object]]) -> None:
    cells = [["".join(filter(str.isprintable, str(cell))) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        click.echo("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def _pairs(given: tuple[str, ...]) -> dict[str, str]:
    if wrong := [pair for pair in given if "=" not in pair]:
        raise click.BadParameter(f'"{wrong[0]}" is not of the form K=V.')
    return dict(pair.split("=", 1) for pair in given)
