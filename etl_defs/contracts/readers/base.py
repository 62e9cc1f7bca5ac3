"""What the readers of all types share: a cell's text, and the shape of the SQL that reads it.

Every expression here is safe on any text. DuckDB evaluates a `CASE` branch only for the rows that reach it, so a
reader puts the usual spelling first, and nothing else costs a clean file any time.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from etl_defs.contracts.model import Column
from etl_defs.sql import case, extract, let, literals, matches

SPACE = r"\x00\t\n\r\p{Zs}"
"""The inside of a character class. It includes no-break spaces, and the NUL with which some systems pad."""


class Fault(NamedTuple):
    """One way in which a text can be unreadable."""

    test: str
    cause: str
    """A stable code, by which errors are grouped."""
    words: str


@dataclass(frozen=True)
class Reader:
    """How text becomes a value of one type."""

    noun: str
    read: Callable[[str], str]
    """The value of a trimmed text, or null."""
    fast_paths: Callable[[str], dict[str, str]] = lambda text: {}
    """Cheap tests of the untouched text for its usual spellings, each with the value where it holds."""
    faults: Callable[[str], list[Fault]] = lambda text: []
    """For text that cannot be read. The first that holds is told."""
    shape: str = "(?s:.+)"
    """A regular expression that every readable text matches, to spare the others the slow way."""


@dataclass(frozen=True)
class Value:
    """A source's value in a column's type."""

    sql: str
    """The typed value, or null."""
    cell: str
    """Null exactly where the source is missing."""
    reader: Reader | None = None
    """What words a failure, if one is possible."""


def cell(column: Column, source: str) -> str:
    """The text without the spaces around it, or null if it is missing."""
    text = _trimmed(source) if column.trim else source
    if column.keeps_empty:
        return f"coalesce({text}, '')"
    markers = [marker for marker in column.missing_values if marker or not column.trim]
    return case({f"{text} NOT IN {literals(markers)}": text}) if markers else text


def read(column: Column, reader: Reader, source: str) -> str:
    markers = [marker for marker in column.missing_values if marker]
    present = f" AND {source} NOT IN {literals(markers)}" if markers else ""
    fast_paths = {test + present: value for test, value in reader.fast_paths(source).items()}
    text = "__text"
    # Some files pad every value, so the quickest way gets a second try.
    general = case(dict(islice(reader.fast_paths(text).items(), 1)), reader.read(text))
    may_be_readable = matches(source, f"[{SPACE}]*(?:{reader.shape})[{SPACE}]*")
    return case({**fast_paths, may_be_readable: let(text, cell(column, source), general)})


def _trimmed(text: str) -> str:
    """DuckDB's trim is slow, and leaves tabs and line ends."""
    has_controls = " OR ".join(f"contains({text}, chr({code}))" for code in (0, 9, 10, 13))
    inside = rf"[^{SPACE}]"
    return case(
        {
            f"{text} >= '!' AND {text} < chr(127) AND {text}[-1] BETWEEN '!' AND '~'": text,
            has_controls: f"nullif({extract(text, f'(?s){inside}(?:.*{inside})?')}, '')",
            f"trim({text}) <> ''": f"trim({text})",
        }
    )
