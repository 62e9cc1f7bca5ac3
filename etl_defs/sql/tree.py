"""Syntax trees from DuckDB's own parser, as the JSON of `json_serialize_sql`.

Whatever DuckDB runs can be read here, and is read as DuckDB reads it.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache, lru_cache
from typing import Any, TypeAlias

import duckdb

Tree: TypeAlias = dict[str, Any]
"""An expression, which has a `class`, or a query or a table, which have only a `type`."""

_DEEPEST = 150
_DEEP_PART = {"class": "PARAMETER", "type": "VALUE_PARAMETER"}


def parse_query(text: str) -> Tree | None:
    """The tree of one query, or None for any other statements. Raises DuckDB's `ParserException`."""
    try:
        parsed = json.loads(_ask("SELECT json_serialize_sql(?::VARCHAR)", text))
    except RecursionError:
        raise duckdb.ParserException("Parser Error: It is nested too deeply.") from None
    if parsed["error"] and parsed["error_type"] == "parser":
        raise duckdb.ParserException(f"Parser Error: {parsed['error_message']}")
    if parsed["error"] or len(parsed["statements"]) != 1:
        return None
    query: Tree = parsed["statements"][0]["node"]
    return query


def parse_expression(text: str) -> Tree:
    """The tree of one expression. Raises DuckDB's `ParserException`."""
    query = parse_query(f"SELECT ({text})")
    if not query or not parse_query(f"SELECT [{text}]"):  # Its own brackets cannot close both of ours.
        raise duckdb.ParserException("Parser Error: It is not one expression.")
    expression: Tree = query["select_list"][0]
    return expression


def render(tree: Tree) -> str:
    """The SQL of a query or of an expression."""
    if "class" in tree:
        select = {"type": "SELECT_NODE", "select_list": [{**tree, "alias": ""}], "from_table": {"type": "EMPTY"}}
        return render({**select, "cte_map": {}, "aggregate_handling": "STANDARD_HANDLING"}).removeprefix("SELECT ")
    deep: list[Tree] = []

    def shallow(part: Any, depth: int) -> Any:
        """DuckDB reads no JSON deeper than 256 levels, so what lies deep is rendered by itself."""
        if isinstance(part, list):
            return [shallow(item, depth + 1) for item in part]
        if isinstance(part, dict) and depth > _DEEPEST and part.get("class") in ("FUNCTION", "OPERATOR", "CASE"):
            deep.append(part)
            return {**_DEEP_PART, "alias": part.get("alias", ""), "identifier": f"__deep_{len(deep) - 1}"}
        return {key: shallow(item, depth + 1) for key, item in part.items()} if isinstance(part, dict) else part

    sql = _ask("SELECT json_deserialize_sql(?::JSON)", json.dumps({"statements": [{"node": shallow(tree, 0)}]}))
    return re.sub(r"\$__deep_(\d+)", lambda match: f"({render(deep[int(match[1])])})", sql) if deep else sql


def walk(tree: Any, prune: Callable[[Tree], bool] | None = None) -> Iterator[Tree]:
    """Each node, before those inside it. Nothing is visited inside a node for which `prune` holds."""
    pending = [tree]
    while pending:
        part = pending.pop()
        if isinstance(part, list):
            pending += reversed(part)
        elif isinstance(part, dict):
            yield part
            if not (prune and prune(part)):
                pending += reversed(part.values())


def copied(tree: Tree) -> Tree:
    copy: Tree = json.loads(json.dumps(tree))
    return copy


def fill(template: str, **parts: Tree) -> Tree:
    """An expression or a query, with the part of that name in place of each `$name` and each `(FROM name)`."""
    tree = copied(_template(template))
    for node in list(walk(tree)):
        if node.get("class") == "PARAMETER":
            overwrite(node, parts[node["identifier"]])
        elif node.get("from_table", {}).get("table_name") in parts:
            overwrite(node, parts[node["from_table"]["table_name"]])
    return tree


def overwrite(node: Tree, new: Tree) -> None:
    """Makes a node another one, in its place and under its alias."""
    content = {**new, "alias": node.get("alias", "")} if "class" in new else dict(new)
    node.clear()
    node.update(content)


def function_of(node: Tree) -> str | None:
    """The name of the function or operator that a node calls, with a window or without."""
    return node["function_name"].lower() if node.get("class") in ("FUNCTION", "WINDOW") else None


def arguments_of(call: Tree) -> list[Tree]:
    return [argument["expression"] for argument in call["arguments"]]


def is_aggregate(node: Tree) -> bool:
    """Whether a node calls an aggregate function without a window."""
    return node.get("class") == "FUNCTION" and function_of(node) in _aggregates()


def is_volatile(node: Tree) -> bool:
    """Whether a node calls a function that may give another result each time."""
    return "function_name" in node and function_of(node) in _volatile_functions()


def has_star(expression: Tree) -> bool:
    """`COLUMNS(*)` makes several expressions of one, each with its own types."""
    own = walk(expression, prune=lambda node: "subquery" in node or "cte_map" in node)
    return any(node.get("class") == "STAR" for node in own)


def keep_column_names(tree: Tree, changing: Iterable[Tree]) -> None:
    """A column without an alias is named after its expression. Call it before these nodes of the tree change."""
    nodes = set(map(id, changing))
    for select in walk(tree):
        for column in select.get("select_list", ()):
            if not column["alias"] and not has_star(column) and any(id(node) in nodes for node in walk(column)):
                column["alias"] = render(column)


@lru_cache
def _template(text: str) -> Tree:
    return (text.startswith("SELECT") and parse_query(text)) or parse_expression(text)


@cache
def _aggregates() -> frozenset[str]:
    names = _ask("SELECT string_agg(function_name) FROM duckdb_functions() WHERE function_type = ?", "aggregate")
    return frozenset([*names.split(","), "weighted_avg", "wavg", "geomean", "geometric_mean"])  # These are macros.


@cache
def _volatile_functions() -> frozenset[str]:
    names = _ask("SELECT string_agg(function_name) FROM duckdb_functions() WHERE stability = ?", "VOLATILE")
    return frozenset(names.split(","))


def _ask(query: str, value: str) -> str:
    with _parser().cursor() as cursor:
        return str(cursor.execute(query, [value]).fetchall()[0][0])


@cache
def _parser() -> duckdb.DuckDBPyConnection:
    """It starts no thread, so a forked process can go on using it."""
    return duckdb.connect(config={"threads": 1, "enable_external_access": False})
