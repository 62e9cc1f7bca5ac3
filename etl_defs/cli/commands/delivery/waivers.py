"""The `etl delivery` commands for waivers."""

from typing import TYPE_CHECKING

import click

from etl_defs import portal
from etl_defs.cli.commands.delivery.shared import REVISION, changing, on_delivery

if TYPE_CHECKING:
    from etl_defs.portal.store.models import Delivery, Person

group = click.Group()
_RULE = click.option("--rule", metavar="ID", required=True, help="A rule with `waivable: true`.")
_REASON = click.option("--reason", required=True, help="Why. Both sides see it.")


@group.command()
@on_delivery
def waivable(person: "Person", delivery: "Delivery") -> None:
    """List the violations that block a delivery and could be waived."""
    click.echo(portal.summary.waivable_text(delivery))


@group.command("request-waiver")
@on_delivery
@REVISION
@_RULE
@_REASON
def request_waiver(person: "Person", delivery: "Delivery", revision: int, rule: str, reason: str) -> None:
    """Ask the approvers to accept a rule's violations."""
    portal.workflow.request_waiver(person, delivery, revision, rule, reason)
    click.echo(portal.summary.status_text(delivery))


@group.command()
@changing
@REVISION
@_RULE
@_REASON
@click.option("--violation", multiple=True, metavar="ID", help="Only this one, as `waivable` lists it. Repeatable.")
def waive(
    person: "Person", delivery: "Delivery", revision: int, rule: str, reason: str, violation: tuple[str, ...]
) -> None:
    """Accept a rule's violations, so that they no longer block. Exits with 1 if others still do."""
    portal.workflow.waive(person, delivery, revision, rule, reason, violation or None)


@group.command("decline-waiver")
@on_delivery
@_RULE
@_REASON
def decline_waiver(person: "Person", delivery: "Delivery", rule: str, reason: str) -> None:
    """Answer a request for a waiver with no."""
    portal.workflow.decline_waiver(person, delivery, rule, reason)
    click.echo(portal.summary.status_text(delivery))


@group.command("revoke-waiver")
@changing
@click.argument("waiver", type=int)
@_REASON
def revoke_waiver(person: "Person", delivery: "Delivery", waiver: int, reason: str) -> None:
    """End a waiver, by the number that `show` gives it. That voids the sign-offs."""
    portal.workflow.revoke_waiver(person, delivery, waiver, reason)
