"""The entry point, which finds the commands and tells errors without a traceback."""

import gc
import pkgutil
from importlib import import_module
from typing import Any

import click
from dotenv import find_dotenv, load_dotenv

from etl_defs.cli import commands
from etl_defs.errors import EtlError, nearest


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(module.name for module in pkgutil.iter_modules(commands.__path__))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in self.list_commands(ctx):
            ctx.fail(f'There is no command "{cmd_name}". {nearest(cmd_name, self.list_commands(ctx))}')
        command: click.Command = import_module(f"{commands.__name__}.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except EtlError as error:
            raise click.ClickException(error.message) from None


@click.group("etl", cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="etl-defs")
def main() -> None:
    """Pipelines and file deliveries, with every record accounted for.

    Start with `etl init my-project`, then `etl list` inside it.
    """
    # Most of a short run is imports, whose objects never die. Looking through them less often saves a fifth of it.
    gc.set_threshold(100_000)
    load_dotenv(find_dotenv(usecwd=True))
