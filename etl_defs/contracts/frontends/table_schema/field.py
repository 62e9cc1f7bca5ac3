"""A field of a Table Schema, and its column."""

import re
from dataclasses import replace
from datetime import UTC, date, datetime, time
from decimal import Decimal
from difflib import get_close_matches
from typing import Annotated, Any, ClassVar, Self
from zoneinfo import ZoneInfo

from pydantic import BeforeValidator, Field, StrictBool, StrictInt, field_validator, model_validator

from etl_defs.contracts.frontends.table_schema.descriptor import Descriptor, refuse
from etl_defs.contracts.frontends.table_schema.formats import FORMATS
from etl_defs.contracts.model import Column, Pattern
from etl_defs.contracts.patterns import UnsupportedPatternError, compile_pattern
from etl_defs.contracts.readers import times, zones
from etl_defs.errors import nearest
from etl_defs.sql.types import (
    BIGINT,
    BOOLEAN,
    DATE,
    JSON,
    MAX_DIGITS,
    OPEN_DECIMAL,
    TEXT,
    TIME,
    TIMESTAMPTZ,
    SqlType,
)

SQL_TYPES = {
    "string": TEXT,
    "number": OPEN_DECIMAL,
    "integer": BIGINT,
    "boolean": BOOLEAN,
    "date": DATE,
    "time": TIME,
    "datetime": TIMESTAMPTZ,
    "year": BIGINT,
    "yearmonth": TEXT,
    "duration": TEXT,
    "geopoint": TEXT,
    "object": JSON,
    "array": JSON,
    "geojson": JSON,
    "list": SqlType.list_of(TEXT),
    "any": TEXT,
}
_TEMPORAL = ("date", "time", "datetime")
_ITEM_TYPES = ("string", "integer", "number", "boolean", *_TEMPORAL)
_RANGES = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
_ONLY_FOR = {
    "decimalChar": ("number",),
    "etl:scale": ("number",),
    "etl:timeZone": ("datetime",),
    **dict.fromkeys(("groupChar", "bareNumber", "etl:units", "etl:signs"), ("number", "integer")),
    **dict.fromkeys(("trueValues", "falseValues"), ("boolean",)),
    **dict.fromkeys(("categories", "categoriesOrdered"), ("string", "integer")),
    **dict.fromkeys(("delimiter", "itemType"), ("list",)),
    "pattern": ("string",),
    "enum": (*_ITEM_TYPES, "year", "yearmonth", "duration", "any"),
    **dict.fromkeys(("minLength", "maxLength"), ("string", "list", "array", "object", "geojson")),
    **dict.fromkeys(_RANGES, ("number", "integer", *_TEMPORAL, "year", "yearmonth")),
    "jsonSchema": (),
}

Count = Annotated[StrictInt, Field(ge=0)]
Mark = Annotated[str, Field(min_length=1)]


class Constraints(Descriptor):
    _plain_custom: ClassVar[bool] = False

    required: StrictBool = False
    unique: StrictBool = False
    enum: Annotated[list[Any], Field(min_length=1)] | None = None
    pattern: str | None = None
    min_length: Count | None = None
    max_length: Count | None = None
    minimum: Any = None
    maximum: Any = None
    exclusive_minimum: Any = None
    exclusive_maximum: Any = None
    json_schema: Any = Field(default=None, description="Not supported.")


Marks = Annotated[
    list[str],
    BeforeValidator(lambda marks: [marks] if isinstance(marks, str) else marks, json_schema_input_type=list[str] | str),
]


class Signs(Descriptor):
    """The marks that stand for a number's sign. With a positive one, every number but zero needs a mark."""

    _plain_custom: ClassVar[bool] = False

    positive: Marks = Field([])
    negative: Marks = Field(min_length=1)

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        for mark in (*filter(None, self.positive), *self.negative):
            if not re.fullmatch(r"[^\W\d_]+\.?", mark):
                refuse((), f'The mark "{mark}" must be letters, such as CR. For 5- and (5), say "bareNumber: false".')
        if both := set(map(str.casefold, self.positive)) & set(map(str.casefold, self.negative)):
            refuse((), f'"{min(both)}" is among both "positive" and "negative".')
        return self


class TableField(Descriptor):
    """One field of a Table Schema: a column's name, type, spelling and constraints."""

    _elsewhere: ClassVar[dict[str, str]] = {
        **dict.fromkeys(Constraints.property_names(), 'under "constraints"'),
        **dict.fromkeys(("primaryKey", "uniqueKeys", "foreignKeys"), 'beside "fields"'),
    }

    name: str = Field(pattern=r"\S")
    type: str = Field("string", json_schema_extra={"enum": [*SQL_TYPES]})
    format: str = "default"
    title: str | None = None
    description: str | None = None
    example: Any = None
    rdf_type: str | None = None
    constraints: Constraints = Constraints()
    missing_values: list[Any] | None = None
    categories: list[Any] | None = None
    categories_ordered: StrictBool = False
    decimal_char: Mark = "."
    group_char: str | None = None
    bare_number: StrictBool = True
    true_values: list[str] = Field(list(Column.true_values), min_length=1)
    false_values: list[str] = Field(list(Column.false_values), min_length=1)
    delimiter: Mark = ","
    item_type: str = Field("string", json_schema_extra={"enum": [*_ITEM_TYPES]})
    scale: Annotated[Count, Field(le=MAX_DIGITS)] | None = Field(None, alias="etl:scale")
    aliases: list[str] = Field([], alias="etl:aliases")
    units: list[str] = Field([], alias="etl:units")
    signs: Signs | None = Field(None, alias="etl:signs")
    time_zone: str | None = Field(None, alias="etl:timeZone")
    trim: StrictBool = Field(True, alias="etl:trim")

    @field_validator("type", "item_type")
    @classmethod
    def _known_type(cls, name: str, info: Any) -> str:
        valid = list(SQL_TYPES if info.field_name == "type" else _ITEM_TYPES)
        if name not in valid:
            advice = 'Did you mean "number"?' if name in ("decimal", "float", "double") else nearest(name, valid)
            refuse((), f'Unknown type "{name}". {advice}')
        return name

    @model_validator(mode="after")
    def _compiles(self) -> Self:
        for place, holder in (((), self), (("constraints",), self.constraints)):
            for key, value in holder.model_dump(exclude_defaults=True).items():
                if value is not None and self.type not in _ONLY_FOR.get(key, SQL_TYPES):
                    refuse((*place, key), f'"{key}" is not supported for a field of type "{self.type}".')
        if self.group_char == self.decimal_char and self.type == "number":
            refuse(("groupChar",), '"groupChar" and "decimalChar" must differ.')
        for key, mark in (("groupChar", self.group_char), ("decimalChar", self.decimal_char)):
            if mark and (len(mark) > 1 or mark.isalnum() or mark in "+-"):
                refuse((key,), f'"{key}" must be one character that is no letter, digit or sign.')
        if self.units and self.bare_number:
            refuse(("etl:units",), 'A number with "etl:units" needs "bareNumber: false".')
        for n, unit in enumerate(self.units):
            if not re.fullmatch(r"[^\d\s().,+\u2212-](?:.*\S)?", unit):
                refuse(
                    ("etl:units", n), f'The unit "{unit}" must start with a letter or symbol, and not end in a space.'
                )
        if both := set(self.true_values) & set(self.false_values):
            refuse(("trueValues",), f'"{min(both)}" is among both "trueValues" and "falseValues".')
        self._check_time_zone()
        self.column()
        return self

    def _check_time_zone(self) -> None:
        if self.time_zone is None:
            return
        if self.time_zone not in zones.zone_names():
            close = get_close_matches(self.time_zone, zones.zone_names(), n=1)
            advice = f'Did you mean "{close[0]}"?' if close else 'Give an IANA name, such as "Europe/Berlin".'
            refuse(("etl:timeZone",), f'Unknown time zone "{self.time_zone}". {advice}')
        if "%z" in self.format:
            refuse(("etl:timeZone",), 'Times in a format with "%z" have their own offset, and take no time zone.')

    def column(self, missing_values: tuple[str, ...] = ("",)) -> Column:
        """`missing_values` are the schema's, which the field's own replace."""
        rules = self.constraints
        if self.missing_values is not None:
            missing_values = markers(self.missing_values)
        column = Column(
            self.name,
            self._sql_type(),
            required=rules.required,
            aliases=tuple(self.aliases),
            description=self.description or self.title,
            trim=self.trim,
            missing_values=missing_values,
            keeps_empty=not missing_values,
            decimal_char=self.decimal_char if self.group_char != self.decimal_char else ",",
            group_char=self.group_char or None,
            bare_number=self.bare_number,
            units=tuple(self.units),
            positive_marks=tuple(self.signs.positive) if self.signs else (),
            negative_marks=tuple(self.signs.negative) if self.signs else (),
            preserve=SQL_TYPES[self.type] == JSON,
            format=self._spelling(),
            time_zone=self.time_zone,
            true_values=tuple(self.true_values),
            false_values=tuple(self.false_values),
            delimiter=self.delimiter if self.type == "list" else None,
            enum=self._choices(),
            patterns=self._patterns(),
            min_length=rules.min_length,
            max_length=rules.max_length,
        )
        limits = {
            name: self._value(getattr(rules, name), "constraints", key)
            for name, info in Constraints.model_fields.items()
            if (key := info.alias) in _RANGES and getattr(rules, name) is not None
        }
        return replace(column, **limits)

    def _sql_type(self) -> SqlType:
        if self.type == "list":
            return SqlType.list_of(Column("", SQL_TYPES[self.item_type]).sql_type)
        return SQL_TYPES[self.type] if self.scale is None else SqlType.decimal(MAX_DIGITS, self.scale)

    def _spelling(self) -> str | None:
        if self.type not in _TEMPORAL or self.format == "default":
            return "%Y" if self.type == "year" else None
        pattern = self.format.removeprefix("fmt:")
        if pattern != "any" and (fault := times.format_fault(pattern, SQL_TYPES[self.type])):
            refuse(("format",), fault)
        return pattern

    def _patterns(self) -> tuple[Pattern, ...]:
        formats = {"default": None, **FORMATS.get(self.type, {})}
        if self.format not in formats and self.type not in _TEMPORAL:
            refuse(
                ("format",), f'Unknown format "{self.format}" of type "{self.type}". {nearest(self.format, formats)}'
            )
        patterns = [formats.get(self.format)]
        if (written := self.constraints.pattern) is not None:
            try:
                regex, backtracks = compile_pattern(written)
                patterns.append(Pattern(regex, written=written, hint=self._hint(), backtracks=backtracks))
            except UnsupportedPatternError as error:
                refuse(("constraints", "pattern"), f"The pattern {error}.")
        return tuple(filter(None, patterns))

    def _hint(self) -> str | None:
        description = " ".join((self.description or "").split()).removesuffix(".")
        example = "" if self.example is None else f'for example "{self.example}"'
        return "; ".join(filter(None, (description, example))) or None

    def _choices(self) -> tuple[Any, ...] | None:
        categories = [self._value(_unlabelled(each), "categories", n) for n, each in enumerate(self.categories or ())]
        enum = [self._value(each, "constraints", "enum", n) for n, each in enumerate(self.constraints.enum or ())]
        if categories and (strays := [each for each in enum if each not in categories]):
            refuse(("constraints", "enum"), f'"{strays[0]}" is not among the field\'s "categories".')
        return tuple(enum or categories) or None

    def _value(self, value: Any, *place: str | int) -> Any:
        """A constraint's value, which may be spelt as the field's cells are."""
        if SQL_TYPES[self.type] == TEXT:
            if not isinstance(value, str):
                refuse(place, f"The value {value} must be text: put it in quotation marks.")
            if self.type == "yearmonth" and not re.fullmatch(FORMATS["yearmonth"]["default"].regex, value):
                refuse(place, f'"{value}" is not a valid yearmonth.')
            return value
        try:
            if self.type == "boolean":
                truths = {**dict.fromkeys(self.true_values, True), **dict.fromkeys(self.false_values, False)}
                return value if isinstance(value, bool) else truths[value]
            return self._moment(str(value)) if self.type in _TEMPORAL else self._number(value)
        except (ValueError, ArithmeticError, KeyError, TypeError):
            refuse(place, f'"{value}" is not a valid {self.type}.')

    def _number(self, value: Any) -> Decimal:
        text = str(value)
        if isinstance(value, str):
            if self.group_char and re.search(
                rf"{re.escape(self.group_char)}(?!\d{{3}}(?!\d)|\d\d{re.escape(self.group_char)})", text
            ):
                raise ValueError(text)
            text = text.replace(self.group_char or "", "").replace(self.decimal_char, ".")
        if not (number := Decimal(text)).is_finite():
            raise ValueError(text)
        return number

    def _moment(self, text: str) -> date | time:
        try:
            moment = datetime.strptime(text, self._spelling() or "")
        except ValueError:
            moment = datetime.fromisoformat(f"2000-01-01T{text}" if self.type == "time" else text)
        if self.type == "datetime":
            return (
                moment if moment.tzinfo else moment.replace(tzinfo=ZoneInfo(self.time_zone) if self.time_zone else UTC)
            )
        return moment.date() if self.type == "date" else moment.time()


def markers(missing_values: list[Any]) -> tuple[str, ...]:
    """The empty cell is among them, unless there are none at all."""
    texts = tuple(map(_unlabelled, missing_values))
    for n, text in enumerate(texts):
        if not isinstance(text, str):
            refuse(("missingValues", n), "A missing value must be text: put it in quotation marks.")
    return tuple(dict.fromkeys(("", *texts))) if texts else ()


def _unlabelled(item: Any) -> Any:
    return item.get("value") if isinstance(item, dict) else item
