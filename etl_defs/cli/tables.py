"""Records and failures as tables for a terminal. A value is always shown as text, never as markup or a control code."""

from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

_LONGEST_CELL = 200


def print_table(names: Sequence[str], rows: Iterable[Sequence[object]], *, right: Sequence[str] = ()) -> None:
    """`right` names the columns to align to the right."""
    columns = (Column(_cell(name), justify="right" if name in right else "left", overflow="fold") for name in names)
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(_cell, row))
    Console(width=None if Console().is_terminal else (_LONGEST_CELL + 2) * len(names)).print(table)


def print_failures(groups: Iterable[tuple[str, str, int, str]]) -> None:
    rows = [(node, reason, f"{count:,}", example or "") for node, reason, count, example in groups]
    if rows:
        print_table(["node", "reason", "count", "example"], rows, right=["count"])


def _cell(value: object) -> Text:
    if value is None:
        return Text("NULL", style="dim")
    text = "".join(char if char.isprintable() else " " for char in str(value)[: _LONGEST_CELL + 1])
    return Text(text if len(text) <= _LONGEST_CELL else text[: _LONGEST_CELL - 1] + "…")
