"""A contract's SQL: what it may do, which tables it reads and which values it needs."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from datetime import date
from typing import Any, Self, TypeAlias

import duckdb

from etl_defs.errors import ConfigError, nearest
from etl_defs.sql import HIDDEN, literal
from etl_defs.sql.authored import aggregates, is_per_row, reads_a_column
from etl_defs.sql.parameters import parameters_in, replace_parameters
from etl_defs.sql.suspects import DIVISIONS
from etl_defs.sql.tree import Tree, arguments_of, function_of, parse_expression, parse_query, render, walk

ONLY_TABLES = "may only read the delivery's tables and the catalogues"

Values: TypeAlias = Mapping[str, str | date | None]
"""What each `$name` stands for."""

_PARAMETER = f"{HIDDEN}parameter "
"""In a tree, a `$name` is a text constant with this prefix, since it may stand wherever one may."""
_READING = {"SELECT_NODE", "SET_OPERATION_NODE", "RECURSIVE_CTE_NODE"}
_TABLE_FUNCTIONS = {"range", "generate_series", "unnest"}
_OUTSIDE_FUNCTIONS = {"current_setting", "current_query", "getenv", "getvariable", "sleep_ms", "write_log"}
_ORDERINGS = ("COMPARE_LESSTHAN", "COMPARE_GREATERTHAN", "COMPARE_BETWEEN")
_HOW_TO_GIVE = {"provider": "a provider", "period_start": "a period", "period_end": "a period"}


@dataclass(frozen=True)
class Statement:
    """One query or one expression. Making it refuses anything that writes or reads outside the tables."""

    subject: str
    """What messages call it, such as "The rule"."""
    text: str
    tree: Tree

    @classmethod
    def query(cls, subject: str, text: str) -> Self:
        return cls._parse(subject, text, parse_query, "SELECT query")

    @classmethod
    def expression(cls, subject: str, text: str) -> Self:
        return cls._parse(subject, text, parse_expression, "expression")

    @property
    def parameters(self) -> set[str]:
        return set(parameters_in(self.text))

    @property
    def is_row_part(self) -> bool:
        return is_per_row(self.tree)

    @property
    def aggregates(self) -> bool:
        return aggregates(self.tree)

    def tables(self, allowed: Collection[str]) -> list[str]:
        """Those of the allowed tables that it reads."""
        known = {name.lower(): name for name in allowed}
        read = list(_tables_in(self.tree, frozenset()))
        for name in read:
            if name.lower() not in known:
                raise ConfigError(f'{self.subject} references an unknown table "{name}". {nearest(name, allowed)}')
        return list(dict.fromkeys(known[name.lower()] for name in read))

    def sql(self, values: Values) -> str:
        """The text in parentheses, with a constant for each `$name`."""
        calculated, compared = set(), set()
        for node in walk(self.tree):
            if function_of(node) in ("+", "-", "*", *DIVISIONS):
                calculated |= _parameters_among(arguments_of(node))
            elif "class" in node and node["type"].startswith(_ORDERINGS):
                compared |= _parameters_among(node.values())

        def constant(name: str) -> str:
            if name not in values:
                wanted = _HOW_TO_GIVE.get(name, f'the context value "{name}"')
                raise ConfigError(f"{self.subject} uses ${name}, but the delivery was not given {wanted}.")
            return f" {_constant(values[name], name in calculated, name in compared)} "

        return f"({replace_parameters(self.text, constant)})"

    def row_parts(self) -> Iterator["Statement"]:
        """The largest parts of an expression that are computed from one row, outside any aggregate or window."""
        for node in walk(self.tree, prune=lambda node: _is_row_part(node) or "select_list" in node):
            if _is_row_part(node) and reads_a_column(node):
                yield self._part(node)

    def divisors(self) -> Iterator["Statement"]:
        """What its row parts divide by."""
        for part in self.row_parts():
            yield from (
                self._part(arguments_of(node)[-1]) for node in walk(part.tree) if function_of(node) in DIVISIONS
            )

    def _part(self, node: Tree) -> "Statement":
        if node is self.tree:
            return self
        return Statement(self.subject, re.sub(rf"'{_PARAMETER}(\w+)'", r"$\1", render(node)), node)

    @classmethod
    def _parse(cls, subject: str, text: str, parse: Callable[[str], Tree | None], wanted: str) -> Self:
        try:
            tree = parse(replace_parameters(text, lambda name: f" {literal(_PARAMETER + name)} "))
        except duckdb.Error as error:
            place = re.search(r'at or near (".*")', str(error))
            near = f" near {place[1]}" if place else ""
            raise ConfigError(f"{subject} is not valid SQL{near}.", detail=str(error)) from None
        if not tree:
            raise ConfigError(f"{subject} must be one {wanted}.")
        statement = cls(subject, replace_parameters(text.strip(), "${}".format), tree)
        statement._refuse_outside_access()
        return statement

    def _refuse_outside_access(self) -> None:
        for node in walk(self.tree):
            if node.get("type") == "SHOW_REF" or ("cte_map" in node and node["type"] not in _READING):
                raise ConfigError(f"{self.subject} {ONLY_TABLES}.")
            if node.get("type") == "TABLE_FUNCTION" and function_of(node["function"]) not in _TABLE_FUNCTIONS:
                raise ConfigError(f'{self.subject} calls "{function_of(node["function"])}", but {ONLY_TABLES}.')
            if function_of(node) in _OUTSIDE_FUNCTIONS:
                raise ConfigError(f'{self.subject} calls "{function_of(node)}", but {ONLY_TABLES}.')


def _is_row_part(node: Tree) -> bool:
    return "class" in node and is_per_row(node)


def _tables_in(tree: Any, own: frozenset[str]) -> Iterator[str]:
    """The tables that it names, less those that a `WITH` clause has defined by then."""
    for node in walk(tree, prune=lambda node: "cte_map" in node):
        if node.get("type") == "BASE_TABLE":
            name = ".".join(node["qualified_name"]["path"])
            if name.lower() not in own or len(node["qualified_name"]["path"]) > 1:
                yield name
        elif "cte_map" in node:
            defined = own
            for entry in node["cte_map"]["map"]:
                yield from _tables_in(entry["value"], defined)
                defined |= {entry["key"].lower()}
            for key, part in node.items():
                is_recursion = node["type"] == "RECURSIVE_CTE_NODE" and key == "right"
                if key != "cte_map":
                    yield from _tables_in(part, defined | {node["cte_name"].lower()} if is_recursion else defined)


def _parameters_among(operands: Collection[Any]) -> set[str]:
    texts = (operand.get("literal", {}).get("text", "") for operand in operands if isinstance(operand, dict))
    return {text.removeprefix(_PARAMETER) for text in texts if text.startswith(_PARAMETER)}


def _constant(value: str | date | None, calculated: bool, compared: bool) -> str:
    """DuckDB reads a text constant as the type that it meets, which would round a fraction."""
    if value is None:
        return "NULL"
    if isinstance(value, date):
        return f"DATE '{value}'"
    number = re.fullmatch(r"-?(?:0|[1-9]\d{0,17})(?P<fraction>\.\d{1,18})?", value, re.ASCII)
    if number and (calculated or (compared and number["fraction"])):
        return f"({value})"
    return literal(value)
