"""What is known of a node once it has run, and of the error that ended a run."""

from datetime import datetime
from typing import Any

from pydantic import BaseModel

from etl_defs.engine.handle import Handle
from etl_defs.report.model import CaughtError, RunError


class Outcome(BaseModel):
    started_at: datetime
    finished_at: datetime | None = None
    shared_seconds: float = 0
    """Its part of an earlier node's pass or, if it has led one, minus the parts of the others."""
    extracted: int = 0
    written: int = 0
    filtered: int = 0
    unmatched: int = 0
    rejected: int = 0
    rejected_reasons: dict[str, int] = {}
    caught: int = 0
    """The errors that were born here and went to a guard."""
    caught_errors: list[CaughtError] = []
    failed_reasons: dict[str, int] = {}
    """What failed here by reason, wherever it went: records, or a delivery's violations."""
    blocks: bool = False
    """Whether what failed here blocks a delivery."""
    metrics: dict[str, Any] = {}
    own_report: Any = None
    aborted: bool = False
    output: Handle | None = None
    outputs: dict[str, Handle] = {}
    """Those that it has beside its main one, by name."""
    findings: dict[str, Any] = {}
    """What it tells the nodes below it, as JSON. It may quote values."""
    envelopes: list[Handle] = []
    """For the nearest guard."""


class Abort(BaseModel):
    """The first fatal error of a run."""

    error: RunError
    detail: str = ""
    """The full text, which may quote values."""

    @property
    def is_cancellation(self) -> bool:
        return self.error.type == "CancelledError"
