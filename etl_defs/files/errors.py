"""What can be wrong with a file: with all of it, or with one row or cell."""

from collections.abc import Iterable
from typing import NamedTuple

from etl_defs.errors import ExtractError
from etl_defs.files import limits

SAVE_AS = 'Save it as "Excel Workbook (.xlsx)" or "CSV UTF-8".'
UNPACK = "The file is an archive within an archive, or one that is no zip. Unpack it, and use the files in it."


class FileRefused(ExtractError):
    """A file cannot be read as a whole. `problem` says why, and `message` adds where. Neither quotes a data cell.

    `problem` is for whoever made the file. `advice` is for whoever can change its contract, and `message` has both.
    """

    def __init__(
        self,
        rule: str,
        problem: str,
        line: int | None = None,
        column: str | None = None,
        file: str | None = None,
        detail: str | None = None,
        advice: str | None = None,
    ) -> None:
        place = ", ".join(part for part in (file, line and f"line {line}") if part)
        message = f"{problem} {advice}" if advice else problem
        super().__init__(f"{place}: {message}" if place else message, reason=rule, detail=detail)
        self.advice = advice
        self.rule = rule
        self.problem = problem
        self.line = line
        self.column = column
        self.file = file

    def __reduce__(self) -> tuple[type["FileRefused"], tuple[object, ...]]:
        return FileRefused, (self.rule, self.problem, self.line, self.column, self.file, self.detail, self.advice)

    def in_file(self, name: str) -> "FileRefused":
        return FileRefused(self.rule, self.problem, self.line, self.column, name, self.detail, self.advice)


class Fault(NamedTuple):
    """An item of `sql.FAULTS`."""

    column: str | None
    rule: str
    value: str | None
    message: str


FAULT_RULES = (
    *("too_many_fields", "too_few_fields", "quote", "repeated_header", "total_row", "footnote", "json"),
    *("error_cell", "formula", "cut", "merged_cell", "lost_digits", "duplicate_column"),
)
"""The rules that only the reader finds broken, in a row or in a cell. It shares the rule `type` with contracts."""

TOTAL_ROW = Fault(None, "total_row", None, "The row is a total, not a record. Remove it")
FOOTNOTE = Fault(None, "footnote", None, "The row is a note beneath the table, not a record. Remove it")


def check_upload_size(name: str, size: int) -> None:
    if size > limits.UPLOAD_BYTES:
        problem = f"The file is larger than the limit of {limits.UPLOAD_BYTES // 1024**3} GB. Split it."
        raise FileRefused("limit", problem, file=name)


def check_column_count(count: int, line: int | None) -> None:
    if count > limits.COLUMNS:
        raise FileRefused("limit", f"The file has more than the limit of {limits.COLUMNS:,} columns.", line)


def too_long(line: int) -> FileRefused:
    return FileRefused("limit", f"The line is longer than the limit of {limits.LINE_LENGTH:,} characters.", line)


def empty() -> FileRefused:
    return FileRefused("empty", "The file is empty.")


def listed(names: Iterable[str]) -> str:
    *others, last = (f'"{name}"' for name in names)
    return f"{', '.join(others)} and {last}" if others else last
