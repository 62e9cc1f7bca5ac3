"""What the readers of all types share: a cell's text, and the shape of the SQL that reads it.

Every expression here is safe on any text. DuckDB evaluates a `CASE` branch only for the rows that reach it, so a
reader puts the usual spelling first, and nothing else costs a clean file any time.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from etl_defs.contracts.failures import QUOTED_LENGTH
from etl_defs.contracts.model import Column
from etl_defs.sql import literal

SPACE = r"\x00\t\n\r\p{Zs}"
"""The inside of a character class. It includes no-break spaces, and the NUL with which some systems pad."""

Sql = Callable[[str], str]
"""Builds an expression from another."""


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
    read: Sql
    """The value of a trimmed text, or null."""
    usual: Callable[[str], dict[str, str]] = lambda text: {}
    """Cheap tests of the untouched text, each with the value where it holds."""
    faults: Callable[[str], list[Fault]] = lambda text: []
    """For text that cannot be read. The first that holds is told."""
    shape: str = "(?s:.+)"
    """A regular expression that every readable text matches, to spare the others the slow way."""


def cell(column: Column, source: str) -> str:
    """The text without the spaces around it, or null if it is missing."""
    text = _trimmed(source) if column.trim else source
    if column.keeps_empty:
        return f"coalesce({text}, '')"
    markers = [marker for marker in column.missing_values if marker or not column.trim]
    return case({f"{text} NOT IN {values(markers)}": text}) if markers else text


def read(column: Column, reader: Reader, source: str, depth: int = 0) -> str:
    markers = [marker for marker in column.missing_values if marker]
    present = f" AND {source} NOT IN {values(markers)}" if markers else ""
    usual = {test + present: value for test, value in reader.usual(source).items()}
    text = f"__text{depth}"
    # Some files pad every value, so the quickest way gets a second try.
    general = case(dict(islice(reader.usual(text).items(), 1)), reader.read(text))
    hopeful = matches(source, f"[{SPACE}]*(?:{reader.shape})[{SPACE}]*")
    return case({**usual, hopeful: let(text, cell(column, source), general)})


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


def let(name: str, value: str, body: str) -> str:
    """Evaluates `value` once, however often `body` names it."""
    return f"list_transform([{value}], lambda {name}: {body})[1]"


def case(branches: dict[str, str], otherwise: str | None = None) -> str:
    if not branches:
        return otherwise or "NULL"
    whens = " ".join(f"WHEN {test} THEN {value}" for test, value in branches.items())
    return f"CASE {whens}{f' ELSE {otherwise}' if otherwise else ''} END"


def matches(text: str, regex: str) -> str:
    return f"regexp_full_match({text}, {literal(regex)})"


def extract(text: str, regex: str, group: int = 0) -> str:
    return f"regexp_extract({text}, {literal(regex)}, {group})"


def rewrite(text: str, regex: str, replacement: str, options: str = "") -> str:
    return f"regexp_replace({text}, {literal(regex)}, {literal(replacement)}, '{options}')"


def escape(text: str) -> str:
    """A regular expression for exactly this text."""
    return "".join(f"\\{char}" if char in r"\.^$*+?()[]{}|-" else char for char in text)


def values(texts: list[str] | tuple[str, ...]) -> str:
    return f"({', '.join(map(literal, texts)) or 'NULL'})"


def shown(value: str) -> str:
    """A value in quotation marks, for a message."""
    text = f"CAST({value} AS VARCHAR)"
    cut = case({f"length({text}) > {QUOTED_LENGTH}": f"left({text}, {QUOTED_LENGTH - 3}) || '...'"}, text)
    return f"""'"' || {cut} || '"'"""
