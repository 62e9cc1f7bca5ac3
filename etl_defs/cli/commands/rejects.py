"""`etl rejects`"""

from pathlib import Path

import click


@click.command("rejects")
@click.argument("envelopes", nargs=-1, required=True, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--workbook",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE.xlsx",
    help="Write the records to a new workbook, for correcting.",
)
def command(envelopes: tuple[Path, ...], workbook: Path | None) -> None:
    """Sum up failed records by node and reason.

    ENVELOPES are files that a dead-letter sink or a catch branch wrote. The examples quote their values.

    \b
    Example:
      etl rejects rejected-*.parquet --workbook fix.xlsx
    """
    from etl_defs.cli.tables import print_failures
    from etl_defs.engine.staging.folder import scratch_database
    from etl_defs.replay.rejects import read_envelopes
    from etl_defs.replay.workbook import write_for_correcting

    if workbook and workbook.suffix.lower() != ".xlsx":
        raise click.BadParameter("Its name must end in .xlsx.", param_hint="--workbook")
    if workbook and workbook.exists():
        raise click.ClickException(f"{workbook} exists and may hold corrections. Remove it, or choose another name.")
    with scratch_database() as db:
        rejects = read_envelopes(db, envelopes)
        groups = rejects.groups(db)
        print_failures(groups)
        click.echo(f"{sum(group.envelopes for group in groups):,} in all")
        if workbook and rejects.nodes(db):
            write_for_correcting(db, rejects, workbook)
            click.echo(f"Correct the records in {workbook}, then send them back in with `etl replay`.")
        elif workbook:
            click.echo("There are no records to correct, so no workbook was written.")
