"""What the commands that run a pipeline share: one report on standard output, and progress on standard error."""

import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import click

from etl_defs.engine.signals import CANCELLING, signals_held
from etl_defs.errors import CancelledError, ConfigError, EtlError
from etl_defs.imports import importing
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


def for_the_command_line(message: str) -> str:
    """The library's advice names no option, since its caller may have no command line."""
    from etl_defs.engine.diagnosis import SHOW_VALUES
    from etl_defs.plan.params import GIVE_PARAMS

    show_values = "The full text may quote a record: run with --show-values, or set ETL_ERROR_DIR, to see it."
    return message.replace(SHOW_VALUES, show_values).replace(GIVE_PARAMS, "Give each as -p NAME=VALUE.")


def exit_with_report(name: str, launch: Callable[[], "GraphRunReport"], progress: Path | None = None) -> NoReturn:
    """Prints exactly one report, whatever `launch` prints or raises, and also after a signal."""
    with stdout_to_stderr():
        ending = _ending_of(launch)

        from etl_defs.engine.diagnosis import frames_of
        from etl_defs.graph.pipeline import describe_error
        from etl_defs.report.failure import build_failed_report
        from etl_defs.report.progress import ProgressFile
        from etl_defs.report.text import closing_line

        if isinstance(ending, BaseException) and not isinstance(ending, EtlError):
            print(frames_of(ending), file=sys.stderr)
            ending = ConfigError(describe_error(ending))
        report = build_failed_report(name, ending) if isinstance(ending, BaseException) else ending
        if report.error:
            report.error.message = for_the_command_line(report.error.message)
        if progress and not report.nodes:  # No graph started, so nothing has replaced an earlier run's progress.
            with suppress(OSError):
                ProgressFile(progress).on_run_end(report)
    print(report.to_json(), flush=True)
    print(closing_line(report), file=sys.stderr)
    sys.exit(0 if report.ok else 1)


def _ending_of(launch: Callable[[], "GraphRunReport"]) -> "GraphRunReport | BaseException":
    """What `launch` returns or raises. From then on signals are ignored, so that the report comes out whole."""
    cancelled = False

    def cancel(*_: object) -> None:
        nonlocal cancelled
        cancelled = True
        if ending is None:
            signal.alarm(1)  # Code that is being imported may swallow the exception, so it comes again.
            raise KeyboardInterrupt

    ending: GraphRunReport | BaseException | None = None
    try:
        signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGINT))
        for number in CANCELLING:
            signal.signal(number, cancel)
        with signals_held(), importing():  # The report needs these, and half an import cannot be finished later.
            import_module("etl_defs.orchestration.launch")
        ending = launch()
    except BaseException as error:
        ending = error
    for number in (*CANCELLING, signal.SIGALRM):
        signal.signal(number, signal.SIG_IGN)
    if cancelled and (isinstance(ending, BaseException) or not ending.nodes):
        return CancelledError("The run was cancelled.")
    return ending
