"""`etl rejects`"""

from pathlib import Path

import click

from etl_defs.cli.envelopes import place_of, runs_option, table_option


@click.command("rejects")
@click.argument("envelopes", nargs=-1, required=True)
@table_option
@runs_option
@click.option(
    "--workbook",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE.xlsx",
    help="Write the records to a new workbook, for correcting.",
)
def command(envelopes: tuple[str, ...], table: str | None, runs: tuple[str, ...], workbook: Path | None) -> None:
    """Sum up failed records by node and reason.

    ENVELOPES are files that a dead-letter sink or a catch branch wrote, or with --table a database's URL.
    The examples quote their values.

    \b
    Example:
      etl rejects rejected-*.parquet --workbook fix.xlsx
      etl rejects "$WAREHOUSE_URL" --table rejects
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
        rejects = read_envelopes(db, [place_of(each, table) for each in envelopes], runs)
        groups = rejects.groups(db)
        print_failures(groups)
        click.echo(f"{sum(group.envelopes for group in groups):,} in all")
        if workbook and rejects.nodes(db):
            write_for_correcting(db, rejects.once_each(db), workbook)
            click.echo(f"Correct the records in {workbook}, then send them back in with `etl replay`.")
        elif workbook:
            click.echo("There are no records to correct, so no workbook was written.")
