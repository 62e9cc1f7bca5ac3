"""The report that belongs to a fatal error."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, TypeVar
from uuid import uuid4

from etl_defs.errors import KINDS, ConfigError, EtlError, kind_of, redacted
from etl_defs.report.model import GraphRunReport, RunError

E = TypeVar("E", bound=BaseException)

_REPORT = "_etl_report"


def build_failed_report(
    pipeline: str,
    error: BaseException,
    *,
    params: Mapping[str, Any] | None = None,
    run_id: str | None = None,
    started_at: datetime | None = None,
) -> GraphRunReport:
    """Makes the report of a run that failed before its graph started.

    Args:
        pipeline: The pipeline's name.
        error: What stopped the run. Only an `EtlError` keeps its message, since another's may quote values.
        params: The run's parameters, as far as they are known.
        run_id: By default, a new one.
        started_at: By default, now.

    Example:
        >>> build_failed_report("orders", ConfigError("No token is set.")).status
        'failed'
    """
    safe = error if isinstance(error, EtlError) else redacted(error, ConfigError, "The run could not start")
    return GraphRunReport.of(
        run_id=run_id or str(uuid4()),
        pipeline=pipeline,
        started_at=started_at or datetime.now(UTC),
        params=dict(params or {}),
        error=RunError(type=kind_of(safe, ConfigError).__name__, message=safe.message),
        nodes=[],
        edges=[],
        metrics={},
        node_reports={},
    )


def error_of(report: GraphRunReport) -> EtlError:
    """The exception for a failed report, of its concrete type."""
    assert report.error
    return with_report(KINDS[report.error.type](report.error.message), report)


def with_report(error: E, report: GraphRunReport) -> E:
    """Lets `report_of` find the report of this error."""
    setattr(error, _REPORT, report)
    return error


def report_of(error: BaseException) -> GraphRunReport:
    """Gives the report of a run that failed.

    Args:
        error: What `run` raised.

    Raises:
        ValueError: The error did not end a run.

    Example:
        >>> try:
        ...     run(orders)
        ... except EtlError as error:
        ...     print(report_of(error).to_json())
    """
    report: GraphRunReport | None = getattr(error, _REPORT, None)
    if report is None:
        raise ValueError("This error did not end a run, so it has no report. See build_failed_report.") from error
    return report
