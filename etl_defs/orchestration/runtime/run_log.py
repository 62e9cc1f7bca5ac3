"""What a pipeline writes to its Dagster run from outside a step's own events: tags, heartbeats and late news."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import dagster as dg

from etl_defs.orchestration import history, tags
from etl_defs.orchestration.asset_events import AssetEvent
from etl_defs.report.model import GraphRunReport

_Event = dg.DagsterEventType
_FALLBACK_LOGGER = logging.getLogger("etl")


@dataclass
class RunLog:
    instance: dg.DagsterInstance
    run_id: str
    job_name: str
    logger: logging.Logger = _FALLBACK_LOGGER
    in_asset_job: bool = False
    """Whether the run is somebody else's, and may hold other pipelines."""
    silent: bool = False
    """Whether nobody can read the instance, so that nothing is worth writing."""

    def record_start(self, pipeline: str) -> None:
        run = None if self.silent else self.instance.get_run_by_id(self.run_id)
        if not run:
            return
        history.log_start(self.instance, run, pipeline)
        started = {tags.STATUS: "started", tags.HEALTH: "unknown"}
        if self.in_asset_job:
            started[tags.status_of(pipeline)] = "started"
            # The default would start from the step that failed, whose inputs went with the staging.
            started[tags.RETRY_STRATEGY] = run.tags.get(tags.RETRY_STRATEGY, "FROM_ASSET_FAILURE")
        self.instance.add_run_tags(self.run_id, started)

    def heartbeat(self) -> bool:
        """Returns whether Dagster still counts the run as unfinished."""
        run = self.instance.get_run_by_id(self.run_id)
        if run and run.is_finished:
            return False
        self.instance.add_run_tags(self.run_id, {tags.LAST_ALIVE: datetime.now(UTC).isoformat(timespec="seconds")})
        return True

    def record_report(self, report: GraphRunReport, asset_events: Iterable[AssetEvent]) -> None:
        """For a run in which no step was left to do so."""
        if self.silent:
            return
        history.log_report(self.instance, self.job_name, report)
        for event in asset_events:
            self.instance.report_runless_asset_event(event)

    def record_status(self, report: GraphRunReport) -> None:
        if self.silent:
            return
        if not self.in_asset_job:
            self.instance.add_run_tags(self.run_id, history.status_tags([report]))
            return
        # Another pipeline may end at the same moment, so look again after writing.
        written: dict[str, str] = {}
        while (current := self._tags_of_all_pipelines(report)) != written:
            self.instance.add_run_tags(self.run_id, current)
            written = current

    def mark_step_failed(self, report: GraphRunReport, path: str, closing_op: str) -> None:
        """Turns the step of the node that failed red, after its catch branches have run.

        It could not raise, since Dagster would have abandoned them. So it gets the failure of the closing op.
        """
        if self.silent:
            return
        kinds = (_Event.STEP_EXPECTATION_RESULT, _Event.STEP_SUCCESS, _Event.STEP_FAILURE)
        events = history.events_of(self.instance, self.run_id, *kinds)
        closing_key = next((event.step_key or "" for event in events if _has_report_of(event, report.pipeline)), "")
        endings = {event.step_key: event for event in events if not event.is_expectation_result}
        closing, step = endings.get(closing_key), endings.get(closing_key.removesuffix(closing_op) + path)
        if closing and closing.is_step_failure and step and step.is_step_success:
            failure: Any = step._replace(
                event_type_value=closing.event_type_value,
                event_specific_data=closing.event_specific_data,
                message=f'Execution of step "{step.step_key}" failed. It had let its catch branches finish first.',
            )
            self.instance.report_dagster_event(failure, self.run_id, logging.ERROR)

    def _tags_of_all_pipelines(self, own: GraphRunReport) -> dict[str, str]:
        reports = {**history.logged_reports(self.instance, self.run_id), own.pipeline: own}
        each = {tags.status_of(name): report.status for name, report in reports.items()}
        return history.status_tags(reports.values()) | each


def _has_report_of(event: dg.DagsterEvent, pipeline: str) -> bool:
    report = history.report_in(event)
    return report is not None and report.pipeline == pipeline
