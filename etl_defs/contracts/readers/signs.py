"""Accounting signs: a mark before or after a number, such as S and H or DR and CR, in place of a minus."""

from collections.abc import Callable, Iterable

from etl_defs.contracts.model import Column
from etl_defs.contracts.readers.base import Fault
from etl_defs.sql import case, escape, let, matches, rewrite


def needs_mark(column: Column) -> bool:
    """Where both sides have a mark, a number without one could be on either."""
    return bool(column.positive_marks) and "" not in column.positive_marks


def signed(column: Column, text: str, standard: Callable[[str], str]) -> str:
    """The number with a minus sign for its mark, or null. `standard` reads a number that has no mark."""
    unmarked = "regexp_full_match(__figure, '[0.]+')" if needs_mark(column) else "true"
    branches = {
        f"NOT {_has(text, _marks(column))}": case({unmarked: "__figure"}),
        matches("__figure", "[+-].*"): "NULL",
        _has(text, column.negative_marks): "'-' || __figure",
    }
    return let("__figure", standard(without_mark(column, text)), case(branches, "__figure"))


def fast_paths(column: Column, text: str, figure: str, value: Callable[[str], str]) -> dict[str, str]:
    """For a mark as it is declared, after a `figure`."""
    paths = {}
    for sign, marks in (("", column.positive_marks), ("-", column.negative_marks)):
        for mark in filter(None, marks):
            digits = f"rtrim(left({text}, -{len(mark)}))"
            paths[matches(text, f"{figure} ?{escape(mark)}")] = value(f"'{sign}' || {digits}")
    return paths


def without_mark(column: Column, text: str) -> str:
    marks = _any_of(_marks(column))
    before = rf"^{marks}(?:\p{{Zs}}+|(\PL))"
    after = rf"(?:\p{{Zs}}+|([^\pL\p{{Zs}}])){marks}$"
    return rewrite(text, f"{before}|{after}", r"\1\2")


def faults(column: Column, text: str, standard: Callable[[str], str]) -> list[Fault]:
    """For a figure that is readable, but whose sign is not."""
    marks = ", ".join(_marks(column))
    is_figure, is_marked = f"{standard(without_mark(column, text))} IS NOT NULL", _has(text, _marks(column))
    has_letters = matches(text, r"\pL+\p{Zs}*[\d.,]+|[\d.,]+\p{Zs}*\pL+")
    words = {
        f"{is_figure} AND {is_marked}": f"has two signs; write only one of: {marks}",
        is_figure: f"has no sign; write one of: {marks}",
        f"{has_letters} AND NOT {is_marked}": f"has an unknown sign; write one of: {marks}",
    }
    return [Fault(test, "sign", problem) for test, problem in words.items()]


def _marks(column: Column) -> list[str]:
    return [mark for mark in (*column.positive_marks, *column.negative_marks) if mark]


def _any_of(marks: Iterable[str]) -> str:
    return f"(?i:{'|'.join(map(escape, sorted(marks, key=len, reverse=True)))})"


def _has(text: str, marks: Iterable[str]) -> str:
    """No letter adjoins a mark, so that the C of CHF is none."""
    return matches(text, rf"(?s){_any_of(marks)}\PL.*|.*\PL{_any_of(marks)}")
