"""`etl init`"""

from pathlib import Path

import click


@click.command("init")
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
def command(folder: Path) -> None:
    """Lay out a working project in FOLDER, with the reference pipelines. It overwrites nothing."""
    from etl_defs.cli.starter import lay_out

    lay_out(folder)
    click.echo(f"Made a project in {folder}. Next:\n\n  cd {folder}\n  etl list\n  etl run orders-enriched-daily")
