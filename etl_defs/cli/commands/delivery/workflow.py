"""The `etl delivery` commands that follow a stored delivery through its life."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

import click

from etl_defs import deliveries, portal
from etl_defs.cli.commands.delivery.shared import CONTEXT, REVISION, TARGET, acting, changing, on_delivery, save
from etl_defs.errors import ConfigError

if TYPE_CHECKING:
    from etl_defs.portal.store.models import Delivery, Person

group = click.Group()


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
@changing
@click.argument("files", nargs=-1, required=True, metavar="[ROLE=]FILE...")
def upload(person: "Person", delivery: "Delivery", files: tuple[str, ...]) -> str:
    """Add or replace files, and wait for the check. Exits with 1 if the delivery is blocked."""
    return portal.workflow.upload(person, delivery, [deliveries.DeliveredFile.parse(file) for file in files])


@group.command("assign-file")
@changing
@click.argument("name")
@click.argument("roles", nargs=-1, required=True)
def assign_file(person: "Person", delivery: "Delivery", name: str, roles: tuple[str, ...]) -> str:
    """Give a role to an uploaded file whose name fits none. A workbook can have several."""
    return portal.workflow.assign_file(person, delivery, name, roles)


@group.command("remove-file")
@changing
@click.argument("name")
@click.argument("role", required=False)
def remove_file(person: "Person", delivery: "Delivery", name: str, role: str | None) -> None:
    """Take a file out of a delivery. ROLE is needed only if the name alone is ambiguous."""
    portal.workflow.remove_file(person, delivery, name, role)


@group.command()
@changing
def update(person: "Person", delivery: "Delivery") -> None:
    """Move a delivery to the current contract and catalogues."""
    portal.workflow.update_contract(person, delivery)


@group.command()
@changing
@REVISION
def confirm(person: "Person", delivery: "Delivery", revision: int) -> None:
    """Confirm that a delivery is complete and right."""
    portal.workflow.confirm(person, delivery, revision)


@group.command()
@changing
@REVISION
def approve(person: "Person", delivery: "Delivery", revision: int) -> None:
    """Approve a confirmed delivery."""
    portal.workflow.approve(person, delivery, revision)


@group.command("send-back")
@changing
@click.argument("reason")
@REVISION
def send_back(person: "Person", delivery: "Delivery", reason: str, revision: int) -> None:
    """Send a delivery back, which voids its sign-offs."""
    portal.workflow.send_back(person, delivery, revision, reason)


@group.command()
@changing
@click.argument("reason")
def withdraw(person: "Person", delivery: "Delivery", reason: str) -> None:
    """Close a delivery that was made by mistake."""
    portal.workflow.withdraw(person, delivery, reason)


@group.command()
@changing
@click.option("--package", type=TARGET, help="Also save the package, a ZIP file, here.")
def export(person: "Person", delivery: "Delivery", package: Path | None) -> None:
    """Export an approved delivery as a Data Package."""
    portal.workflow.export(person, delivery, delivery.revision.number)
    portal.wait_for(delivery)
    if not delivery.revision.export:
        raise ConfigError(delivery.entries.last().text)
    if package:
        save(portal.workflow.open_package(person, delivery.revision), package)


@group.command()
@on_delivery
def correct(person: "Person", delivery: "Delivery") -> None:
    """Start a correction of an exported delivery, with its files, and print the new number."""
    correction = portal.workflow.correct(person, delivery)
    portal.wait_for(correction)
    click.echo(portal.summary.status_text(correction), err=True)
    click.echo(correction.pk)


@group.command("check-again")
@changing
def check_again(person: "Person", delivery: "Delivery") -> None:
    """Check a flagged delivery against the corrected previous period."""
    portal.workflow.check_again(person, delivery)


@group.command()
@on_delivery
def totals(person: "Person", delivery: "Delivery") -> None:
    """Print a delivery's row counts and sums beside the previous period's."""
    click.echo(portal.summary.totals_text(person, delivery))


@group.command()
@on_delivery
@click.argument("what", type=click.Choice(["package", "violations"]))
@click.argument("target", type=TARGET)
def download(person: "Person", delivery: "Delivery", what: str, target: Path) -> None:
    """Save a delivery's package (ZIP) or its violations (xlsx)."""
    revision = delivery.revision
    save(
        portal.workflow.open_package(person, revision)
        if what == "package"
        else portal.workflow.open_violations(revision),
        target,
    )


@group.command()
@on_delivery
@click.argument("text")
@click.option("--internal", is_flag=True, help="Hide it from the provider.")
def comment(person: "Person", delivery: "Delivery", text: str, internal: bool) -> None:
    """Add a comment or an internal note."""
    portal.workflow.comment(person, delivery, text, internal=internal)


@group.command()
@on_delivery
def show(person: "Person", delivery: "Delivery") -> None:
    """Print a delivery with its results, sign-offs and audit trail, as JSON."""
    click.echo(json.dumps(portal.summary.as_json(person, delivery), indent=2, default=str))


@group.command("list")
@click.option("--all", "closed", is_flag=True, help="Include closed deliveries.")
@acting
def list_(person: "Person", closed: bool) -> None:
    """List the open deliveries, and those that are due and missing."""
    click.echo(portal.summary.list_text(person, closed=closed))
