"""Guards, and the steps of their catch branches."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

from etl_defs.database import Database
from etl_defs.errors import ConfigError
from etl_defs.graph.steps.base import Step, check_at_least
from etl_defs.sql import Columns


@dataclass(frozen=True)
class Budget:
    max_count: int | None = None
    max_share: float | None = None

    def __post_init__(self) -> None:
        if (self.max_count or 0) < 0 or not 0 <= (self.max_share or 0) <= 1:
            raise ConfigError("A budget's max_count is 0 or more, and its max_share between 0 and 1.")

    def __bool__(self) -> bool:
        return self.max_count is not None or self.max_share is not None

    def overrun(self, failed: int, entered: int) -> str | None:
        """How the budget is exceeded, in words, if it is."""
        if self.max_count is not None and failed > self.max_count:
            return f"{failed} failed, and at most {self.max_count} may"
        if self.max_share is not None and failed and failed / max(entered, 1) > self.max_share:
            return f"{failed} of {entered} failed, and at most {self.max_share * 100:g}% may"
        return None


@dataclass(frozen=True)
class Guard(Step):
    operation = "guard"
    kind = "try-catch"
    passes_faults = True

    mode: Literal["per-record", "circuit-breaker"]
    budget: Budget
    discard: bool
    include_raw_in_report: bool
    guard_snapshots: bool

    @property
    def purpose(self) -> str:
        return "Catches the records that fail below it"

    def behaviour(self) -> dict[str, Any]:
        options = {
            "discard": self.discard,
            "include_raw_in_report": self.include_raw_in_report,
            "guard_snapshots": self.guard_snapshots,
        }
        limits = {name: limit for name, limit in asdict(self.budget).items() if limit is not None}
        return {"mode": self.mode, **limits, **{name: True for name, on in options.items() if on}}


@dataclass(frozen=True)
class Log(Step):
    operation = "log"

    cap: int

    def __post_init__(self) -> None:
        check_at_least(0, cap=self.cap)

    @property
    def purpose(self) -> str:
        return "Logs where and why each error arose"

    def behaviour(self) -> dict[str, Any]:
        return {"cap": self.cap}


@dataclass(frozen=True)
class BornIn(Step):
    operation = "born_in"

    nodes: tuple[str, ...]

    @property
    def purpose(self) -> str:
        return f"Keeps the errors born in {', '.join(self.nodes)}"

    @property
    def filters(self) -> bool:
        return True

    def behaviour(self) -> dict[str, Any]:
        return {"nodes": list(self.nodes)}


@dataclass(frozen=True)
class Restore(Step):
    operation = "restore"

    @property
    def purpose(self) -> str:
        return "Turns each envelope back into its record"

    def shape(self, db: Database, inputs: Sequence[Columns]) -> None:
        return None
