"""`etl delivery check`"""

import signal
import sys
from functools import partial
from pathlib import Path

import click

from etl_defs import deliveries
from etl_defs.cli.commands.delivery.shared import context_values
from etl_defs.errors import CancelledError, EtlError
from etl_defs.stdout import stdout_to_stderr


@click.command()
@click.argument("contract", type=click.Path(path_type=Path))
@click.argument("files", nargs=-1, metavar="[ROLE=]FILE...")
@click.option("--period", metavar="P", help="2026, 2026-Q1, 2026-03 or FROM..TO, for $period_start and $period_end.")
@click.option("--provider", metavar="NAME", help="Who delivers, for $provider.")
@click.option("--context", multiple=True, metavar="KEY=VALUE", help="A further value for the contract's SQL, as $KEY.")
@click.option("--layout", metavar="NAME", help="The contract's layout in which the files come.")
@click.option(
    "--previous",
    type=click.Path(path_type=Path),
    metavar="PACKAGE",
    help="The provider's package for the period before, if the contract reads it.",
)
@click.option("--first-period", is_flag=True, help="There is no such package, since this is the provider's first.")
@click.option("--out", type=click.Path(path_type=Path), metavar="DIR", help="Write the tables and all violations here.")
@click.option(
    "--package",
    type=click.Path(path_type=Path),
    metavar="PATH",
    help="Unless blocked, write a Data Package that is marked as not approved: a folder, or a .zip.",
)
def check(
    contract: Path,
    files: tuple[str, ...],
    period: str | None,
    provider: str | None,
    context: tuple[str, ...],
    layout: str | None,
    previous: Path | None,
    first_period: bool,
    out: Path | None,
    package: Path | None,
) -> None:
    """Check files against a contract, without a server.

    Standard output is one JSON object, and standard error a summary for people. The exit code is 1 when the
    delivery is blocked. A file's name decides its role, unless it is given as ROLE=FILE.

    \b
    Example:
      etl delivery check contract.yaml journal.csv rent_roll=rents.xlsx --period 2026-03 --out out
    """
    from etl_defs.deliveries.results.summary import summary_of

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with stdout_to_stderr():
        try:
            run = partial(deliveries.check.check_and_package, package) if package else deliveries.check_delivery
            result = run(
                contract,
                list(map(deliveries.DeliveredFile.parse, files)),
                period=None if period is None else deliveries.Period.parse(period),
                provider=provider,
                context=context_values(context),
                layout=layout,
                previous=previous,
                first_period=first_period,
                out=out,
            )
        except KeyboardInterrupt:
            result = deliveries.check.unfinished(contract, CancelledError("The run was cancelled."))
        except EtlError as error:
            result = deliveries.check.unfinished(contract, error)

    click.echo(result.model_dump_json(indent=2).encode())
    click.echo(summary_of(result), err=True)
    if any(violation.rule == "missing_previous" for violation in result.violations):
        click.echo("Give that delivery's package as --previous PACKAGE, or say --first-period.", err=True)
    if previous and result.error_class != "system" and not deliveries.read_package(previous).approved:
        click.echo(f"Nobody has approved {previous}. The approved figures may differ.", err=True)
    if package:
        click.echo("No package was written." if result.health == "blocked" else f"The package is {package}.", err=True)
    sys.exit(result.health == "blocked")
