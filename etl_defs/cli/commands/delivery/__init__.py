"""`etl delivery`"""

import click

from etl_defs.cli.commands.delivery import check, periods, verify, waivers, workflow, workspace

_ON_THE_STORE = (workflow, waivers, periods, workspace)


@click.group(
    "delivery",
    commands=[
        check.check,
        verify.verify,
        *(each for module in _ON_THE_STORE for each in module.group.commands.values()),
    ],
)
def command() -> None:
    """Check deliveries, and take them from upload to export.

    `check` and `verify` store nothing. The other commands work on the portal's store.
    """
