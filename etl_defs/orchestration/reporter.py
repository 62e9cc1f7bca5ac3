"""The resource that emits a run's progress and its report."""

import logging
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path

import dagster as dg
from pydantic import Field

from etl_defs.connectors import s3
from etl_defs.engine.diagnosis import frames_of
from etl_defs.report.model import GraphRunReport
from etl_defs.report.progress import ProgressFile, ProgressReporter

CALLERS_REPORTERS: ContextVar[Sequence[ProgressReporter]] = ContextVar("reporters", default=())
"""Python objects cannot pass through a run's config, so a caller in this process leaves them here."""


class ReportResource(dg.ConfigurableResource[None]):
    """Emits the report, once a run. It is always in the run's event log as well."""

    folder: str | None = Field(None, description="Gets <pipeline>/<run id>.json. The default is ETL_REPORTS")
    progress: str | None = Field(None, description="A JSON file that is rewritten as the run goes on")
    stdout: bool = Field(True, description="Print the report")
    show_values: bool = Field(False, description="Print a fatal error in full, although it may quote a record")

    def reporters(self) -> list[ProgressReporter]:
        return [*CALLERS_REPORTERS.get(), *([ProgressFile(Path(self.progress))] if self.progress else [])]

    def emit(self, report: GraphRunReport, detail: str, log: logging.Logger) -> None:
        """The run is over by now, so nothing here can change its status."""
        if self.stdout:
            print(report.to_json(), flush=True)
        if detail and self.show_values:
            print(detail, file=sys.stderr)
        if detail and (folder := os.environ.get("ETL_ERROR_DIR")):
            attempt(lambda: _keep_privately(Path(folder) / f"{report.run_id}.txt", detail), "ETL_ERROR_DIR", log)
        if reports := self.folder or os.environ.get("ETL_REPORTS"):
            url = f"{reports.rstrip('/')}/{report.pipeline}/{report.run_id}.json"
            attempt(lambda: _save(url, report), f"Saving the report as {url}", log)


def attempt(call: Callable[[], object], what: str, log: logging.Logger) -> None:
    try:
        call()
    except Exception as error:
        with suppress(Exception):  # The event log may have failed too.
            log.warning(f"{what} failed, which does not fail the run.\n{frames_of(error)}")


def _save(url: str, report: GraphRunReport) -> None:
    if s3.is_s3(url):
        s3.filesystem().pipe_file(url, report.to_json().encode())
    else:
        ProgressFile(Path(url)).on_run_end(report)


def _keep_privately(path: Path, text: str) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.touch(mode=0o600, exist_ok=False)
    path.write_text(text, encoding="utf-8")
