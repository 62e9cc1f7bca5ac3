"""A DuckDB table's constraints as predicates on staged rows, which find in one pass what halving would in many."""

import re
from collections.abc import Iterator, Sequence

from duckdb import DuckDBPyConnection

from etl_defs.sql import ROW, names, quote

_OF_THE_TABLE = "lower(schema_name) = lower(?) AND lower(table_name) = lower(?)"


def indexed_columns(connection: DuckDBPyConnection, table: Sequence[str], columns: Sequence[str]) -> list[str]:
    """Those of the columns that a key or an index of the table names."""
    query = f"""
        SELECT unnest(constraint_column_names) FROM duckdb_constraints()
        WHERE constraint_type IN ('PRIMARY KEY', 'UNIQUE', 'FOREIGN KEY') AND {_OF_THE_TABLE}
        UNION SELECT expressions FROM duckdb_indexes() WHERE {_OF_THE_TABLE}"""
    place = table[-2] if len(table) > 1 else "main", table[-1]
    keys = " ".join(key for (key,) in connection.execute(query, place * 2).fetchall())
    return [name for name in columns if re.search(rf"(?i)(?<!\w){re.escape(name)}(?!\w)", keys)]


def violations(connection: DuckDBPyConnection, table: Sequence[str], appends: bool) -> Iterator[tuple[str, str]]:
    """Each constraint in words, with the clause that picks the rows of the stage, `s`, that break it.

    Clashes between staged rows come last, since a row that has failed clashes with nothing.
    """
    place = schema, name = table[-2] if len(table) > 1 else "main", table[-1]
    constraints = f"""SELECT constraint_type, constraint_text, expression, constraint_column_names, referenced_table,
        referenced_column_names FROM duckdb_constraints() WHERE {_OF_THE_TABLE}"""
    indexes = f"SELECT expressions::VARCHAR[] FROM duckdb_indexes() WHERE is_unique AND {_OF_THE_TABLE}"
    keys = [key for (key,) in connection.execute(indexes, place).fetchall()]

    def is_in(other: str, ours: Sequence[str], theirs: str) -> str:
        aliases = ", ".join(f"{ROW}{position}" for position in range(len(ours)))
        equal = " AND ".join(f"{ROW}{position} = {part}" for position, part in enumerate(ours))
        return f"EXISTS (FROM (SELECT {theirs} FROM {quote(schema)}.{quote(other)}) AS o ({aliases}) WHERE {equal})"

    for kind, text, expression, columns, parent, parent_columns in connection.execute(constraints, place).fetchall():
        quoted = list(map(quote, columns))
        if kind == "CHECK":
            yield text, f"WHERE NOT TRY({expression})"
        elif kind == "NOT NULL":
            yield f"NOT NULL ({columns[0]})", f"WHERE {quoted[0]} IS NULL"
        elif kind == "FOREIGN KEY" and parent.lower() != name.lower():
            yield text, f"WHERE {_known(quoted)} AND NOT {is_in(parent, quoted, names(parent_columns))}"
        elif kind in ("PRIMARY KEY", "UNIQUE"):
            keys.append(quoted)
    for key in keys if appends else ():
        yield f"UNIQUE({', '.join(key)})", f"WHERE {_known(key)} AND {is_in(name, key, ', '.join(key))}"
    for key in keys:
        position = f"row_number() OVER (PARTITION BY {', '.join(key)} ORDER BY {ROW})"
        yield f"UNIQUE({', '.join(key)})", f"WHERE {_known(key)} QUALIFY {position} > 1"


def _known(key: Sequence[str]) -> str:
    return " AND ".join(f"{part} IS NOT NULL" for part in key)
