"""`etl docs`"""

from contextlib import suppress
from pathlib import Path

import click

FILE = click.Path(dir_okay=False, path_type=Path)


@click.command("docs")
@click.option("--out", required=True, type=click.Path(file_okay=False, path_type=Path), help="The pages' folder.")
@click.option("--report", "reports", type=FILE, multiple=True, help="Show this run on its pipeline's page. Repeatable.")
@click.option("--follow", type=FILE, help="Until Ctrl+C, keep the pages up with this file of `etl run --progress`.")
def command(out: Path, reports: tuple[Path, ...], follow: Path | None) -> None:
    """Write a web page for each pipeline, sub-pipeline and contract.

    A page has the graph, the contracts, the routes of errors and the versions. It is one file, and works offline.
    Pages that it wrote earlier, for what has since left the catalogue, are deleted.
    """
    from etl_defs.pages.site import relay, write_site
    from etl_defs.report.saved import read_report
    from etl_defs.versions.subject import subjects

    index = write_site(subjects(), out, [read_report(path) for path in reports], follow=bool(follow))
    click.echo(f"Open {index.resolve().as_uri()}")
    if follow:
        click.echo(f"Following {follow}. Press Ctrl+C to stop.")
        with suppress(KeyboardInterrupt):
            relay(follow, out)
