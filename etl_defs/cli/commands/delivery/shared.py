"""What the `etl delivery` commands share."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import click

from etl_defs import portal
from etl_defs.errors import ConfigError

Command = Callable[..., str | None]

CONTEXT = click.option(
    "--context",
    multiple=True,
    metavar="K=V",
    callback=lambda *given: context_values(given[-1]),
    help="A context value.",
)


def context_values(pairs: Sequence[str]) -> dict[str, str]:
    if not all(pair.find("=") > 0 for pair in pairs):
        raise ConfigError("A context value is given as --context KEY=VALUE.")
    return dict(pair.split("=", 1) for pair in pairs)


def acting(command: Command) -> Command:
    """Opens the store, passes the command the person that `--as` names, and then sends the mail that it caused."""

    @click.option(
        "--as",
        "actor",
        metavar="EMAIL",
        envvar="ETL_PORTAL_USER",
        show_envvar=True,
        help="Who acts. Their role decides what is allowed, and the audit trail names them.",
    )
    @wraps(command)
    def run(actor: str | None, **options: Any) -> None:
        if not actor:
            raise click.UsageError("Say who acts, with --as EMAIL or ETL_PORTAL_USER.")
        portal.store.open_store()
        person = portal.workspace.person_named(actor)
        if not person.is_active:
            raise ConfigError(f"The account of {actor} is switched off.")
        try:
            command(person, **options)
        finally:
            portal.mail.send_queued(timeouts=portal.mail.IN_A_COMMAND)

    return run
