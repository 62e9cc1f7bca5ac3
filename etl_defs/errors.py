"""The errors of a run.

A message that the library writes never quotes a record's values, so it may go into reports and logs.
Whatever does quote them goes into `detail`.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any


class EtlError(Exception):
    """The base of all errors. Raised by a pipeline's own Python code, it fails one record.

    Args:
        message: What went wrong.
        reason: The category under which the report counts the record. It must hold no value of a record.
        detail: More about it, which may quote values.

    Example:
        >>> raise ValidationError("The order has no lines.", reason="no lines")
    """

    def __init__(self, message: str, *, reason: str | None = None, detail: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.reason = reason
        self.detail = detail


class ConfigError(EtlError):
    """A pipeline is declared or configured wrongly."""


class ExtractError(EtlError):
    """A source cannot be read."""


class ValidationError(EtlError):
    """A record breaks a contract."""


class TransformError(EtlError):
    """A computation fails."""


class LoadError(EtlError):
    """A sink refuses a record, or cannot be written."""


class CancelledError(EtlError):
    """The run was told to stop."""


KINDS: dict[str, type[EtlError]] = {
    kind.__name__: kind
    for kind in (ConfigError, ExtractError, ValidationError, TransformError, LoadError, CancelledError)
}


class Unisolated(Exception):
    """Records are to blame for `error`, but the node cannot go on without them.

    A guard sees the error before the run fails.
    """

    def __init__(self, error: EtlError) -> None:
        super().__init__(error.message)
        self.error = error


def kind_of(error: BaseException, default: type[EtlError]) -> type[EtlError]:
    return next((kind for kind in KINDS.values() if isinstance(error, kind)), default)


def for_envelope(error: EtlError, default: type[EtlError]) -> tuple[str, str, str]:
    """The type, reason and message of a record's error, as valid text. A cancellation is no record's, and is raised."""
    if isinstance(error, CancelledError):
        raise error
    kind = kind_of(error, default).__name__
    return kind, str(error.reason or kind), str(error.message).encode(errors="replace").decode()


def redacted(error: BaseException, default: type[EtlError], context: str) -> EtlError:
    """Retells an exception whose text may quote values: by its class and code, with the text as `detail`."""
    code = getattr(error, "sqlstate", None) or getattr(error, "errno", None)
    name = type(error).__name__ + (f" [{code}]" if code else "")
    reason = error.reason if isinstance(error, EtlError) else None
    safe = kind_of(error, default)(f"{context}: {name}", reason=reason, detail=str(error))
    safe.__cause__ = error
    return safe


def nearest(name: str, valid: Iterable[str], *, listing: bool = True) -> str:
    """The end of a message about an unknown name.

    Columns are not for `listing`: in a file that lacks its header, their names are a record's values.
    """
    names = list(valid)
    if match := get_close_matches(name, names, n=1, cutoff=0.5):
        return f'Did you mean "{match[0]}"?'
    if not listing:
        return ""
    if not names:
        return "There are none."
    return f"Choose from: {', '.join(names[:20])}{', ...' if len(names) > 20 else ''}."


def check_known(noun: str, names: Iterable[str], valid: Collection[str]) -> None:
    """Raises a `ConfigError` for the first of the names that is not valid."""
    for name in names:
        if name not in valid:
            raise ConfigError(f'There is no {noun} "{name}". {nearest(name, valid)}')


@contextmanager
def blaming(part: str) -> Iterator[None]:
    """Starts the message of a `ConfigError` with the part that is at fault, such as a node."""
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"{part}: {error.message}", detail=error.detail) from None


def first_fault(faults: Sequence[Mapping[str, Any]], whole: str = "the whole file") -> str:
    """From pydantic's `errors()`, as in "versions.0.date: Field required". `whole` stands in for an empty place."""
    place = ".".join(map(str, faults[0]["loc"])) or whole
    return f"{place}: {faults[0]['msg']}"
