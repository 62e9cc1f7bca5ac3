"""Builds SQL expressions. Each argument is SQL, unless it is a name or a regular expression."""

from collections.abc import Iterable, Mapping

from etl_defs.sql import literal


def case(branches: Mapping[str, str], otherwise: str | None = None) -> str:
    """The value of the first branch whose test holds. DuckDB evaluates a branch only for the rows that reach it."""
    if not branches:
        return otherwise or "NULL"
    whens = " ".join(f"WHEN {test} THEN {value}" for test, value in branches.items())
    return f"CASE {whens}{f' ELSE {otherwise}' if otherwise else ''} END"


def let(name: str, value: str, body: str) -> str:
    """Evaluates `value` once, however often `body` names it."""
    return f"list_transform([{value}], lambda {name}: {body})[1]"


def matches(text: str, regex: str) -> str:
    """Whether the whole text matches."""
    return f"regexp_full_match({text}, {literal(regex)})"


def extract(text: str, regex: str, group: int = 0) -> str:
    return f"regexp_extract({text}, {literal(regex)}, {group})"


def rewrite(text: str, regex: str, replacement: str, options: str = "") -> str:
    return f"regexp_replace({text}, {literal(regex)}, {literal(replacement)}, '{options}')"


def escape(text: str) -> str:
    """A regular expression for exactly this text."""
    return "".join(f"\\{char}" if char in r"\.^$*+?()[]{}|-" else char for char in text)


def literals(texts: Iterable[str]) -> str:
    """These texts as what follows `IN`."""
    return f"({', '.join(map(literal, texts)) or 'NULL'})"
