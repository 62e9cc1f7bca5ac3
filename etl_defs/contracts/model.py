"""The column model, to which every kind of contract compiles."""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

import pyarrow as pa

from etl_defs.errors import EtlError
from etl_defs.sql import Record

TEXT = "VARCHAR"
TIMESTAMP = "TIMESTAMP WITH TIME ZONE"
OPEN_DECIMAL = "DECIMAL"
"""A decimal whose scale the data decides: see `settle`."""

Validator: TypeAlias = Callable[[list[Record]], list[Record | EtlError]]
"""Python that runs over a batch. It gives one result for each record, in order."""


TableValidator: TypeAlias = Callable[[pa.Table], tuple[pa.Table, dict[int, EtlError]]]
"""It gives the same rows, perhaps with other values, and an error for the position of each that fails."""

UNRECORDED = {"in_plan": False}
"""Marks a property that a plan's snapshot leaves out, because earlier releases' snapshots lack it."""


def name_key(text: str) -> str:
    """The form in which column names are compared."""
    return re.sub(r"\s", "_", unicodedata.normalize("NFC", text.strip().casefold()))


@dataclass(frozen=True)
class Pattern:
    """A regular expression in RE2's syntax that must match the whole value, or else anywhere in it."""

    regex: str
    whole: bool = True
    written: str | None = None
    """The expression as the contract has it, where that differs."""
    meaning: str | None = None
    """What a matching value is, such as "an email address", for messages."""
    hint: str | None = None
    """The author's own words for the format, which a message gives in place of the expression."""
    also: Callable[[str], str] | None = None
    """Builds a further predicate on the text, for what a regular expression cannot say."""

    @property
    def shown(self) -> str:
        return self.written or self.regex


@dataclass(frozen=True)
class Column:
    name: str
    type: str
    """A DuckDB type, as DuckDB prints it."""
    required: bool = False
    default: Any = None
    """The value where the input lacks the column, and for each missing value of a required one."""
    checks_default: bool = field(default=False, metadata=UNRECORDED)
    """Whether the constraints also apply to the default."""
    may_be_absent: bool = False
    aliases: tuple[str, ...] = ()
    description: str | None = None

    trim: bool = True
    missing_values: tuple[str, ...] = ("",)
    keeps_empty: bool = False
    """Whether empty text is a value. Files do not tell it from null, so null text is one too."""
    decimal_char: str = "."
    group_char: str | None = None
    bare_number: bool = True
    units: tuple[str, ...] = ()
    """What may stand beside a number that is not bare, apart from currencies and per cent signs."""
    offset: Literal["aware", "naive"] | None = field(default=None, metadata=UNRECORDED)
    """Whether a date and time must come with an offset from UTC, or without one."""
    preserve: bool = field(default=False, metadata=UNRECORDED)
    """Whether its values from Python travel as text, since a table would forget their offset or which keys they had."""
    format: str | None = None
    """How a date or time is spelt: a strptime pattern, "any", or None for ISO 8601."""
    orders: tuple[str, ...] | None = None
    """For the format "any": the orders of day and month that the data proves, or None before `settle`."""
    true_values: tuple[str, ...] = ("true", "True", "TRUE", "1")
    false_values: tuple[str, ...] = ("false", "False", "FALSE", "0")
    delimiter: str | None = None
    """What separates the items of a list in text. Without one, the text is JSON."""

    enum: tuple[Any, ...] | None = None
    excluded: tuple[Any, ...] = ()
    patterns: tuple[Pattern, ...] = ()
    min_length: int | None = None
    max_length: int | None = None
    minimum: Any = None
    maximum: Any = None
    exclusive_minimum: Any = None
    exclusive_maximum: Any = None
    multiple_of: Any = None

    @property
    def sql_type(self) -> str:
        """The type of the converted values, also while a decimal's scale is open."""
        return "DECIMAL(38,9)" if self.type == OPEN_DECIMAL else self.type

    @classmethod
    def verbatim(cls, name: str, type_: str) -> "Column":
        """A column that only asks for a type, and leaves text as it is."""
        return cls(name, type_, trim=False, missing_values=())

    def rules(self) -> list[str]:
        """The constraints in a few words each, for plans and pages."""
        limits = {
            "length >=": self.min_length,
            "length <=": self.max_length,
            ">=": self.minimum,
            ">": self.exclusive_minimum,
            "<=": self.maximum,
            "<": self.exclusive_maximum,
            "multiple of": self.multiple_of,
            "one of": None if self.enum is None else ", ".join(map(str, self.enum)),
            "none of": ", ".join(map(str, self.excluded)) or None,
            "default": self.default,
        }
        return [
            *(["required"] if self.required and self.default is None else []),
            *(f"{words} {limit}" for words, limit in limits.items() if limit is not None),
            *(pattern.meaning or f"matches {pattern.shown}" for pattern in self.patterns),
        ]


@dataclass(frozen=True)
class ForeignKey:
    """`resource` is None for a reference to the same table."""

    columns: tuple[str, ...]
    resource: str | None
    references: tuple[str, ...]


@dataclass(frozen=True)
class Schema:
    name: str
    columns: tuple[Column, ...]
    unique_keys: tuple[tuple[str, ...], ...] = ()
    foreign_keys: tuple[ForeignKey, ...] = ()
    prepare: Validator | None = None
    """Runs on the records as they came."""
    refine: Validator | None = None
    """Runs on the typed records that passed the checks in SQL."""
    judge: TableValidator | None = None
    """As `refine`, but on an Arrow table."""
    judges_rows_alone: bool = False
    """Whether `judge` may be given a batch at a time."""
    primary_key: tuple[str, ...] = ()
    """It is also among `unique_keys`."""
    closed: bool = False
    """Whether the contract says that the input has no other columns."""
    ordered: bool = False
    """Whether it says that they come in its order."""
    python: tuple[object, ...] = ()
    """The user's functions behind `prepare` and `refine`."""

    results: tuple[Column, ...] = ()
    """What a model returns from `refine`, or else from `prepare` if it runs whole. It fills in its own defaults."""
    dropped: tuple[str, ...] = ()
    """The columns that are checked, but not passed on."""

    @property
    def types(self) -> dict[str, str]:
        """The columns that it passes on."""
        return {each.name: each.sql_type for each in self.results or self.columns if each.name not in self.dropped}


@dataclass(frozen=True)
class Check:
    """One rule of one column, in SQL that never raises."""

    column: str
    rule: str
    broken: str
    """A predicate. Null counts as not broken."""
    message: str
    """An expression for broken rows. It quotes the value."""
    summary: str
    """Plain text without the value."""
    content: bool = False
    """Whether the value is well-formed, and only out of range."""
    symptom: str | None = None
    """A quicker predicate for sorting rows out. It holds where this check is broken, or another with that symptom."""
    cause: str = "NULL::VARCHAR"
    """An expression for a stable code, such as "decimal_comma", where a rule can be broken in several ways."""


class Conversion(NamedTuple):
    value: str
    """The typed value, or null where the source is missing or invalid."""
    checks: tuple[Check, ...]
