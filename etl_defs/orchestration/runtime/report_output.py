"""Where a run's progress and report go, apart from Dagster's event log."""

import logging
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from etl_defs.connectors import s3
from etl_defs.engine.diagnosis import frames_of
from etl_defs.report.model import GraphRunReport
from etl_defs.report.progress import ProgressFile, ProgressReporter
from etl_defs.scratch import write_atomically


class ReportOutput:
    """Its arguments, but for `reporters`, are the config of the resource that emits the report."""

    def __init__(
        self,
        folder: str | None = None,
        progress: str | None = None,
        stdout: bool = True,
        show_values: bool = False,
        reporters: Sequence[ProgressReporter] = (),
    ) -> None:
        self._folder = folder
        self._stdout = stdout
        self._show_values = show_values
        self._reporters = [*reporters, *([ProgressFile(Path(progress))] if progress else [])]

    def notify(self, log: logging.Logger, event: str, *arguments: object) -> None:
        """A reporter need only have the methods that it cares about."""
        for reporter in self._reporters:
            method: Callable[..., object] | None = getattr(reporter, event, None)
            if method:
                with never_fatal("A progress reporter", log):
                    method(*arguments)

    def emit(self, report: GraphRunReport, detail: str, log: logging.Logger) -> None:
        """The run is over by now, so nothing here can change its status. `detail` may quote a record."""
        self.notify(log, "on_run_end", report)
        if self._stdout:
            print(report.to_json(), flush=True)
        if detail and self._show_values:
            print(detail, file=sys.stderr)
        if detail and (folder := os.environ.get("ETL_ERROR_DIR")):
            with never_fatal("ETL_ERROR_DIR", log):
                _append_privately(Path(folder) / f"{report.run_id}.txt", detail)
        if reports := self._folder or os.environ.get("ETL_REPORTS"):
            url = f"{reports.rstrip('/')}/{report.pipeline}/{report.run_id}.json"
            with never_fatal(f"Saving the report as {url}", log):
                _save(url, report)


@contextmanager
def never_fatal(what: str, log: logging.Logger) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        with suppress(Exception):  # The event log may have failed too.
            log.warning(f"{what} failed, which does not fail the run.\n{frames_of(error)}")


def _save(url: str, report: GraphRunReport) -> None:
    if s3.is_s3(url):
        s3.filesystem().pipe_file(url, report.to_json().encode())
    else:
        write_atomically(Path(url), report.to_json())


def _append_privately(path: Path, text: str) -> None:
    """Two pipelines may fail in one run."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW, 0o600)
    with os.fdopen(descriptor, "w", encoding="utf-8") as file:
        file.write(text)
