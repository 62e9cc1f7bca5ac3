"""An author's SQL: parsed when the graph is built, and bound as soon as its columns are known."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import duckdb

from etl_defs.connectors.settings import params_in, variables_in
from etl_defs.database import Database, storable
from etl_defs.errors import ConfigError, nearest
from etl_defs.sql import Columns, literal, nothing

_TOKEN = re.compile(
    r"""(?P<comment>--[^\n]*|/\*.*?\*/)
      | \b[eE]'(?:[^'\\]|\\.)*' | '[^']*' | "[^"]*" | \$(?P<tag>\w*)\$.*?\$(?P=tag)\$
      | (?<!\w)\$(?P<param>\w+)""",
    re.VERBOSE | re.DOTALL,
)
_UNKNOWN_COLUMN = re.compile(
    r'(?:Referenced column|does not have a column named|Column(?= "[^"]+" does not exist)) "([^"]+)"'
)


@dataclass(frozen=True)
class Sql:
    text: str
    """As its author wrote it."""
    code: str
    """In parentheses, without comments, and with each `$parameter` read from a variable."""


def expression(text: str, variables: Mapping[str, str]) -> Sql:
    code = _with_variables(text, variables)
    with explained(text, {}):
        duckdb.SQLExpression(code)
    return Sql(text, f"({code})")


def statement(text: str, variables: Mapping[str, str], db: Database) -> Sql:
    code = _with_variables(text, variables).strip().removesuffix(";")
    with explained(text, {}):
        kinds = [parsed.type for parsed in db.connection.extract_statements(code)]
    if kinds != [duckdb.StatementType.SELECT]:
        raise ConfigError("A query must be exactly one SELECT.")
    return Sql(text, f"({code})")


def type_of(db: Database, sql: Sql, columns: Columns) -> str:
    """The type of an expression over one record. `WHERE` refuses aggregates, windows and `unnest`."""
    with explained(sql.text, columns):
        query = f"SELECT {sql.code} AS value FROM ({nothing(columns)}) WHERE {sql.code} IS NULL"
        return storable(db.columns(query))["value"]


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
        raise ConfigError(f"Cannot use the SQL `{' '.join(text.split())}`. {cause}") from None


def _with_variables(text: str, variables: Mapping[str, str]) -> str:
    if not isinstance(text, str):
        raise ConfigError(f"It needs SQL as text, not a {type(text).__name__}. For Python, use apply.")

    def rewrite(token: re.Match[str]) -> str:
        if token["comment"]:
            return " "
        if not (name := token["param"]):
            return token[0]
        if name not in variables:
            raise ConfigError(f'There is no parameter "{name}". {nearest(name, variables)}')
        return f"getvariable({literal(variables[name])})"

    if references := params_in(text) + variables_in(text):
        raise ConfigError(
            f"An f-string cannot put {references[0]} into SQL. Write a parameter as $name, without quotes."
        )
    return _TOKEN.sub(rewrite, text)
