"""`etl delivery`"""

import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from etl_defs.cli.delivery_workflow import COMMANDS
from etl_defs.errors import CancelledError, ConfigError, EtlError
from etl_defs.stdout import stdout_to_stderr

if TYPE_CHECKING:
    from etl_defs.deliveries import CheckResult


@click.group("delivery", commands=COMMANDS)
def command() -> None:
    """Check deliveries, and take them from upload to export.

    `check` and `verify` store nothing. The other commands work on the portal's store.
    """


@command.command()
@click.argument("contract", type=click.Path(path_type=Path))
@click.argument("files", nargs=-1, metavar="[ROLE=]FILE...")
@click.option("--period", metavar="P", help="2026, 2026-Q1, 2026-03 or FROM..TO, for $period_start and $period_end.")
@click.option("--provider", metavar="NAME", help="Who delivers, for $provider.")
@click.option("--context", multiple=True, metavar="KEY=VALUE", help="A further value for the contract's SQL, as $KEY.")
@click.option("--out", type=click.Path(path_type=Path), metavar="DIR", help="Write the tables and all violations here.")
@click.option(
    "--package",
    type=click.Path(path_type=Path),
    metavar="PATH",
    help="Unless blocked, write a Data Package that is marked as not approved: a folder, or a .zip.",
)
def check(contract: Path, **options: Any) -> None:
    """Check files against a contract, without a server.

    Standard output is one JSON object, and standard error a summary for people. The exit code is 1 when the
    delivery is blocked. A file's name decides its role, unless it is given as ROLE=FILE.

    \b
    Example:
      etl delivery check contract.yaml journal.csv rent_roll=rents.xlsx --period 2026-03 --out out
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with stdout_to_stderr():
        try:
            result = _checked(contract, **options)
        except KeyboardInterrupt:
            result = _failed(contract, CancelledError("The run was cancelled."))
        except EtlError as error:
            result = _failed(contract, error)

    from etl_defs.deliveries.summary import summary_of

    click.echo(result.model_dump_json(indent=2).encode())
    click.echo(summary_of(result), err=True)
    if options["package"]:
        written = "No package was written." if result.health == "blocked" else f"The package is {options['package']}."
        click.echo(written, err=True)
    sys.exit(result.health == "blocked")


def _checked(
    contract: Path,
    files: tuple[str, ...],
    period: str | None,
    provider: str | None,
    context: tuple[str, ...],
    out: Path | None,
    package: Path | None,
) -> "CheckResult":
    from contextlib import nullcontext
    from tempfile import TemporaryDirectory

    from etl_defs.deliveries import DeliveredFile, Period, check_delivery, load_contract, write_package
    from etl_defs.deliveries.package import ensure_replaceable

    if not all(pair.partition("=")[0] and "=" in pair for pair in context):
        raise ConfigError("A context value is given as --context KEY=VALUE.")
    about: dict[str, Any] = {
        "period": None if period is None else Period.parse(period),
        "provider": provider,
        "context": dict(pair.split("=", 1) for pair in context),
    }
    if package:
        ensure_replaceable(package)
    with TemporaryDirectory() if package and not out else nullcontext() as temporary:
        results = Path(temporary) if temporary else out
        result = check_delivery(contract, list(map(DeliveredFile.parse, files)), out=results, **about)
        if package and results and result.health != "blocked":
            write_package(package, load_contract(contract), results, omissions=result.omissions, **about)
    return result


def _failed(contract: Path, error: EtlError) -> "CheckResult":
    from etl_defs.deliveries.check import unfinished
    from etl_defs.report.failure import build_failed_report

    return unfinished(build_failed_report(contract.stem, error))


@command.command()
@click.argument("package", type=click.Path(path_type=Path))
def verify(package: Path) -> None:
    """Check a package's files against their hashes, offline.

    PACKAGE is a folder or a .zip. The exit code is 1 if a file has changed, is missing or was added.
    """
    from etl_defs.deliveries.verify import read_descriptor, verify_package

    if problems := verify_package(package):
        raise click.ClickException("\n".join(["The package is not intact.", *problems]))
    descriptor = read_descriptor(package)
    state = "approved" if descriptor.get("approved") is True else "not approved"
    click.echo(f"The package is intact: all {len(descriptor['resources'])} files match their hashes. It is {state}.")
