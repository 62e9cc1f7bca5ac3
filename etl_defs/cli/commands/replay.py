"""`etl replay`"""

from typing import TYPE_CHECKING

import click

from etl_defs.cli.envelopes import place_of, runs_option, table_option
from etl_defs.cli.running import ReportingCommand, exit_with_report, parse_params

if TYPE_CHECKING:
    from etl_defs.report.model import GraphRunReport


@click.command("replay", cls=ReportingCommand)
@click.argument("name")
@click.argument("file")
@table_option
@runs_option
@click.option("-p", "--param", "params", multiple=True, metavar="KEY=VALUE", help="A parameter, as for `etl run`.")
@click.option("--append", is_flag=True, help="Feed appending sinks too. A second replay would add the records twice.")
@click.option("--node", "nodes", multiple=True, metavar="ID", help="Replay only the records that failed in this node.")
@click.option(
    "--type",
    "types",
    multiple=True,
    metavar="COLUMN=TYPE",
    help="A column's DuckDB type, where the replay asks for it.",
)
@click.option("--show-values", is_flag=True, help="Print a fatal error in full, although it may quote a record.")
def command(
    name: str,
    file: str,
    table: str | None,
    runs: tuple[str, ...],
    params: tuple[str, ...],
    append: bool,
    nodes: tuple[str, ...],
    types: tuple[str, ...],
    show_values: bool,
) -> None:
    """Send failed records back in at the node that refused them, and print the report.

    FILE holds envelopes, or is a workbook from `etl rejects --workbook`. With --table, it is a database's URL.
    Joins read their other input again.
    A replay never feeds a replacing sink, or anything below a group_by or a query. It names the sinks that it
    leaves out.
    """

    def launch() -> "GraphRunReport":
        from etl_defs.catalogue import Catalogue
        from etl_defs.cli.progress import ConsoleProgress
        from etl_defs.engine.staging.folder import scratch_database
        from etl_defs.orchestration.launch import launch
        from etl_defs.replay.replaying import replay_of

        with scratch_database() as db:
            pipeline, values = Catalogue.find().pipeline(name), parse_params(params)
            place = place_of(file, table)
            replay = replay_of(
                db, pipeline, place, values, append=append, only=nodes, runs=runs, types=parse_params(types)
            )
            for note in replay.notes:
                click.echo(note, err=True)
            config = {"show_values": show_values}
            return launch(replay, values, reporters=[ConsoleProgress()], report_config=config)

    exit_with_report(name, launch)
