"""`etl delivery`"""

import click

from etl_defs.cli.commands.delivery import check, verify, workflow, workspace


@click.group(
    "delivery",
    commands=[check.check, verify.verify, *workflow.group.commands.values(), *workspace.group.commands.values()],
)
def command() -> None:
    """Check deliveries, and take them from upload to export.

    `check` and `verify` store nothing. The other commands work on the portal's store.
    """
