"""Where a contract's SQL runs: a connection that sees only given tables, with limits on time and memory."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import duckdb

from etl_defs.database import DATA_ERRORS, Database
from etl_defs.deliveries.compiler.failing_rows import BadValue
from etl_defs.deliveries.compiler.statements import ONLY_TABLES
from etl_defs.errors import ConfigError, EtlError, TransformError, nearest
from etl_defs.sql import HIDDEN, literal, quote
from etl_defs.sql.authored import exact_query

_BASE_SECONDS = 30
_SECONDS_PER_MILLION_ROWS = 60
_SPILL_LIMIT = "20GB"

_FAULTS = {
    r'Referenced column "(.*?)" (?:was )?not found': 'references an unknown column "{0}"',
    r'does not have a column named "(.*?)"': 'references an unknown column "{0}"',
    r'Column "(.*?)" does not exist on \w+ side of join': 'references an unknown column "{0}"',
    r'Referenced table "(.*?)" not found': 'references an unknown table "{0}"',
    r'Function with name "?(.*?)"? does not exist': 'calls an unknown function "{0}"',
    r'Type with name "?(.*?)"? does not exist': 'names an unknown type "{0}"',
    r"Ambiguous reference to column name \"(.*?)\" \(use: '(.*?)'": 'uses the column "{0}", which several tables have. '
    "Put the table before it, as in {1}",
    r'column "(.*?)" must appear in the GROUP BY': 'uses the column "{0}", which is neither grouped nor summed up',
    r"No function matches|Could not choose a best candidate|Cannot (?:compare|mix) values": "combines values whose "
    "types do not go together, such as text and a number",
    r"^Parser Error": "is not valid SQL",
    r"^Permission Error": ONLY_TABLES,
    r"^Conversion Error|Could not parse string": "cannot convert a value to the type that it needs",
    r"^Out of Range Error": "computes a number that is too large",
    r"[Dd]ivision by zero": "divides by zero",
    r"More than one row returned by a subquery": "has a subquery that finds several rows where one is needed",
    r"^Out of Memory Error": "needs more memory than it may use. Simplify it, or raise ETL_MEMORY_LIMIT",
    r"maximum execution time": "takes longer than it may. Simplify it, or raise ETL_SQL_TIMEOUT",
}
"""What DuckDB says, and what a person is told. No pattern captures a record's value."""


class Sandbox(Database):
    """It can reach no file outside the run's scratch folder, and `Statement` keeps SQL from naming any in it."""

    def __init__(self, scratch: Path, tables: Mapping[str, str], rows: int) -> None:
        super().__init__(scratch)
        self._megabytes = None  # The memory limit does not rise.
        self._tables = tables
        for name, query in tables.items():
            self.connection.execute(f"CREATE VIEW {quote(name)} AS {query}")
        self.connection.execute(f"""
            SET allowed_directories = [{literal(str(scratch))}];
            SET max_temp_directory_size = '{_SPILL_LIMIT}';
            SET max_execution_time = {_seconds(rows) * 1000};
            SET disabled_optimizers = 'type_pushdown';  -- an author's joins come in any order
            SET enable_external_access = false;
            SET lock_configuration = true;
        """)

    def exact(self, query: str) -> str:
        """A query that holds an author's SQL, with exact arithmetic."""
        return exact_query(query, self.columns)

    @contextmanager
    def explaining(self, subject: str) -> Iterator[None]:
        """Retells DuckDB's errors in plain words, with its own text as the `detail`."""
        try:
            yield
        except duckdb.Error as error:
            if isinstance(error, duckdb.InterruptException) and "maximum execution time" not in str(error):
                raise
            raise self._plainly(subject, error) from None

    def _plainly(self, subject: str, error: duckdb.Error) -> EtlError:
        about_data = isinstance(error, DATA_ERRORS)
        kind = BadValue if about_data else TransformError if isinstance(error, duckdb.OperationalError) else ConfigError
        for pattern, words in _FAULTS.items():
            # A message about data quotes a value, which could look like a message that names something.
            if (match := re.search(pattern, str(error).partition("\n")[0])) and not (about_data and match.groups()):
                hint = f" {nearest(match[1], self._column_names())}" if "unknown column" in words else ""
                return kind(f"{subject} {words.format(*match.groups())}.{hint}", detail=str(error))
        return kind(f"{subject} could not run ({type(error).__name__}).", detail=str(error))

    def _column_names(self) -> list[str]:
        names = (name for query in self._tables.values() for name in self.columns(query))
        return [name for name in dict.fromkeys(names) if not name.startswith(HIDDEN)]


def _seconds(rows: int) -> int:
    setting = os.environ.get("ETL_SQL_TIMEOUT")
    if not setting:
        return _BASE_SECONDS + _SECONDS_PER_MILLION_ROWS * rows // 1_000_000
    if not setting.isdecimal():
        raise ConfigError(f'ETL_SQL_TIMEOUT must be a whole number of seconds, not "{setting}".')
    return int(setting)
