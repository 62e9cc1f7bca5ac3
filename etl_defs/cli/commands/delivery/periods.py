"""The `etl delivery` commands for all providers of a contract."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import click

from etl_defs import deliveries, portal
from etl_defs.cli.commands.delivery.shared import TARGET, acting, save

if TYPE_CHECKING:
    from etl_defs.portal.store.models import Person

group = click.Group()


@group.command()
@click.argument("contract")
@click.option("--periods", type=click.IntRange(1), default=6, show_default=True, help="How many, from the latest back.")
@click.option("--until", metavar="PERIOD", help="The latest period to show.")
@acting
def overview(person: "Person", contract: str, periods: int, until: str | None) -> None:
    """Show where each provider stands in each period, with the deliveries' numbers."""
    latest = deliveries.Period.parse(until) if until else None
    click.echo(portal.summary.overview_text(person, contract, periods, latest))


@group.command()
@click.argument("contract")
@acting
def trail(person: "Person", contract: str) -> None:
    """Print a contract's audit trail: assignments, reminders, moves and downloads."""
    click.echo(portal.summary.contract_trail_text(person, contract))


@group.command()
@click.argument("contract")
@acting
def remind(person: "Person", contract: str) -> None:
    """Mail the providers that are past a deadline."""
    click.echo(portal.workflow.remind(person, contract))


@group.command("update-all")
@click.argument("contract")
@acting
def update_all(person: "Person", contract: str) -> None:
    """Move all open deliveries to the current contract, catalogues and layouts, and wait for their checks."""
    for delivery in portal.workflow.update_all(person, contract):
        portal.wait_for(delivery)
        click.echo(portal.summary.status_text(delivery))


@group.command()
@click.argument("contract")
@click.argument("entity")
@click.argument("period")
@click.argument("target", type=TARGET)
@click.option("--allow-missing", is_flag=True, help="Go on without the providers that have no export.")
@acting
def consolidate(person: "Person", contract: str, entity: str, period: str, target: Path, allow_missing: bool) -> None:
    """Save an entity of all providers' current exports as one table: .csv, .xlsx or .parquet."""
    days, format_ = deliveries.Period.parse(period), target.suffix[1:].lower()
    with TemporaryDirectory() as folder:
        file, summary = portal.workflow.consolidate(
            person, contract, entity, days, format_, Path(folder), allow_missing=allow_missing
        )
        save(file.open("rb"), target)
    click.echo(summary, err=True)
