"""The column model, to which every kind of contract compiles."""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

import pyarrow as pa

from etl_defs.errors import EtlError
from etl_defs.sql import Record
from etl_defs.sql.types import MAX_DIGITS, OPEN_DECIMAL, SqlType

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
    backtracks: bool = False
    """Whether it is in Python's syntax instead, and takes the slow path, since RE2 cannot say the same."""
    also: Callable[[str], str] | None = None
    """Builds a further predicate on the text, for what a regular expression cannot say."""

    @property
    def shown(self) -> str:
        return self.written or self.regex


class Rule(NamedTuple):
    """A constraint that has no property of its own in a `Column`."""

    name: str
    broken: str
    """A predicate, with `{0}` for the typed value."""
    fault: str
    """For messages, such as "is not finite"."""


@dataclass(frozen=True)
class Column:
    """One column of a contract: its type, how a file spells its values, and its constraints.

    A plan's snapshot records each property that differs from its default under its name here, so the names stay.
    """

    name: str
    type: SqlType
    required: bool = False
    default: Any = None
    """The value where the input lacks the column, and for each missing value of a required one."""
    default_factory: Callable[[], Any] | None = field(default=None, compare=False, metadata=UNRECORDED)
    """Makes the value for a record from Python that lacks the key."""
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
    positive_marks: tuple[str, ...] = ()
    negative_marks: tuple[str, ...] = ()
    """What stands before or after a number in place of its sign, such as DR and CR."""
    offset: Literal["aware", "naive"] | None = field(default=None, metadata=UNRECORDED)
    """Whether a date and time must come with an offset from UTC, or without one."""
    preserve: bool = field(default=False, metadata=UNRECORDED)
    """Whether its values from Python travel as text, since a table would forget their offset or which keys they had."""
    is_seen_unconverted: bool = field(default=False, metadata=UNRECORDED)
    """Whether a validator gets its values before they are converted."""
    format: str | None = None
    """How a date or time is spelt: a strptime pattern, "any", or None for ISO 8601."""
    time_zone: str | None = None
    """That of a date and time without an offset, where it is not UTC."""
    orders: tuple[str, ...] | None = None
    """For the format "any": the orders of day and month that the data proves, or None before `infer_types`."""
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
    other_rules: tuple[Rule, ...] = field(default=(), metadata=UNRECORDED)
    parts: tuple["Column", ...] = field(default=(), metadata=UNRECORDED)
    """The constraints on a struct's fields, or in one column without a name, those on a list's items."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "type", SqlType(self.type))

    @property
    def fills_absent(self) -> bool:
        """Whether a record that lacks it gets a value, while one that has a null keeps that."""
        return (self.default is not None or self.default_factory is not None) and not self.required

    @property
    def sql_type(self) -> SqlType:
        """The type of the converted values, also while a decimal's scale is open."""
        return SqlType.decimal(MAX_DIGITS, 9) if self.type == OPEN_DECIMAL else self.type

    @classmethod
    def verbatim(cls, name: str, type_: SqlType) -> "Column":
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
    """A compiled contract, as `schema_of` returns it."""

    name: str
    columns: tuple[Column, ...]
    unique_keys: tuple[tuple[str, ...], ...] = ()
    foreign_keys: tuple[ForeignKey, ...] = ()
    primary_key: tuple[str, ...] = ()
    """It is also among `unique_keys`."""
    closed: bool = False
    """Whether the contract says that the input has no other columns."""
    ordered: bool = False
    """Whether it says that they come in its order."""
    dropped: tuple[str, ...] = ()
    """The columns that are checked, but not passed on."""

    before_validator: Validator | None = None
    """Runs on the records as they came."""
    after_validator: Validator | None = None
    """Runs on the typed records that passed the checks in SQL."""
    results: tuple[Column, ...] = ()
    """What a pydantic model returns from the last of those two, if it runs there. It fills in its own defaults."""
    table_validator: TableValidator | None = None
    """As `after_validator`, but on an Arrow table."""
    element_wise: bool = False
    """Whether `table_validator` judges each row alone, and so may be given a batch at a time."""
    python: tuple[object, ...] = ()
    """The user's functions behind the validators."""

    @property
    def runs_python(self) -> bool:
        return bool(self.before_validator or self.after_validator or self.table_validator)

    @property
    def types(self) -> dict[str, SqlType]:
        """The columns that it passes on."""
        return {each.name: each.sql_type for each in self.results or self.columns if each.name not in self.dropped}


@dataclass(frozen=True)
class Check:
    """One rule of one column, in SQL that never raises."""

    column: str | None
    """None for a rule about the row as a whole."""
    rule: str
    broken: str
    """A predicate. Null counts as not broken."""
    message: str
    """An expression for broken rows. It quotes the value."""
    summary: str
    """Plain text without the value."""
    is_range: bool = False
    """Whether the value is well-formed, and only out of range."""
    prefilter: str | None = None
    """A quicker predicate for sorting rows out. It holds where this check is broken, or another with the same one."""
    cause: str = "NULL::VARCHAR"
    """An expression for a stable code, such as "decimal_comma", where a rule can be broken in several ways."""
    value: str | None = None
    """An expression for the value at fault, where the reader or a mapping has kept it outside its column."""

    @property
    def reason(self) -> str:
        return f"{self.column or 'row'}:{self.rule}"


class Conversion(NamedTuple):
    value: str
    """The typed value, or null where the source is missing or invalid."""
    checks: tuple[Check, ...]
