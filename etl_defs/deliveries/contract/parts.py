"""What all parts of a contract file share."""

from decimal import Decimal
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, StrictInt, model_validator
from pydantic.alias_generators import to_camel

from etl_defs.contracts.frontends.table_schema import refuse, refuse_unknown
from etl_defs.errors import ConfigError
from etl_defs.files import codec_name


def _known_encoding(name: str) -> str:
    try:
        codec_name(name)
    except ConfigError as error:
        refuse((), error.message)
    return name


def _spelt(value: object) -> object:
    """YAML reads `0`, `true` and `NULL` as values of its own."""
    return "NULL" if value is None else str(value) if isinstance(value, int | Decimal) else value


Name = Annotated[str, Field(pattern=r"^[^\W_][\w-]*$", max_length=100)]
Encoding = Annotated[str, AfterValidator(_known_encoding)]
Expression = Annotated[str, BeforeValidator(_spelt, json_schema_input_type=str | float | bool | None)]
Position = Annotated[StrictInt, Field(ge=1)]


class Part(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel, extra="forbid", frozen=True, serialize_by_alias=True, use_attribute_docstrings=True
    )

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        keys = [field.alias or name for name, field in cls.model_fields.items()]
        for key in given if isinstance(given, dict) else ():
            refuse_unknown((str(key),), "key", [str(key)], keys)
        return given


class ControlTotals(Part):
    """A file's total row or trailer. It is verified, then dropped."""

    label: str = Field(pattern=r"\w")
    """The text of its first filled cell, or of its first without a digit, in any letter case."""
    sums: list[str] | dict[str, Position] = []
    """The fields that it sums, each in its own column. Or for each of them, the number of the cell with its sum."""
    count: str | Position | None = None
    """Where it gives the number of records: the field in whose column that stands, or the number of the cell."""
    required: bool = True

    @property
    def places(self) -> dict[str, str | int]:
        """For each summed field, the field in whose column its sum stands, or the number of the cell."""
        return dict(self.sums) if isinstance(self.sums, dict) else {name: name for name in self.sums}


def when_given(default: Any) -> Any:
    """A key that is dumped only if it is set, so that the recorded plans of contracts without it stay as they are."""
    return Field(default, exclude_if=lambda value: value == default)
