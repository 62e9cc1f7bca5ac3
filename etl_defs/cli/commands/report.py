"""`etl report`"""

from pathlib import Path

import click


@click.command("report")
@click.argument("report", type=click.Path(dir_okay=False, allow_dash=True, path_type=Path))
def command(report: Path) -> None:
    """Print a saved report as a table, with the slowest node marked.

    REPORT is what `etl run` or `etl delivery check` printed, or - for standard input.
    """
    from etl_defs.report.saved import print_report, read_report

    print_report(read_report(report))
