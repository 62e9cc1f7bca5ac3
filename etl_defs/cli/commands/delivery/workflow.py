"""The `etl delivery` commands that follow a stored delivery through its life."""

import json
import shutil
from functools import wraps
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import click

from etl_defs import deliveries, portal
from etl_defs.cli.commands.delivery.shared import CONTEXT, Command, acting
from etl_defs.deliveries.results.summary import printable
from etl_defs.errors import ConfigError

if TYPE_CHECKING:
    from etl_defs.portal.store.models import Delivery, Person

group = click.Group()
_REVISION = click.option("--revision", type=int, required=True, help="The revision that you looked at.")
_TARGET = click.Path(dir_okay=False, path_type=Path)


def _on_delivery(command: Command) -> Command:
    """Adds the argument NUMBER, and passes the command the person and the delivery."""

    @acting
    @wraps(command)
    def run(person: "Person", number: int, **options: Any) -> None:
        if not (delivery := portal.workflow.find(person, number)):
            raise ConfigError(f"There is no delivery {number}. See `etl delivery list`.")
        command(person, delivery, **options)

    return click.argument("number", type=int)(run)


def _changing(command: Command) -> Command:
    """As `_on_delivery`. Then prints the command's notice, waits for any job, and exits with 1 if blocked."""

    @wraps(command)
    def run(person: "Person", delivery: "Delivery", **options: Any) -> None:
        if notice := command(person, delivery, **options):
            click.echo(printable(notice))
        portal.wait_for(delivery)
        click.echo(portal.summary.status_text(delivery))
        if delivery.checked and delivery.health == "blocked":
            raise SystemExit(1)

    return _on_delivery(run)


@group.command()
@click.argument("provider")
@click.argument("contract")
@click.argument("period")
@CONTEXT
@acting
def create(person: "Person", provider: str, contract: str, period: str, context: dict[str, str]) -> None:
    """Create a delivery, and print its number."""
    whose, when = portal.workspace.provider_named(provider), deliveries.Period.parse(period)
    click.echo(portal.workflow.create(person, whose, contract, when, context).pk)


@group.command()
@_changing
@click.argument("files", nargs=-1, required=True, metavar="[ROLE=]FILE...")
def upload(person: "Person", delivery: "Delivery", files: tuple[str, ...]) -> str:
    """Add or replace files, and wait for the check. Exits with 1 if the delivery is blocked."""
    return portal.workflow.upload(person, delivery, [deliveries.DeliveredFile.parse(file) for file in files])


@group.command("assign-file")
@_changing
@click.argument("name")
@click.argument("roles", nargs=-1, required=True)
def assign_file(person: "Person", delivery: "Delivery", name: str, roles: tuple[str, ...]) -> str:
    """Give a role to an uploaded file whose name fits none. A workbook can have several."""
    return portal.workflow.assign_file(person, delivery, name, roles)


@group.command("remove-file")
@_changing
@click.argument("name")
@click.argument("role", required=False)
def remove_file(person: "Person", delivery: "Delivery", name: str, role: str | None) -> None:
    """Take a file out of a delivery. ROLE is needed only if the name alone is ambiguous."""
    portal.workflow.remove_file(person, delivery, name, role)


@group.command()
@_changing
def update(person: "Person", delivery: "Delivery") -> None:
    """Move a delivery to the current contract and catalogues."""
    portal.workflow.update_contract(person, delivery)


@group.command()
@_changing
@_REVISION
def confirm(person: "Person", delivery: "Delivery", revision: int) -> None:
    """Confirm that a delivery is complete and right."""
    portal.workflow.confirm(person, delivery, revision)


@group.command()
@_changing
@_REVISION
def approve(person: "Person", delivery: "Delivery", revision: int) -> None:
    """Approve a confirmed delivery."""
    portal.workflow.approve(person, delivery, revision)


@group.command("send-back")
@_changing
@click.argument("reason")
@_REVISION
def send_back(person: "Person", delivery: "Delivery", reason: str, revision: int) -> None:
    """Send a delivery back, which voids its sign-offs."""
    portal.workflow.send_back(person, delivery, revision, reason)


@group.command()
@_changing
@click.argument("reason")
def withdraw(person: "Person", delivery: "Delivery", reason: str) -> None:
    """Close a delivery that was made by mistake."""
    portal.workflow.withdraw(person, delivery, reason)


@group.command()
@_changing
@click.option("--package", type=_TARGET, help="Also save the package, a ZIP file, here.")
def export(person: "Person", delivery: "Delivery", package: Path | None) -> None:
    """Export an approved delivery as a Data Package."""
    portal.workflow.export(person, delivery, delivery.revision.number)
    portal.wait_for(delivery)
    if not delivery.revision.export:
        raise ConfigError(delivery.entries.last().text)
    if package:
        _save(portal.workflow.open_package(person, delivery.revision), package)


@group.command()
@_on_delivery
@click.argument("what", type=click.Choice(["package", "violations"]))
@click.argument("target", type=_TARGET)
def download(person: "Person", delivery: "Delivery", what: str, target: Path) -> None:
    """Save a delivery's package (ZIP) or its violations (xlsx)."""
    revision = delivery.revision
    _save(
        portal.workflow.open_package(person, revision)
        if what == "package"
        else portal.workflow.open_violations(revision),
        target,
    )


@group.command()
@_on_delivery
@click.argument("text")
@click.option("--internal", is_flag=True, help="Hide it from the provider.")
def comment(person: "Person", delivery: "Delivery", text: str, internal: bool) -> None:
    """Add a comment or an internal note."""
    portal.workflow.comment(person, delivery, text, internal=internal)


@group.command()
@_on_delivery
def show(person: "Person", delivery: "Delivery") -> None:
    """Print a delivery with its results, sign-offs and audit trail, as JSON."""
    click.echo(json.dumps(portal.summary.as_json(person, delivery), indent=2, default=str))


@group.command("list")
@click.option("--all", "closed", is_flag=True, help="Include exported and withdrawn deliveries.")
@acting
def list_(person: "Person", closed: bool) -> None:
    """List the open deliveries, and those that are due and missing."""
    click.echo(portal.summary.list_text(person, closed=closed))


def _save(stream: IO[bytes], target: Path) -> None:
    try:
        with stream, target.open("wb") as file:
            shutil.copyfileobj(stream, file, 4_000_000)
    except OSError as error:
        raise ConfigError(f"Cannot write {target}: {error.strerror}.") from None
