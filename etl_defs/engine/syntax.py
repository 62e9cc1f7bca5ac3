"""What the syntax tree of an author's SQL shows. sqlglot is imported late, since few runs get here."""

from collections.abc import Callable
from typing import Any

from etl_defs.database import Database
from etl_defs.graph.fragments import Sql


def aggregated_in(sql: Sql, db: Database) -> list[Sql]:
    """The expressions over one record that the aggregates in `sql` consume."""
    from sqlglot import exp, parse_one

    is_aggregate = _aggregate_test(db)
    arguments: list[Any] = []
    for node in parse_one(sql.code, dialect="duckdb").walk():
        if is_aggregate(node):
            arguments += node.iter_expressions()
        elif isinstance(node, exp.Filter):
            arguments.append(node.expression.this)
    found = []
    while arguments:
        argument = arguments.pop(0)
        if isinstance(argument, exp.Distinct | exp.Order | exp.Ordered | exp.IgnoreNulls):
            arguments += argument.iter_expressions()
        elif argument.find(exp.Column) and not argument.find(exp.AggFunc):
            text = argument.sql(dialect="duckdb")
            found.append(Sql(text, f"({text})"))
    return found


def needs_rows(sql: Sql, db: Database) -> bool:
    """Whether a query is sure to give no row if its tables have none."""
    from sqlglot import exp, parse_one
    from sqlglot.errors import SqlglotError

    try:
        tree = parse_one(sql.code, dialect="duckdb")
    except SqlglotError:
        return False
    is_aggregate = _aggregate_test(db)
    named = {table.alias.lower(): table.this for table in tree.find_all(exp.CTE)}

    def sums_up_all(select: Any) -> bool:
        if group := select.args.get("group"):
            if group.find(exp.Rollup, exp.Cube, exp.GroupingSets):
                return True
            if group.expressions or not all(any(map(is_aggregate, each.walk())) for each in select.expressions):
                return False
        own = select.walk(prune=lambda node: node is not select and isinstance(node, exp.Query | exp.Window))
        return any(map(is_aggregate, own))

    def is_empty(node: Any, within: frozenset[str]) -> bool:
        if isinstance(node, exp.Table) and isinstance(node.this, exp.Identifier):
            name = node.name.lower()
            return name not in named or name in within or is_empty(named[name], within | {name})
        if isinstance(node, exp.Subquery):
            return is_empty(node.this, within)
        if isinstance(node, exp.SetOperation):
            return is_empty(node.left, within) and is_empty(node.right, within)
        if not isinstance(node, exp.Select) or not (first := node.args.get("from_")) or sums_up_all(node):
            return False
        kept_whole = (join.this for join in node.args.get("joins") or () if join.side in ("RIGHT", "FULL"))
        return all(is_empty(table, within) for table in (first.this, *kept_whole))

    return is_empty(tree, frozenset())


def _aggregate_test(db: Database) -> Callable[[Any], bool]:
    from sqlglot import exp

    rows = db.rows("SELECT function_name FROM duckdb_functions() WHERE function_type = 'aggregate'")
    known = {name for (name,) in rows}
    return lambda node: (
        isinstance(node, exp.AggFunc) or (isinstance(node, exp.Anonymous) and node.name.lower() in known)
    )
