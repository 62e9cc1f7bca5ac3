"""`etl schema`"""

import json

import click


@click.group("schema")
def command() -> None:
    """Print the JSON Schema of a report or a contract."""


@command.command()
def report() -> None:
    """The report that `etl run` prints."""
    from etl_defs.report.model import GraphRunReport

    schema = GraphRunReport.model_json_schema(mode="serialization")
    click.echo(json.dumps({"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}, indent=2))


@command.command()
def contract() -> None:
    """A delivery's contract, for an editor to check and complete."""
    from etl_defs.deliveries import contract_json_schema

    click.echo(json.dumps(contract_json_schema(), indent=2))
