"""Finds the columns from which a query computes its own."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from sqlglot import exp, parse_one
from sqlglot.errors import SqlglotError
from sqlglot.lineage import Node, lineage

from etl_defs.deliveries.statements import DIALECT
from etl_defs.sql import quote


class Origin(NamedTuple):
    table: str
    column: str


def origins(query: str, tables: Mapping[str, Iterable[str]]) -> dict[str, set[Origin]]:
    """For each column of a query, in lower case, the tables' columns behind it. Empty where SQLGlot cannot follow."""
    spelt = {(table.lower(), name.lower()): Origin(table, name) for table, names in tables.items() for name in names}
    schema = {quote(table): dict.fromkeys(map(quote, names), "UNKNOWN") for table, names in tables.items()}
    try:
        roots = lineage(None, _with_chained_columns(query), schema, dialect=DIALECT, trim_selects=False)
        leaves = {name: [_leaf(node) for node in root.walk()] for name, root in roots.items()}
    except SqlglotError:
        return {}
    return {name.lower(): {spelt[leaf] for leaf in found if leaf in spelt} for name, found in leaves.items()}


def the_one(candidates: Iterable[Origin], name: str) -> Origin | None:
    """The only candidate, or else the only one called `name`: an amount signed by its side is still the amount."""
    found = set(candidates)
    if len(found) > 1:
        found = {origin for origin in found if origin.column.lower() == name.lower()}
    return found.pop() if len(found) == 1 else None


def _with_chained_columns(query: str) -> exp.Expr:
    """SQLGlot reads the columns before a chained call, as in `area.trim()`, as bare names."""
    tree = parse_one(query, dialect=DIALECT)
    for call in [dot for dot in tree.find_all(exp.Dot) if isinstance(dot.expression, exp.Func)]:
        parts = call.this.walk(prune=lambda node: _is_name(node) or isinstance(node, exp.Column | exp.Query))
        for name in list(filter(_is_name, parts)):
            name.replace(exp.to_column(name.sql(DIALECT), dialect=DIALECT))
    return tree


def _is_name(node: exp.Expr) -> bool:
    return all(isinstance(part, exp.Dot | exp.Identifier) for part in node.walk())


def _leaf(node: Node) -> tuple[str, str] | None:
    if not isinstance(node.source, exp.Table):
        return None
    return node.source.name.lower(), exp.to_column(node.name, dialect=DIALECT).name.lower()
