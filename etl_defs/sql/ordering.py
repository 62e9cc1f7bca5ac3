"""Finds where an author's SQL takes a text column for numbers or dates, as in `max(amount)` over "9.50" and "100".

The column is given a collation as a mark. DuckDB's binder carries that through functions, aliases and subqueries, and
its plan shows where marked text is sorted or compared. Whether that does harm then depends on the values.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from etl_defs.sql import Columns, literal, nothing
from etl_defs.sql.authored import Sql
from etl_defs.sql.tree import Tree, copied, fill, overwrite, render, walk

_MARK = "posix"
_COMPARISONS = {f"COMPARE_{name}THAN{equal}" for name in ("LESS", "GREATER") for equal in ("", "OREQUALTO")}
_COMPARING = {"greatest", "least"}
_SORTING = {"min", "max", "median", "quantile", "quantile_disc"}
_SORTING |= {f"{kind}_{name}" for kind in ("list", "array") for name in ("sort", "reverse_sort", "grade_up")}
_SORTING_BY_SECOND = ("arg_m", "argm", "min_by", "max_by")
_TEXT_TYPES = ("VARCHAR", "TEXT", "STRING")

_MONTH = "(jan|feb|m[aä]r|apr|ma[iy]|jun|jul|aug|sept?|o[ck]t|nov|de[cz])(r?uary?|ch|il|[eiyz]|ust|[eo]m?ber)?"
_SIGN = r"[-+\x{2212}]"
_CURRENCY = r"\p{Sc}|(?-i:[A-Z]{3}\s|Fr\.|kr\.?|CHF|EUR|GBP|USD|(US|R)\$)"
_PREFIX = rf"({_SIGN}|{_CURRENCY}|[(<>~\s]|{_MONTH}[-.\s])*"
_DIGITS = rf"[.,]?\d({_SIGN}|[.,:/'\x{{2019}}_\s\p{{Zs}}\d]|{_MONTH}[-.,\s\d]|[et]{_SIGN}?\d)*"
_UNIT = rf"([)%°\s\p{{Zs}}\p{{Sc}}]|(\pL{{1,3}}|{_MONTH})\.?$)*"
_QUANTITY = f"(?i){_PREFIX}{_DIGITS}{_UNIT}"
"""A number or a date as people write them, with a sign, a currency or a unit."""
_ISO_8601 = r"\d{4}(-\d\d(-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?Z?)?)?)?|\d\d:\d\d(:\d\d)?"


@dataclass
class Use:
    """One place at which SQL orders text, or converts it without being told to."""

    columns: list[tuple[int, str]] = field(default_factory=list)
    """Each as its table's position and its name."""
    constants: list[str] = field(default_factory=list)
    """What it is compared with."""
    rounds: bool = False
    """Whether it is converted, as `amount = 5` makes 5 of "5.4"."""

    def misreads(self, values: str) -> str:
        """A query for whether it goes wrong on `values`, a query with one column of text."""
        if self.rounds:
            return rf"SELECT bool_or(NOT regexp_full_match(trim(v), '[-+]?\d+')) FROM ({values}) AS t(v)"
        constants = "".join(f" UNION ALL SELECT {literal(constant)}" for constant in self.constants)
        return rf"""
            WITH all_values AS (
                SELECT v, regexp_full_match(trim(v), {literal(_QUANTITY)}) AS is_quantity
                FROM (SELECT DISTINCT v FROM ({values}{constants}) AS t(v) WHERE v <> '')
            )
            SELECT count(*) * 2 >= (SELECT count(*) FROM all_values)
                AND NOT (bool_and(regexp_full_match(v, '\d+')) AND min(length(v)) = max(length(v)))
                AND NOT (
                    bool_and(regexp_full_match(v, {literal(_ISO_8601)}))
                    AND count(DISTINCT nullif(v[11], '')) <= 1
                )
            FROM all_values WHERE is_quantity
        """


def uses_of_text(
    sql: Sql,
    tables: Sequence[Columns],
    text: list[tuple[int, str]],
    query: Callable[[str, list[str]], str],
    value: Callable[[str, list[str]], Any],
) -> list[Use]:
    """Where `sql` orders or converts the columns `text`.

    Args:
        sql: An expression or a query that binds.
        tables: The columns of each table that it reads.
        text: The columns to look for, each as its table's position and its name.
        query: Makes a whole query of the SQL's code and a query for each table.
        value: Runs a query with parameters, and returns its one value.
    """
    code = f"({render(_without_explicit_choices(sql.tree))})"

    def places(marked: list[tuple[int, str]]) -> dict[int, Use]:
        typed = [
            {name: f"VARCHAR COLLATE {_MARK}" if (at, name) in marked else type_ for name, type_ in columns.items()}
            for at, columns in enumerate(tables)
        ]
        plan = json.loads(value("SELECT json_serialize_plan(?::VARCHAR)", [query(code, list(map(nothing, typed)))]))
        return {0: Use()} if plan["error"] else dict(_places(plan))

    if not text or not places(text):
        return []
    uses: dict[int, Use] = {}
    for column in text:
        for place, use in places([column]).items():
            uses.setdefault(place, use).columns.append(column)
    return list(uses.values())


def _without_explicit_choices(tree: Tree) -> Tree:
    """A cast to text, or a collation, says that text is meant. Other casts become `TRY_CAST`, unlike DuckDB's own."""
    tree = copied(tree)
    for node in reversed(list(walk(tree))):
        if node.get("class") == "COLLATE" or node.get("type_expr", {}).get("type_name", "").upper() in _TEXT_TYPES:
            if node["child"]["class"] != "CONSTANT":
                overwrite(node, fill("($text IS NULL)::VARCHAR", text=node["child"]))
        elif node.get("class") == "CAST":
            node["try_cast"] = True
    return tree


def _places(plan: Tree) -> Iterator[tuple[int, Use]]:
    """Each is numbered by its position among all such places, marked or not."""
    for place, (operands, rounds) in enumerate(found for node in walk(plan) for found in _ordered_by(node)):
        if any(_is_marked(operand) for operand in operands):
            constants = [constant for operand in operands for constant in _constants(operand)]
            yield place, Use(constants=constants, rounds=rounds)


def _ordered_by(node: Tree) -> Iterator[tuple[list[Tree], bool]]:
    """The groups of operands that a node of the plan orders or rounds."""
    name, children = node.get("qname", {}).get("path", [""])[-1], node.get("children", [])
    if "null_order" in node and "expression" in node:
        yield [node["expression"]], False
    elif node.get("comparison") in _COMPARISONS:
        yield [node["left"], node["right"]], False
    elif node.get("type") in (*_COMPARISONS, "COMPARE_BETWEEN") or name in _COMPARING:
        yield children, False
    elif name in _SORTING or (name == "list_aggregate" and {"min", "max"} & set(_constants(children[1]))):
        yield children[:1], False
    elif name.startswith(_SORTING_BY_SECOND):
        yield children[1:2], False
    elif name == "__cast" and not node["function_data"]["try_cast"]:
        target = node["return_type"]["id"]
        if target == "DECIMAL" or "INT" in target.removeprefix("INTERVAL"):
            yield children, True


def _is_marked(operand: Tree) -> bool:
    """Some functions, such as `split_part`, drop the mark, so it is searched for in all the text that goes in."""

    def is_no_text(node: Tree) -> bool:
        return "return_type" in node and node["return_type"]["id"] not in ("VARCHAR", "LIST", "STRUCT", "TUPLE")

    return any(node.get("collation") == _MARK for node in walk(operand, prune=is_no_text))


def _constants(operand: Tree) -> list[str]:
    if operand["type"] == "OPERATOR_CAST":
        return _constants(operand["children"][0])
    value = operand["value"].get("value") if operand["type"] == "VALUE_CONSTANT" else None
    return [value] if isinstance(value, str) else []
