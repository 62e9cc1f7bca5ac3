import os
from contextlib import ExitStack

import click


@click.command("serve")
@click.option("--port", type=click.IntRange(1, 65535), default=8000, show_default=True, help="The port to listen on.")
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--demo", is_flag=True, help="Open a throwaway workspace with deliveries in every state.")
def command(port: int, host: str, demo: bool) -> None:
    """Start the delivery portal.

    It serves the contracts in the project's catalogue, and keeps its data in portal-data/. The first start prints
    a link for creating the first owner. The ETL_PORTAL_* variables choose PostgreSQL, S3, mail and the public address.
    """
    from etl_defs.portal.demo import throwaway_project
    from etl_defs.portal.store import open_store

    with ExitStack() as stack:
        project = stack.enter_context(throwaway_project()) if demo else None
        shown_host = {"0.0.0.0": "localhost", "::": "localhost"}.get(host, f"[{host}]" if ":" in host else host)
        os.environ["ETL_PORTAL_URL"] = os.environ.get("ETL_PORTAL_URL") or f"http://{shown_host}:{port}"
        open_store()
        from etl_defs.portal.demo.seed import seed
        from etl_defs.portal.store.models import Person
        from etl_defs.portal.web.accounts import set_up_link
        from etl_defs.portal.web.server import serve

        def greet() -> None:
            if project:
                click.echo("Checking the demo's deliveries...", err=True)
                click.echo(seed(project))
            else:
                click.echo(f"The portal is at {os.environ['ETL_PORTAL_URL']}")
                if not Person.objects.exists():
                    click.echo(f"Create the first owner at {set_up_link()}")
            click.echo("Press Ctrl-C to stop.")

        serve(host, port, greet)
