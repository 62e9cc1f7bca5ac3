"""Finds the columns from which a query computes its own."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from sqlglot import exp, parse_one
from sqlglot.errors import SqlglotError
from sqlglot.lineage import Node, lineage

from etl_defs.sql import quote

DIALECT = "duckdb"
ANY_COLUMN = ""
"""Stands for what SQLGlot cannot follow, such as a whole row. It may stem from any table, and points at no cell."""


class Origin(NamedTuple):
    table: str
    column: str


def origins(query: str, tables: Mapping[str, Iterable[str]], names: Collection[str]) -> dict[str, set[Origin]]:
    """For each of these columns of a query, the tables' columns behind it."""
    spelt = {(table.lower(), name.lower()): Origin(table, name) for table in tables for name in tables[table]}
    schema = {quote(table): dict.fromkeys(map(quote, tables[table]), "UNKNOWN") for table in tables}
    unknown = {Origin(table, ANY_COLUMN) for table in tables}

    def behind(root: Node | None) -> set[Origin]:
        if not root:
            return unknown
        found = {spelt[leaf] for leaf in map(_leaf, root.walk()) if leaf in spelt}
        return found | unknown if any(map(_hides_columns, root.walk())) else found

    try:
        roots = lineage(None, _with_chained_columns(query), schema, dialect=DIALECT, trim_selects=False)
        by_name = {name.lower(): root for name, root in roots.items()}
        return {name: behind(by_name.get(name.lower())) for name in names}
    except SqlglotError:
        return dict.fromkeys(names, unknown)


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


def _hides_columns(node: Node) -> bool:
    return node.name.endswith("*") or bool(node.expression.find(exp.TableColumn, exp.Columns, exp.PositionalColumn))
