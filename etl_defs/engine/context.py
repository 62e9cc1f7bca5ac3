"""What a node may use while it executes, and where it puts its counts and its failed records."""

from contextlib import ExitStack
from dataclasses import dataclass, field, replace

from etl_defs.connectors.context import Context
from etl_defs.database import Database
from etl_defs.engine.dropped_columns import note_dropped_columns
from etl_defs.engine.failures.queries import Split
from etl_defs.engine.handle import Handle
from etl_defs.engine.outcome import Outcome
from etl_defs.engine.run import Run
from etl_defs.engine.validation import split_valid
from etl_defs.errors import TransformError
from etl_defs.plan.model import Node


@dataclass
class StepContext:
    """One node in one run."""

    run: Run
    node: Node
    user_context: Context
    """What connectors and the pipeline's own functions get."""
    outcome: Outcome
    failures: list[str] = field(default_factory=list)
    """See `engine.failures`. They are routed once, when the node has executed."""
    routed: bool = False
    sample: str | None = None
    """Within a pass over a stream, and until a node has changed them: a query for the first records."""
    runs_alone: bool = False
    """Set once a pass has failed that it shared with the nodes below it."""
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

    def emit(self, name: str, records: Handle) -> None:
        """Adds an output beside the main one, for nodes further down to read with `outputs_of`."""
        self.outcome.outputs[name] = self.run.staging.share(self.db, records)

    def outputs_of(self, id: str) -> dict[str, Handle]:
        """What a node further up has emitted."""
        outcome = self.run.staging.outcome(id)
        assert outcome
        self.run.staging.fetch(*outcome.outputs.values())
        return outcome.outputs

    def keep(self, split: Split) -> Handle:
        """Goes on with the records that passed."""
        self.failures += split.failures
        return split.passed

    def validated(self, records: Handle) -> Handle:
        """Goes on with the records that meet the node's contract, if it has one."""
        contract = self.node.step.contract
        if not contract:
            return records
        passed = self.keep(split_valid(self.db, records, contract))
        if not self.node.step.validates:  # Those that do are told of by the engine, also when they share a pass.
            note_dropped_columns(self.user_context, contract, records.columns)
        return passed

    def check_counts(self, entered: int, written: int) -> None:
        counts = self.outcome
        if entered != written + counts.rejected + counts.caught + counts.filtered:
            raise TransformError(
                f"The counts do not add up: {entered} records came in, but {written} were written, "
                f"{counts.rejected} rejected, {counts.caught} caught and {counts.filtered} filtered."
            )

    def keep_where(self, records: Handle, condition: str) -> Handle:
        """Goes on with the records that meet a condition, and counts the others as filtered."""
        kept, self.outcome.filtered = self.db.row(
            f"SELECT count(*) FILTER ({condition}), count(*) FILTER (({condition}) IS NOT TRUE) FROM ({records.query})"
        )
        return replace(records, query=f"FROM ({records.query}) WHERE {condition}", count=kept)
