"""`etl list`"""

import click


@click.command("list")
def command() -> None:
    """List the project's pipelines and contracts, with their parameters."""
    from etl_defs.catalogue import Catalogue
    from etl_defs.plan.params import PARAM_TYPES, shown_value

    for name, pipeline in Catalogue.find().pipelines.items():
        click.secho(name, bold=True)
        if pipeline.about.purpose:
            click.echo(f"  {pipeline.about.purpose}")
        params = pipeline.plan().params.values()
        for param in params:
            default = shown_value(param.default)
            need = "required" if param.required else "optional" if default is None else f"default {default}"
            padded = param.name.ljust(max(len(other.name) for other in params))
            click.echo(f"    -p {padded}  {param.help or PARAM_TYPES[param.type].words} ({need})")
