"""`etl contract`"""

from pathlib import Path

import click


@click.group("contract")
def command() -> None:
    """Draft contracts for deliveries, and make templates from them."""


@command.command()
@click.argument("files", nargs=-1, required=True, metavar="FILE...", type=click.Path(path_type=Path))
@click.option("--encoding", metavar="NAME", help="The encoding of the samples, if it is not UTF-8.")
def infer(files: tuple[Path, ...], encoding: str | None) -> None:
    """Draft a contract from sample files, and print it.

    \b
    Example:
      etl contract infer journal.csv rent_roll.xlsx > contract.yaml
    """
    from etl_defs.deliveries.contract.infer import infer_contract

    click.echo(infer_contract(files, encoding=encoding).encode(), nl=False)


@command.command()
@click.argument("contract", type=click.Path(path_type=Path))
@click.option(
    "--out",
    "-o",
    type=click.Path(path_type=Path, dir_okay=False),
    metavar="FILE",
    help="By default, NAME-template.xlsx.",
)
@click.option("--layout", metavar="NAME", help="Use the sheets and column names of one of the contract's layouts.")
def template(contract: Path, out: Path | None, layout: str | None) -> None:
    """Write an empty workbook for providers to fill in, with a sheet for each role."""
    from etl_defs.deliveries import load_contract, write_template
    from etl_defs.scratch import translating_write_errors

    loaded = load_contract(contract).in_layout(layout)
    out = out or Path(f"{loaded.name}-template.xlsx")
    if out.exists():
        raise click.ClickException(f"{out} exists, and may have been filled in. Remove it, or name another with --out.")
    with translating_write_errors(out):
        write_template(loaded, out)
    click.echo(out)
