"""`etl run`"""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from etl_defs.cli.running import ReportingCommand, exit_with_report, parse_params
from etl_defs.errors import ConfigError

if TYPE_CHECKING:
    from etl_defs.report.model import GraphRunReport


@click.command("run", cls=ReportingCommand)
@click.argument("name")
@click.option("-p", "--param", "params", multiple=True, metavar="KEY=VALUE", help="A parameter. `etl list` shows them.")
@click.option(
    "--after", type=click.Path(path_type=Path), metavar="REPORT", help="Go on from the watermarks in this report."
)
@click.option("--resume", is_flag=True, help="Go on from the last comparable run in Dagster's history.")
@click.option(
    "--executor",
    type=click.Choice(["in-process", "multiprocess", "celery"]),
    default="in-process",
    show_default=True,
    envvar="ETL_EXECUTOR",
    show_envvar=True,
    help="multiprocess runs branches side by side, and celery on a cluster's workers.",
)
@click.option(
    "--progress", type=click.Path(path_type=Path), metavar="FILE", help="Keep the run's progress in this JSON file."
)
@click.option("--show-values", is_flag=True, help="Print a fatal error in full, although it may quote a record.")
@click.option("-v", "--verbose", is_flag=True, help="Show Dagster's events too.")
def command(
    name: str,
    params: tuple[str, ...],
    after: Path | None,
    resume: bool,
    executor: str,
    progress: Path | None,
    show_values: bool,
    verbose: bool,
) -> None:
    """Run a pipeline and print its report.

    Standard output is exactly one JSON object, whatever happens. The exit code is 0 for the statuses
    success and partial, and 1 for failed. If DAGSTER_HOME is set, the run is recorded there.

    \b
    Example:
      etl run orders-from-files -p orders=orders.csv -p customers=customers.csv -p out=out
    """

    def launch() -> "GraphRunReport":
        from dagster import build_reconstructable_job

        from etl_defs.catalogue import Catalogue
        from etl_defs.cli.progress import ConsoleProgress
        from etl_defs.orchestration.launch import launch

        pipeline, job = Catalogue.find().pipeline(name), None
        if executor != "in-process":
            job = build_reconstructable_job("etl_defs.catalogue", "job_named", (name,))
        return launch(
            pipeline,
            parse_params(params),
            after=_report_in(after) if after else None,
            resume=resume,
            reporters=[ConsoleProgress()],
            verbose=verbose,
            report_config={"show_values": show_values, "progress": progress and str(progress)},
            executor=executor,
            reloadable=job,
        )

    exit_with_report(name, launch, progress)


def _report_in(path: Path) -> "GraphRunReport":
    from etl_defs.report.model import GraphRunReport

    try:
        content = path.read_bytes()
    except OSError as error:
        raise ConfigError(f"Cannot read the report {path}: {error.strerror}. A first run needs no --after.") from None
    if not content:
        raise ConfigError(f"The report {path} is empty. The shell empties a file that the output is redirected to.")
    try:
        return GraphRunReport.model_validate_json(content)
    except ValueError:
        raise ConfigError(f"{path} is not the report of a run.") from None
