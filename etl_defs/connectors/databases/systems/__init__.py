"""The databases. To add one, subclass `Session` in a module here, and list it in `SYSTEMS`."""

import re

from etl_defs.connectors.databases.session import Session
from etl_defs.connectors.databases.systems import duckdb, sqlite, sqlserver
from etl_defs.connectors.databases.systems.mariadb.session import MariaDB
from etl_defs.connectors.databases.systems.postgresql.session import PostgreSQL

SYSTEMS: tuple[type[Session], ...] = (
    PostgreSQL,
    MariaDB,
    sqlserver.SQLServer,
    sqlite.SQLite,
    duckdb.DuckDB,
)


def system_of(url: str) -> type[Session] | None:
    """By the URL's scheme. A driver's name in it, as in `postgresql+psycopg://`, is ignored."""
    scheme = re.match(r"(\w+)(?:\+\w+)?://", url)
    return next((system for system in SYSTEMS if scheme and scheme[1].lower() in system.schemes), None)
