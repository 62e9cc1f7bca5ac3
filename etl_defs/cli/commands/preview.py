"""`etl preview`"""

from typing import TYPE_CHECKING

import click

from etl_defs.cli.running import for_the_command_line, parse_params
from etl_defs.stdout import stdout_to_stderr

if TYPE_CHECKING:
    import pyarrow as pa


@click.command("preview")
@click.argument("name")
@click.argument("node")
@click.option("-p", "--param", "params", multiple=True, metavar="KEY=VALUE", help="A parameter, as for `etl run`.")
@click.option("-n", "--limit", type=click.IntRange(0), default=20, show_default=True, help="The most records to print.")
@click.option("--show-values", is_flag=True, help="Print a fatal error in full, although it may quote a record.")
def command(name: str, node: str, params: tuple[str, ...], limit: int, show_values: bool) -> None:
    """Print the records that come out of a node, and the failures so far.

    Only the nodes that it needs run. No sink is written, and no watermark moves.

    \b
    Example:
      etl preview orders-enriched-daily enrich
    """
    from etl_defs.catalogue import Catalogue
    from etl_defs.cli.tables import print_failures
    from etl_defs.orchestration.preview import look_at

    with stdout_to_stderr():
        result = look_at(Catalogue.find().pipeline(name), node, parse_params(params), limit, show_values=show_values)
    if not result.report.error:
        _print_records(result.records)
        click.echo(f"{result.records.num_rows:,} of {result.total:,} records")
    if result.failures:
        click.echo(f"\n{sum(group.envelopes for group in result.failures):,} failed so far:")
        print_failures(result.failures)
    if error := result.report.error:
        place = f"{error.node_id}: " if error.node_id else ""
        raise click.ClickException(place + for_the_command_line(error.message))


def _print_records(records: "pa.Table") -> None:
    """DuckDB spells the values, since Python cannot hold them all."""
    from etl_defs.cli.tables import print_table
    from etl_defs.database import Database

    if records.num_columns:
        with Database() as db:
            relation = db.connection.from_arrow(records)
            rows = relation.select("COLUMNS(*)::VARCHAR").fetchall()
        print_table(records.column_names, rows)
