"""The `etl delivery` commands that follow a stored delivery through its life."""

import json
import shutil
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from etl_defs.cli import delivery_workspace
from etl_defs.cli.delivery_store import CONTEXT, Command, acting, echo_table, provider_named
from etl_defs.errors import ConfigError

if TYPE_CHECKING:
    from etl_defs.portal.models import Delivery, Person

_REVISION = click.option("--revision", type=int, required=True, help="The revision that you looked at.")
_TARGET = click.Path(dir_okay=False, path_type=Path)


def _on_delivery(command: Command) -> Command:
    """Adds the argument NUMBER, and passes the command the person and the delivery."""

    @acting
    @wraps(command)
    def run(person: "Person", number: int, **options: Any) -> None:
        from etl_defs.portal.models import Delivery

        if not (delivery := Delivery.objects.seen_by(person).filter(pk=number).first()):
            raise ConfigError(f"There is no delivery {number}. See `etl delivery list`.")
        command(person, delivery, **options)

    return click.argument("number", type=int)(run)


def _changing(command: Command) -> Command:
    """As `_on_delivery`. Then waits for the check or export, says where things stand, and exits with 1 if blocked."""

    @wraps(command)
    def run(person: "Person", delivery: "Delivery", **options: Any) -> None:
        from etl_defs.portal import jobs, summary

        command(person, delivery, **options)
        jobs.settle(delivery)
        for line in summary.lines(delivery):
            click.echo("".join(filter(str.isprintable, line)))
        if delivery.checked and delivery.health == "blocked":
            raise SystemExit(1)

    return _on_delivery(run)


def _workflow() -> Any:
    from etl_defs.portal import workflow

    return workflow


@click.command()
@click.argument("provider")
@click.argument("contract")
@click.argument("period")
@CONTEXT
@acting
def create(person: "Person", provider: str, contract: str, period: str, context: dict[str, str]) -> None:
    """Create a delivery, and print its number."""
    from etl_defs.deliveries import Period

    click.echo(_workflow().create(person, provider_named(provider), contract, Period.parse(period), context).pk)


@click.command()
@_changing
@click.argument("files", nargs=-1, required=True, metavar="[ROLE=]FILE...")
def upload(person: "Person", delivery: "Delivery", files: tuple[str, ...]) -> None:
    """Add or replace files, and wait for the check. Exits with 1 if the delivery is blocked."""
    from etl_defs.deliveries import DeliveredFile
    from etl_defs.portal.filing import stored_copy

    _workflow().require(person, "upload", delivery)
    arrivals = []
    for file in map(DeliveredFile.parse, files):
        if not file.path.is_file():
            raise ConfigError(f"There is no file {file.path}.")
        arrivals.append(stored_copy(file.path, file.role))
    _workflow().add_files(person, delivery, arrivals)


@click.command("assign-file")
@_changing
@click.argument("name")
@click.argument("roles", nargs=-1, required=True)
def assign_file(person: "Person", delivery: "Delivery", name: str, roles: tuple[str, ...]) -> None:
    """Give a role to an uploaded file whose name fits none. A workbook can have several."""
    _workflow().assign_file(person, delivery, name, roles)


@click.command("remove-file")
@_changing
@click.argument("name")
@click.argument("role", required=False)
def remove_file(person: "Person", delivery: "Delivery", name: str, role: str | None) -> None:
    """Take a file out of a delivery. ROLE is needed only if the name alone is ambiguous."""
    roles = [file.role for file in _workflow().files_of(delivery) if file.name == name]
    _workflow().remove_file(person, delivery, name, role or (roles[0] if len(roles) == 1 else None))


@click.command()
@_changing
def update(person: "Person", delivery: "Delivery") -> None:
    """Move a delivery to the current contract and catalogues."""
    _workflow().update_contract(person, delivery)


@click.command()
@_changing
@_REVISION
def confirm(person: "Person", delivery: "Delivery", revision: int) -> None:
    """Confirm that a delivery is complete and right."""
    _workflow().confirm(person, delivery, revision)


@click.command()
@_changing
@_REVISION
def approve(person: "Person", delivery: "Delivery", revision: int) -> None:
    """Approve a confirmed delivery."""
    _workflow().approve(person, delivery, revision)


@click.command("send-back")
@_changing
@click.argument("reason")
@_REVISION
def send_back(person: "Person", delivery: "Delivery", reason: str, revision: int) -> None:
    """Send a delivery back, which voids its sign-offs."""
    _workflow().send_back(person, delivery, revision, reason)


@click.command()
@_changing
@click.argument("reason")
def withdraw(person: "Person", delivery: "Delivery", reason: str) -> None:
    """Close a delivery that was made by mistake."""
    _workflow().withdraw(person, delivery, reason)


@click.command()
@_changing
@click.option("--package", type=_TARGET, help="Also save the package, a ZIP file, here.")
def export(person: "Person", delivery: "Delivery", package: Path | None) -> None:
    """Export an approved delivery as a Data Package."""
    from etl_defs.portal import jobs, stored

    _workflow().export(person, delivery, delivery.revision.number)
    jobs.settle(delivery)
    if not delivery.revision.export:
        raise ConfigError(delivery.entries.last().text)
    if package:
        _save(stored.package(person, delivery.revision), package)


@click.command()
@_on_delivery
@click.argument("what", type=click.Choice(["package", "violations"]))
@click.argument("target", type=_TARGET)
def download(person: "Person", delivery: "Delivery", what: str, target: Path) -> None:
    """Save a delivery's package (ZIP) or its violations (xlsx)."""
    from etl_defs.portal import stored

    revision = delivery.revision
    _save(stored.package(person, revision) if what == "package" else stored.violations(revision), target)


@click.command()
@_on_delivery
@click.argument("text")
@click.option("--internal", is_flag=True, help="Hide it from the provider.")
def comment(person: "Person", delivery: "Delivery", text: str, internal: bool) -> None:
    """Add a comment or an internal note."""
    _workflow().comment(person, delivery, text, internal=internal)


@click.command()
@_on_delivery
def show(person: "Person", delivery: "Delivery") -> None:
    """Print a delivery with its results, sign-offs and audit trail, as JSON."""
    from etl_defs.portal import summary

    click.echo(json.dumps(summary.described(person, delivery), indent=2, default=str))


@click.command("list")
@click.option("--all", "closed", is_flag=True, help="Include exported and withdrawn deliveries.")
@acting
def list_(person: "Person", closed: bool) -> None:
    """List the open deliveries, and those that are due and missing."""
    from etl_defs.portal import summary

    echo_table(summary.listed(person, closed=closed))


def _save(stream: Any, target: Path) -> None:
    try:
        with stream, target.open("wb") as file:
            shutil.copyfileobj(stream, file, 4_000_000)
    except OSError as error:
        raise ConfigError(f"Cannot write {target}: {error.strerror}.") from None


COMMANDS: list[click.Command] = [
    list_,
    show,
    create,
    upload,
    assign_file,
    remove_file,
    update,
    confirm,
    approve,
    send_back,
    withdraw,
    export,
    download,
    comment,
    *delivery_workspace.COMMANDS,
]
