"""What the readers of all types share: a cell's text, and the shape of the SQL that reads it.

Every expression here is safe on any text. DuckDB evaluates a `CASE` branch only for the rows that reach it, so a
reader puts the usual spelling first, and nothing else costs a clean file any time.
"""

from collections.abc import Callable
from dataclasses import dataclass

from etl_defs.contracts.failures import QUOTED_LENGTH
from etl_defs.contracts.model import Column
from etl_defs.sql import literal

SPACE = r"\s\p{Zs}"
"""The inside of a character class. It includes no-break spaces."""

Sql = Callable[[str], str]
"""Builds an expression from another."""


@dataclass(frozen=True)
class Reader:
    """How text becomes a value of one type."""

    noun: str
    read: Sql
    """The value of a trimmed text, or null."""
    usual: Callable[[str], tuple[str, str]] | None = None
    """A cheap test of the untouched text, and its value where the test holds."""
    faults: Callable[[str], dict[str, str]] = lambda text: {}
    """For text that cannot be read: tests, each with the words that name the fault. The first that holds is told."""


def cell(column: Column, source: str) -> str:
    """The text without the spaces around it, or null if it is missing."""
    text = source
    if column.trim:
        text = case(
            {
                f"{source} >= '!' AND {source} < chr(127) AND {source}[-1] BETWEEN '!' AND '~'": source,
                f"{source} <> ''": f"nullif({extract(source, f'(?s)[^{SPACE}](?:.*[^{SPACE}])?')}, '')",
            }
        )
    markers = [marker for marker in column.missing_values if marker] + ([] if column.trim else [""])
    return case({f"{text} NOT IN {values(markers)}": text}) if markers else text


def read(column: Column, reader: Reader, source: str, depth: int = 0) -> str:
    name = f"__text{depth}"
    general = let(name, cell(column, source), reader.read(name))
    branches = {f"{source} <> ''": general}
    if reader.usual:
        test, value = reader.usual(source)
        if markers := [marker for marker in column.missing_values if marker]:
            test = f"{test} AND {source} NOT IN {values(markers)}"
        branches = {test: value, **branches}
    return case(branches)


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
