"""SQL that the author of a pipeline or a contract wrote, and what its syntax shows."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import duckdb

from etl_defs.errors import ConfigError, nearest
from etl_defs.sql import Columns, nothing, quote
from etl_defs.sql.arithmetic import Bind, exact
from etl_defs.sql.short_circuit import short_circuited
from etl_defs.sql.tree import Tree, function_of, is_aggregate, parse_expression, parse_query, render, walk

_UNKNOWN_COLUMN = re.compile(
    r'(?:Referenced column|does not have a column named|Column(?= "[^"]+" does not exist)) "([^"]+)"'
)
_MISMATCH = re.compile(r"(No function matches|Cannot compare|Cannot mix)[^\n]*VARCHAR")
_CLOCK = re.compile(r"(?i)current_\w+|localtime\w*")
_CHEAP = """
    + - * / // % || ~~ !~~ abs sign round floor ceil trunc greatest least if nullif getvariable struct_extract
    lower upper trim ltrim rtrim length len concat substr substring left right replace contains starts_with ends_with
    year quarter month day hour minute date_part date_trunc to_days to_hours to_minutes to_months to_years
"""
"""The functions that take less time for a row than staging it does."""


@dataclass(frozen=True)
class Sql:
    """One expression or one query."""

    text: str
    """As its author wrote it."""
    code: str
    """What DuckDB runs: in parentheses, and with a value for each `$parameter`."""

    @classmethod
    def of(cls, expression: Tree) -> Self:
        text = render(expression)
        return cls(text, f"({text})")

    @cached_property
    def tree(self) -> Tree:
        """A query is an expression too, of the class `SUBQUERY`."""
        return parse_expression(self.code)

    def used(self, columns: Columns) -> Columns:
        """Those of the columns that it may read."""
        nodes = list(walk(self.tree))
        if any(node.get("class") in ("STAR", "POSITIONAL_REFERENCE") for node in nodes):
            return columns
        names = {name.lower() for node in nodes for name in _names_in(node)}
        return {name: type_ for name, type_ in columns.items() if name.lower() in names}

    def exact(self, bind: Bind, columns: Columns, table: str = "records") -> Self:
        """The expression with exact arithmetic, for records that have these columns."""
        records = nothing(self.used(columns))
        code = _rewritten(self.tree, lambda sql: bind(f"SELECT {sql} FROM ({records}) AS {quote(table)}"))
        return replace(self, code=f"({code})") if code else self

    @property
    def is_cheap(self) -> bool:
        """Whether the expression is quick, and gives the same each time that it runs."""
        nodes = list(walk(self.tree))
        reads_the_clock = any(_CLOCK.fullmatch(name) for node in nodes for name in node.get("column_names", ()))
        functions = set(filter(None, map(function_of, nodes)))
        return functions.issubset(_CHEAP.split()) and not reads_the_clock and not any(map(_has_own_rows, nodes))

    @property
    def has_subquery(self) -> bool:
        return any(node.get("class") == "SUBQUERY" for node in walk(self.tree))

    @property
    def has_in_list(self) -> bool:
        return any(node.get("type") in ("COMPARE_IN", "COMPARE_NOT_IN") for node in walk(self.tree))

    def aggregated(self) -> list["Sql"]:
        """The expressions over one record that its aggregates consume."""
        consumed = (
            node
            for call in walk(short_circuited(self.tree) or self.tree)
            if is_aggregate(call)
            for node in walk(list(call.values()), prune=lambda node: "class" in node)
            if "class" in node
        )
        return [Sql.of(node) for node in consumed if reads_a_column(node) and is_per_row(node)]

    @property
    def needs_rows(self) -> bool:
        """Whether a query is sure to give no row if its tables have none."""
        entries = (entry for node in walk(self.tree) for entry in node.get("cte_map", {}).get("map", ()))
        named = {entry["key"].lower(): entry["value"]["query_node"] for entry in entries}
        return _is_empty(self.tree, named)


def exact_query(query: str, bind: Bind) -> str:
    """The query with exact arithmetic."""
    tree = parse_query(query)
    return (tree and _rewritten(tree, bind)) or query


def _rewritten(tree: Tree, bind: Bind) -> str | None:
    """None if DuckDB gives it the right meaning as it is."""
    protected = short_circuited(tree)
    changed = exact(protected or tree, bind) or protected
    return render(changed) if changed else None


def reads_a_column(expression: Tree) -> bool:
    return any(node.get("class") == "COLUMN_REF" for node in walk(expression))


def is_per_row(expression: Tree) -> bool:
    """Whether it is computed from one row: without an aggregate, a window or a subquery."""
    return not any(is_aggregate(node) or _has_own_rows(node) for node in walk(expression))


def aggregates(expression: Tree) -> bool:
    """Whether it sums up the rows, as a window or a subquery does not."""
    return any(map(is_aggregate, walk(expression, prune=_has_own_rows)))


def unknown_column(error: duckdb.Error) -> str | None:
    match = _UNKNOWN_COLUMN.search(str(error))
    return match[1] if match else None


@contextmanager
def explained(text: str, columns: Columns) -> Iterator[None]:
    """Retells what DuckDB has against SQL that has seen no data."""
    try:
        yield
    except duckdb.Error as error:
        cause = re.split(r"\n\nLINE|[\t\n]Candidate", str(error).partition("Error: ")[2])[0].strip()
        if unknown := unknown_column(error):
            cause = f'There is no column "{unknown}". {nearest(unknown, columns, listing=False)}'.strip()
        elif cause.startswith("Table with name"):
            cause = f"{cause.splitlines()[0]} A query knows the flows that it is given, by their names."
        elif cause.startswith(("WHERE clause cannot", "UNNEST not")):
            cause = "It must work on one record: use group_by or query for aggregates, windows and unnest."
        elif _MISMATCH.match(cause):
            cause = f"{cause.rstrip('.')}. To convert text, validate it against a contract above this node."
        raise ConfigError(f"Cannot use the SQL `{' '.join(text.split())}`. {cause}") from None


def _names_in(node: Tree) -> list[str]:
    """A chained call, as in `name.trim()`, has its column in the function's path."""
    path = node["qualified_name"]["path"][:-1] if function_of(node) else []
    return [*path, *node.get("column_names", ()), *node.get("using_columns", ())]


def _has_own_rows(node: Tree) -> bool:
    return node.get("class") in ("WINDOW", "SUBQUERY")


def _is_empty(node: Tree, named: dict[str, Tree]) -> bool:
    match node["type"]:
        case "BASE_TABLE":
            others = dict(named)
            query = others.pop(node["table_name"].lower(), None)
            return not query or _is_empty(query, others)
        case "SUBQUERY":
            return _is_empty(node["subquery"]["node"], named)
        case "SET_OPERATION_NODE":
            return all(_is_empty(branch, named) for branch in node["children"])
        case "RECURSIVE_CTE_NODE":
            return _is_empty(node["left"], named) and _is_empty(node["right"], named)
        case "JOIN":
            keeps_right = node["join_type"] in ("RIGHT", "FULL") or node["ref_type"] == "POSITIONAL"
            return _is_empty(node["left"], named) and (not keeps_right or _is_empty(node["right"], named))
        case "SELECT_NODE":
            return not _makes_a_total(node) and _is_empty(node["from_table"], named)
    return False


def _makes_a_total(select: Tree) -> bool:
    """Whether it has a row for all rows together, even if there are none."""
    if select["group_sets"]:
        return [] in select["group_sets"]
    if select["aggregate_handling"] == "FORCE_AGGREGATES":  # GROUP BY ALL
        return all(aggregates(column) or not reads_a_column(column) for column in select["select_list"])
    return bool(select["having"]) or any(map(aggregates, select["select_list"]))
