"""Parameters and environment variables, which a connector refers to and a run resolves."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from typing import Any, Generic, TypeAlias, TypeVar

from etl_defs.errors import ConfigError

T = TypeVar("T")

_REFERENCE = re.compile(r"\$\{(?:env:(?P<variable>\w+)(?::-(?P<default>[^}]*))?|(?P<param>\w+)(?::(?P<spec>[^}]+))?)\}")
_EXAMPLES: dict[type, object] = {date: date.max, datetime: datetime.max}


@dataclass(frozen=True)
class Param(Generic[T]):
    """A parameter of a run, as `g.param(...)` returns it. It has no value until a run starts.

    It can stand in a connector's path, URL or table name, also inside an f-string and with a format.

    Example:
        day = g.param("day", date)
        FileSource(f"in/{day:%Y/%m}/{day}.csv")
    """

    name: str
    type: type[T]
    required: bool = True
    default: T | None = None
    help: str = ""

    def __str__(self) -> str:
        return f"${{{self.name}}}"

    def __format__(self, spec: str) -> str:
        if not spec:
            return str(self)
        try:
            format(_EXAMPLES.get(self.type) or self.type(), spec)
        except (TypeError, ValueError):
            raise ConfigError(f'"{spec}" is no format for "{self.name}", of type {self.type.__name__}.') from None
        return f"${{{self.name}:{spec}}}"

    def __truediv__(self, name: str) -> str:
        return f"{self}/{name}"

    def __bool__(self) -> bool:
        raise ConfigError(f'"{self.name}" has no value until a run starts. Test it in SQL, or in ctx.params.')


@dataclass(frozen=True)
class Env:
    """An environment variable, read when a run starts. Plans and reports show its name, never its value.

    Args:
        name: The variable's name.
        default: The value if it is unset or empty. Without one, the run then fails before it starts.

    Example:
        DatabaseSink(Env("WAREHOUSE_URL"), "orders")
    """

    name: str
    default: str | None = None

    def __str__(self) -> str:
        return f"${{env:{self.name}{'' if self.default is None else f':-{self.default}'}}}"


Setting: TypeAlias = str | os.PathLike[str] | Param[Any] | Env


def resolve(setting: Setting, params: Mapping[str, object]) -> str:
    """Fills in the references, in one pass, so that a value is never read as a reference itself."""

    def value_of(reference: re.Match[str]) -> str:
        if name := reference["param"]:
            if (value := params[name]) is None:
                raise ConfigError(f'The parameter "{name}" has no value, but a connector needs one.')
            if reference["spec"]:
                return format(value, reference["spec"])
            return value.isoformat() if isinstance(value, date) else str(value)
        text = os.environ.get(reference["variable"]) or reference["default"]
        if text is None:
            raise ConfigError(f"The environment variable {reference['variable']} is not set.")
        return text

    return _REFERENCE.sub(value_of, str(setting))


def path_text(path: object) -> str:
    """A URL that has been through a `Path`, as a parameter's value may have, gets back the slash that it lost."""
    return re.sub(r"^(\w{2,}):/(?!/)", r"\1://", str(path))


def params_in(text: str) -> list[str]:
    return [reference["param"] for reference in _REFERENCE.finditer(text) if reference["param"]]


def tells_days_apart(text: str, name: str) -> bool:
    """Whether the text differs for each day that this parameter may be. With the format %Y/%m, it does not."""
    specs = [reference["spec"] or "" for reference in _REFERENCE.finditer(text) if reference["param"] == name]
    days = [date(2026, 1, 1) + timedelta(offset) for offset in range(800)]
    return len({tuple(format(day, spec) for spec in specs) for day in days}) == len(days)


def variables_in(text: str) -> list[str]:
    return [reference["variable"] for reference in _REFERENCE.finditer(text) if reference["variable"]]
