"""What the commands that run a pipeline share: one report on standard output, and progress on standard error."""

import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import click

from etl_defs.errors import CancelledError, ConfigError, EtlError
from etl_defs.stdout import stdout_to_stderr

if TYPE_CHECKING:
    from etl_defs.report.model import GraphRunReport


class ReportingCommand(click.Command):
    """Answers a wrong command line with a report too."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        name = args[0] if args and not args[0].startswith("-") else ""
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            message = f"{error.format_message()} See `{ctx.command_path} --help`."

        def refuse() -> NoReturn:
            raise ConfigError(message)

        return exit_with_report(name, refuse)


def parse_params(pairs: Sequence[str]) -> dict[str, str]:
    params: dict[str, str] = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not equals:
            raise ConfigError("A parameter is given as -p NAME=VALUE.")
        if name in params:
            raise ConfigError(f'The parameter "{name}" is given twice.')
        params[name] = value
    return params


def exit_with_report(name: str, launch: Callable[[], "GraphRunReport"], progress: Path | None = None) -> NoReturn:
    """Prints exactly one report, whatever `launch` prints or raises, and also after a signal."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    failure: BaseException | None = None
    with stdout_to_stderr():
        try:
            report = launch()
        except KeyboardInterrupt:
            failure = CancelledError("The run was cancelled.")
        except (Exception, SystemExit) as error:
            failure = error
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        signal.signal(signal.SIGINT, signal.SIG_IGN)

        from etl_defs.engine.diagnosis import frames_of
        from etl_defs.graph.pipeline import told_in_full
        from etl_defs.report.failure import build_failed_report
        from etl_defs.report.progress import ProgressFile
        from etl_defs.report.text import closing_line

        if failure:
            if not isinstance(failure, EtlError):
                print(frames_of(failure), file=sys.stderr)
                failure = ConfigError(told_in_full(failure))
            report = build_failed_report(name, failure)
        if progress and not report.nodes:  # No graph started, so nothing has replaced an earlier run's progress.
            with suppress(OSError):
                ProgressFile(progress).on_run_end(report)
    print(report.to_json(), flush=True)
    print(closing_line(report), file=sys.stderr)
    sys.exit(0 if report.ok else 1)
