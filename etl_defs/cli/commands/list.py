"""`etl list`"""

import click


@click.command("list")
def command() -> None:
    """List the project's pipelines and contracts, with their parameters."""
    from etl_defs.catalogue import Catalogue
    from etl_defs.graph.params import PARAM_TYPES

    for name, pipeline in Catalogue.find().pipelines.items():
        click.secho(name, bold=True)
        if pipeline.about.purpose:
            click.echo(f"  {pipeline.about.purpose}")
        params = pipeline.plan().params.values()
        for param in params:
            need = "required" if param.required else "optional" if param.default is None else f"default {param.default}"
            padded = param.name.ljust(max(len(other.name) for other in params))
            click.echo(f"    -p {padded}  {param.help or PARAM_TYPES[param.type].words} ({need})")
