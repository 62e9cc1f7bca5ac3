"""One node at work: what its runner may use, and where it puts its counts and its failed records."""

from contextlib import ExitStack
from dataclasses import dataclass, field, replace

from etl_defs.connectors.context import Context
from etl_defs.database import Database
from etl_defs.engine.failures import Split
from etl_defs.engine.handle import Handle
from etl_defs.engine.outcome import Outcome
from etl_defs.engine.run import Run
from etl_defs.graph.plan import Node


@dataclass
class Work:
    run: Run
    node: Node
    ctx: Context
    outcome: Outcome
    failures: list[str] = field(default_factory=list)
    """See `engine.failures`. They are routed once, when the runner has finished."""
    until_saved: ExitStack = field(default_factory=ExitStack)
    """What is entered here is left once the outcome is saved."""

    @property
    def db(self) -> Database:
        return self.run.db

    def output_of(self, id: str) -> Handle:
        """Of a node further up."""
        outcome = self.run.staging.outcome(id)
        assert outcome and outcome.output
        return outcome.output

    def keep(self, split: Split) -> Handle:
        """Goes on with the records that passed."""
        self.failures += split.failures
        return split.passed

    def keep_where(self, records: Handle, condition: str) -> Handle:
        """Goes on with the records that meet a condition, and counts the others as filtered."""
        kept, self.outcome.filtered = self.db.row(
            f"SELECT count(*) FILTER ({condition}), count(*) FILTER (({condition}) IS NOT TRUE) FROM ({records.query})"
        )
        return replace(records, query=f"FROM ({records.query}) WHERE {condition}", count=kept)
