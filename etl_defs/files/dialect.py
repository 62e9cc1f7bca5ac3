"""Table Dialect v2: what a contract pins about a file's layout."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel

from etl_defs.contracts.frontends.table_schema import refuse, refuse_unknown
from etl_defs.errors import ConfigError

_UNSUPPORTED = ("property", "itemType", "itemKeys", "table")
_Number = Annotated[int, Field(ge=1, strict=True)]
_Switch = Annotated[bool, Field(strict=True)]


class Dialect(BaseModel):
    """What it leaves open is read as people save it."""

    model_config = ConfigDict(extra="forbid", frozen=True, alias_generator=to_camel, validate_by_name=True)

    profile: str | None = Field(default=None, alias="$schema")
    header: _Switch = Field(default=True, description="Without a header, the columns are in the order of the schema.")
    header_rows: tuple[_Number, ...] | None = Field(
        default=None, min_length=1, description="By default, it is looked for."
    )
    header_join: str = " "
    comment_rows: tuple[_Number, ...] = ()
    comment_char: str | None = Field(default=None, min_length=1)
    delimiter: str | None = Field(default=None, min_length=1, description="By default a comma, semicolon, tab or bar.")
    line_terminator: Literal["\r\n", "\n", "\r"] | None = Field(default=None, description="All three are always read.")
    quote_char: str = Field(default='"', max_length=1, description="Empty for a file that quotes nothing.")
    double_quote: _Switch = True
    escape_char: str | None = Field(default=None, min_length=1, max_length=1)
    null_sequence: str | None = None
    skip_initial_space: _Switch = False
    sheet_number: _Number | None = None
    sheet_name: str | None = Field(default=None, min_length=1)
    widths: Annotated[
        tuple[_Number, ...] | None,
        Field(alias="etl:widths", min_length=1, description="For fixed-width text: the characters of each column."),
    ] = None
    totals_are_data: Annotated[
        _Switch, Field(alias="etl:totalsAreData", description="Rows that look like totals or footnotes are records.")
    ] = False

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        keys = [field.alias or name for name, field in cls.model_fields.items()]
        for key in given if isinstance(given, dict) else ():
            if key in _UNSUPPORTED:
                refuse([str(key)], f'The dialect key "{key}" is not supported.')
            if key not in cls.model_fields:
                refuse_unknown([str(key)], "key", [str(key)], keys)
        return given

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.delimiter == r"\t":
            refuse(["delimiter"], r'Write a tab in double quotes, as "\t".')
        taken = "\r\n"
        marks = {"quoteChar": self.quote_char, "escapeChar": self.escape, "delimiter": self.delimiter}
        for key, mark in marks.items():
            if set(mark or "") & set(taken):
                refuse([str(key)], f'"{key}" must differ from the other marks of the dialect and from a line end.')
            taken += mark or ""
        if self.header_rows and not self.header:
            refuse(["headerRows"], 'A file with "header: false" has no header rows.')
        if self.widths and self.delimiter:
            refuse(["etl:widths"], 'Give either "delimiter" or "etl:widths".')
        if self.sheet_name and self.sheet_number:
            refuse(["sheetNumber"], 'Give either "sheetName" or "sheetNumber".')
        return self

    @classmethod
    def of(cls, given: Mapping[str, Any] | None, path: str) -> Self:
        """That of a source or sink. Raises `ConfigError` if it is not valid."""
        try:
            return cls.model_validate(given or {})
        except ValueError as error:
            raise ConfigError(f"The dialect of {path} is not valid: {error}") from None

    @property
    def escape(self) -> str | None:
        """The escape character, unless it is only another way to say that quotes are doubled."""
        return None if self.escape_char == self.quote_char else self.escape_char
