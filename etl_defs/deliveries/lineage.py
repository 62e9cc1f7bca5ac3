"""Finds the columns from which a query computes its own."""

from collections.abc import Iterable, Mapping
from typing import TypeAlias

from sqlglot import exp
from sqlglot.errors import SqlglotError
from sqlglot.lineage import lineage

from etl_defs.deliveries.statements import DIALECT

TableColumn: TypeAlias = tuple[str, str]


def origins(query: str, column: str, tables: Mapping[str, Iterable[str]]) -> set[TableColumn]:
    """The tables' columns behind one column of a query. None are named where SQLGlot cannot follow the query."""
    spelt = {(table.lower(), name.lower()): (table, name) for table, names in tables.items() for name in names}
    schema = {_quoted(table): {_quoted(name): "UNKNOWN" for name in names} for table, names in tables.items()}
    try:
        root = lineage(exp.column(column, quoted=True), query, schema, dialect=DIALECT, trim_selects=False)
    except SqlglotError:
        return set()
    leaves = (
        (node.source.name.lower(), exp.to_column(node.name, dialect=DIALECT).name.lower())
        for node in root.walk()
        if isinstance(node.source, exp.Table)
    )
    return {spelt[leaf] for leaf in leaves if leaf in spelt}


def _quoted(name: str) -> str:
    return exp.to_identifier(name, quoted=True).sql(DIALECT)
