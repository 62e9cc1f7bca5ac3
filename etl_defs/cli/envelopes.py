"""How `etl rejects` and `etl replay` are told where envelopes are."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from etl_defs.errors import ConfigError

if TYPE_CHECKING:
    from etl_defs.replay.rejects import EnvelopeTable

table_option = click.option(
    "--table", metavar="NAME", help="Read this table. Give its database's URL in place of a file."
)
runs_option = click.option("--run", "runs", multiple=True, metavar="ID", help="Take only the envelopes of this run.")


def place_of(argument: str, table: str | None) -> "Path | EnvelopeTable":
    from etl_defs.replay.rejects import EnvelopeTable

    if table:
        return EnvelopeTable(argument, table)
    if "://" in argument:  # It may hold a password, so no message repeats it.
        raise ConfigError("A database's URL needs --table NAME.")
    if not Path(argument).is_file():
        raise ConfigError(f"The file {argument} does not exist.")
    return Path(argument)
