"""The base of Table Schema's objects: custom properties are kept, and nothing that looks standard is ignored."""

import re
from collections.abc import Collection, Iterable
from difflib import get_close_matches
from typing import Any, ClassVar, NoReturn

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic.alias_generators import to_camel
from pydantic_core import PydanticCustomError

from etl_defs.errors import nearest

_DESCRIPTIVE = r"examples?|units?|(?:title|description|name)[_.-].*"
_OTHER_WORDS = {
    "nullable": "required",
    "notnull": "required",
    "optional": "required",
    "mandatory": "required",
    "min": "minimum",
    "max": "maximum",
    "length": "maxLength",
    "regex": "pattern",
    "values": "enum",
    "choices": "enum",
    "key": "primaryKey",
    "pk": "primaryKey",
    "references": "foreignKeys",
    "columns": "fields",
    "dateformat": "format",
    "precision": "etl:scale",
    "decimals": "etl:scale",
    "thousands": "groupChar",
}
"""What other tools call the standard's properties."""


class Descriptor(BaseModel):
    model_config = ConfigDict(extra="allow", frozen=True, alias_generator=to_camel, serialize_by_alias=True)

    _elsewhere: ClassVar[dict[str, str]] = {}
    """Standard properties that people put here, with the place where they belong."""
    _plain_custom: ClassVar[bool] = True
    """Whether a custom property may lack a prefix or language, as "unit" does."""

    @classmethod
    def property_names(cls) -> list[str]:
        return [info.alias or name for name, info in cls.model_fields.items()]

    @model_validator(mode="before")
    @classmethod
    def _refuse_near_misses(cls, data: Any) -> Any:
        known = cls.property_names()
        for key in data if isinstance(data, dict) else ():
            if key not in known and (advice := cls._advice(str(key), known)):
                refuse((key,), f'Unknown property "{key}". {advice}')
        return data

    @classmethod
    def _advice(cls, key: str, known: list[str]) -> str | None:
        """What to write instead, or None for a custom property."""
        ours = key.lower().startswith("etl:")
        if not ours and (re.search("[:@]|^x-", key) or re.fullmatch(_DESCRIPTIVE, key)):
            return None
        standard = {_squeezed(name): name for name in (*cls._elsewhere, *known)}
        close = get_close_matches(_squeezed(key), standard, n=1, cutoff=0.75)
        meant = standard[close[0]] if close else _OTHER_WORDS.get(_squeezed(key))
        if meant in known:
            return f'Did you mean "{meant}"?'
        if meant in cls._elsewhere:
            return f'"{meant}" belongs {cls._elsewhere[meant]}.'
        return nearest(key, known) if ours or not cls._plain_custom else None


def refuse(place: Iterable[str | int], message: str) -> NoReturn:
    """Fails a validator at a key below the object that it checks."""
    error = PydanticCustomError("table_schema", "{message}", {"message": message})
    raise ValidationError.from_exception_data("TableSchema", [{"type": error, "loc": tuple(place), "input": None}])


def refuse_unknown(place: Iterable[str | int], noun: str, names: Iterable[str], valid: Collection[str]) -> None:
    for name in names:
        if name not in valid:
            refuse(place, f'Unknown {noun} "{name}". {nearest(name, valid)}')


def _squeezed(name: str) -> str:
    return re.sub("^etl[:_-]|[ _-]", "", name.lower())
