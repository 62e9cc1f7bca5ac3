"""How a file spells the values of a column in a pydantic or pandera contract."""

import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from datetime import datetime
from zoneinfo import ZoneInfo

from pydantic import ValidationError
from pydantic.alias_generators import to_snake

from etl_defs.contracts.frontends.table_schema.field import TableField
from etl_defs.contracts.model import Column
from etl_defs.errors import ConfigError
from etl_defs.sql.types import BOOLEAN, DATE, TIME, TIMESTAMPTZ, SqlType

_PROPERTIES = {name: info.alias or name for name, info in TableField.model_fields.items()}
_CONSTANTS = ("default", "minimum", "maximum", "exclusive_minimum", "exclusive_maximum")


@dataclass(frozen=True, kw_only=True)
class Spelling:
    """Says how a file spells the values of a column, in a pydantic or pandera contract.

    Each argument means what the Table Schema property of that name does. In pandera, it goes into a column's metadata,
    as "etl:spelling".

    Args:
        format: A strptime pattern for a date or time, or "any".
        time_zone: The IANA zone of times without an offset. One that it skips or repeats fails its record.
        decimal_char: The decimal mark.
        group_char: The mark between groups of digits.
        bare_number: False if a currency, a per cent sign or one of `units` may stand beside a number.
        units: The words that may stand beside a number.
        true_values: The texts for true.
        false_values: The texts for false.
        missing_values: The texts, beside the empty one, that stand for a missing value.

    Example:
        >>> class Rent(Contract):
        ...     rent: Annotated[Decimal, Spelling(decimal_char=",", group_char=".")]
        ...     paid_at: Annotated[datetime, Spelling(format="%d.%m.%Y %H:%M", time_zone="Europe/Berlin")]
    """

    format: str | None = None
    time_zone: str | None = None
    decimal_char: str | None = None
    group_char: str | None = None
    bare_number: bool | None = None
    units: Sequence[str] | None = None
    true_values: Sequence[str] | None = None
    false_values: Sequence[str] | None = None
    missing_values: Sequence[str] | None = None

    def __hash__(self) -> int:
        return hash(repr(self))  # A union hashes its members, and the sequences may be lists.

    def applied_to(self, column: Column, place: str) -> Column:
        """The column with this spelling, which is checked as a Table Schema's is."""
        given = {name: value for name, value in asdict(self).items() if value is not None}
        properties = {_PROPERTIES[name]: value for name, value in given.items()}
        try:
            spelt = TableField(name=column.name, type=_field_type(column.sql_type), **properties).column()
        except ValidationError as error:
            problem = error.errors()[0]["msg"]
            problem = re.sub(r'"(?:etl:)?([a-z]+(?:[A-Z][a-z]+)*)', lambda name: f'"{to_snake(name[1])}', problem)
            raise ConfigError(f"{place} has a Spelling that is not valid: {problem}") from None
        if self.format and not spelt.format:
            raise ConfigError(f'{place} has a Spelling with a "format", which is for dates and times.')
        taken = {name: getattr(spelt, name) for name in (*given, "decimal_char", "keeps_empty")}
        return _with_local_constants(replace(column, **taken))


def _field_type(type_: SqlType) -> str:
    if type_.is_number:
        return "integer" if type_.is_integer else "number"
    return {BOOLEAN: "boolean", DATE: "date", TIME: "time", TIMESTAMPTZ: "datetime"}.get(type_, "string")


def _with_local_constants(column: Column) -> Column:
    """A limit or default without an offset is in the column's zone too."""
    if not column.time_zone:
        return column
    zone = ZoneInfo(column.time_zone)
    for name in _CONSTANTS:
        value = getattr(column, name)
        if isinstance(value, datetime) and not value.tzinfo:
            column = replace(column, **{name: value.replace(tzinfo=zone)})  # type: ignore[arg-type]
    return column
