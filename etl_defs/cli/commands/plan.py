"""`etl plan`"""

import json

import click


@click.command("plan")
@click.argument("name")
@click.option(
    "--format",
    "format_",
    type=click.Choice(["json", "mermaid"]),
    default="json",
    show_default=True,
    help="Mermaid is a diagram to paste into a pull request.",
)
def command(name: str, format_: str) -> None:
    """Print a pipeline's nodes, edges and columns.

    NAME is a pipeline, a sub-pipeline or a contract. It needs no data and no credentials.
    """
    from etl_defs.plan.mermaid import mermaid_of
    from etl_defs.stdout import stdout_to_stderr
    from etl_defs.versions.subject import subjects

    with stdout_to_stderr():
        (subject,) = subjects([name])
        document = subject.document
    click.echo(mermaid_of(document) if format_ == "mermaid" else json.dumps(document, indent=2, ensure_ascii=False))
