"""What the `etl delivery` commands share."""

import shutil
from collections.abc import Callable, Sequence
from functools import wraps
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import click

from etl_defs import portal
from etl_defs.errors import ConfigError
from etl_defs.scratch import translating_write_errors

if TYPE_CHECKING:
    from etl_defs.portal.store.models import Delivery, Person

Command = Callable[..., str | None]

CONTEXT = click.option(
    "--context",
    multiple=True,
    metavar="K=V",
    callback=lambda *given: context_values(given[-1]),
    help="A context value.",
)
REVISION = click.option("--revision", type=int, required=True, help="The revision that you looked at.")
TARGET = click.Path(dir_okay=False, path_type=Path)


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


def on_delivery(command: Command) -> Command:
    """Adds the argument NUMBER, and passes the command the person and the delivery."""

    @acting
    @wraps(command)
    def run(person: "Person", number: int, **options: Any) -> None:
        if not (delivery := portal.workflow.find(person, number)):
            raise ConfigError(f"There is no delivery {number}. See `etl delivery list`.")
        command(person, delivery, **options)

    return click.argument("number", type=int)(run)


def changing(command: Command) -> Command:
    """As `on_delivery`. Then prints the command's notice, waits for any job, and exits with 1 if blocked."""

    @wraps(command)
    def run(person: "Person", delivery: "Delivery", **options: Any) -> None:
        from etl_defs.deliveries.results.summary import printable

        if notice := command(person, delivery, **options):
            click.echo(printable(notice))
        portal.wait_for(delivery)
        click.echo(portal.summary.status_text(delivery))
        if delivery.checked and delivery.health == "blocked":
            raise SystemExit(1)

    return on_delivery(run)


def save(stream: IO[bytes], target: Path) -> None:
    with translating_write_errors(target), stream, target.open("wb") as file:
        shutil.copyfileobj(stream, file, 4_000_000)
