"""What a check finds."""

from datetime import datetime
from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import AfterValidator, BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

Stage: TypeAlias = Literal["CREATED", "UPLOADED", "PARSED", "TRANSFORMED", "VALIDATED"]
"""The last stage that a delivery has completed: `CREATED`, `UPLOADED`, `PARSED`, `TRANSFORMED` or `VALIDATED`."""
ErrorClass: TypeAlias = Literal["system", "format", "content", "not_applicable"]
"""The kind of a violation: `system`, `format`, `content` or `not_applicable`."""
Severity: TypeAlias = Literal["error", "warning"]

LISTED_VIOLATIONS = 100
LONGEST_TEXT = 2000
GROUP_KEYS = ("class", "severity", "rule", "role", "column", "cause")
"""Violations that agree in these columns are mended in the same way."""


def _truncate(text: str) -> str:
    return text if len(text) <= LONGEST_TEXT else text[: LONGEST_TEXT - 3] + "..."


Excerpt = Annotated[str, AfterValidator(_truncate)]
"""Text that may quote a cell or a whole damaged line, which can be megabytes long."""


class Model(BaseModel):
    model_config = ConfigDict(
        alias_generator=lambda name: to_camel(name.rstrip("_")), validate_by_name=True, serialize_by_alias=True
    )


class FileResult(Model):
    role: str | None
    """Null for a file that fits no role."""
    name: str | None = None
    """Null for a role without a file."""
    sheet: str | None = None
    """The one that was read, if the file is a workbook."""
    status: Literal["PARSED", "ERROR", "MISSING", "NOT_DELIVERED", "IGNORED", "PENDING"] = "PENDING"
    rows: int | None = None
    labels: dict[str, str] = Field(default_factory=dict, exclude_if=lambda labels: not labels)
    """The file's own header for each field that it calls by another name."""


class TransformerResult(Model):
    name: str
    status: Literal["TRANSFORMED", "SKIPPED", "ERROR", "PENDING"] = "PENDING"
    rows: int | None = None
    validation: Literal["checked", "error", "pending"] = "pending"
    reason: Literal["missing_optional_source"] | None = None


class RuleResult(Model):
    id: str
    status: Literal["passed", "violated", "waived", "not_applicable", "error", "pending"] = "pending"
    violations: int = 0
    waived: int = Field(default=0, exclude_if=lambda count: not count)
    """How many of its violations a waiver holds for."""


class Violation(Model):
    """One error or warning, with its place in the delivered files.

    It is also a row of `violations.parquet`, where `line` is a BIGINT and the rest is text.
    """

    class_: ErrorClass
    severity: Severity | Literal["waived"] = "error"
    rule: str | None = None
    cause: str | None = None
    """A code for the way in which the rule is broken, such as `decimal_comma`."""
    transformer: str | None = None
    role: str | None = None
    file: str | None = None
    line: int | None = None
    column: Excerpt | None = None
    value: Excerpt | None = None
    subject: Excerpt | None = None
    """What a rule's message or a key of several columns is about, such as an entry's number. It holds no amount."""
    message: Excerpt
    detail: Excerpt | None = None
    fingerprint: str | None = None
    """For a waivable rule: what a waiver names. It changes with the violation's values, and not with its place."""


class Waiver(Model):
    """An approver's acceptance of some violations of a rule that says `waivable: true`.

    Attributes:
        rule: The rule's id.
        fingerprints: Those of the accepted violations. One that a check no longer finds has no effect.
        reason: Why they are accepted.
        by: Who accepted them.
        at: When.

    Example:
        >>> found = [each.fingerprint for each in result.violations if each.rule == "opening-balance"]
        >>> waiver = Waiver(rule="opening-balance", fingerprints=found, reason="Restated", by="ana", at=now)
        >>> check_delivery(contract, files, waivers=[waiver]).health
        'warning'
    """

    rule: str
    fingerprints: list[str]
    reason: str
    by: str
    at: datetime


class Omission(Model):
    """An optional source that was not delivered."""

    role: str
    reason: Literal["optional_not_delivered"] = "optional_not_delivered"


class CheckResult(Model):
    """What a check found. `model_dump(mode="json")` gives what `etl delivery check` prints.

    Example:
        >>> result = check_delivery(Path("contract.yaml"), files)
        >>> [(violation.file, violation.line, violation.message) for violation in result.violations]
        [('journal.csv', 4, 'Column "amount": value "abc" is not a valid number')]
    """

    stage: Stage
    """The last one completed. It is `CREATED` while a required file is missing or the contract is broken."""
    health: Literal["ok", "warning", "blocked"]
    error_class: ErrorClass | None
    files: list[FileResult]
    transformers: list[TransformerResult]
    rules: list[RuleResult]
    violation_count: int
    violations: list[Violation]
    """The first hundred, errors first."""
    report: dict[str, Any]
    """The run's `GraphRunReport`, as JSON."""

    durations: dict[Stage, float] = Field(default_factory=dict, exclude=True)
    """The milliseconds spent on the way to `PARSED`, `TRANSFORMED` and `VALIDATED`, for each that was attempted."""

    @classmethod
    def failed(cls, stage: Stage, violation: Violation, report: dict[str, Any]) -> Self:
        """Of a check that a system error kept from giving any result."""
        return cls(
            stage=stage,
            health="blocked",
            error_class="system",
            files=[],
            transformers=[],
            rules=[],
            violation_count=1,
            violations=[violation],
            report=report,
        )

    def with_system_error(self, message: str) -> Self:
        """For what goes wrong after the check, whose findings stand."""
        violations = [Violation(class_="system", message=message), *self.violations]
        found = {"violation_count": self.violation_count + 1, "violations": violations[:LISTED_VIOLATIONS]}
        return self.model_copy(update={"health": "blocked", "error_class": "system", **found})

    @property
    def omissions(self) -> list[Omission]:
        return [Omission(role=file.role) for file in self.files if file.role and file.status == "NOT_DELIVERED"]
