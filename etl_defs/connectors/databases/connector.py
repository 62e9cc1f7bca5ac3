"""What the source and the sink share: their URL, their table and their patience."""

from collections.abc import Mapping
from typing import Any

from etl_defs.connectors.base import Connector
from etl_defs.connectors.databases.address import Address, name_parts, system_of
from etl_defs.connectors.databases.duckdb import DuckDB
from etl_defs.connectors.databases.mariadb import MariaDB
from etl_defs.connectors.databases.postgresql import PostgreSQL
from etl_defs.connectors.databases.session import Session
from etl_defs.connectors.databases.sqlite import SQLite
from etl_defs.connectors.databases.sqlserver import SQLServer
from etl_defs.connectors.patience import check_patience
from etl_defs.connectors.settings import Setting, resolve

TIMEOUT = 300
RETRIES = 3

_SESSIONS: dict[str, type[Session]] = {
    "postgresql": PostgreSQL,
    "mariadb": MariaDB,
    "sqlserver": SQLServer,
    "sqlite": SQLite,
    "duckdb": DuckDB,
}


class DatabaseConnector(Connector):
    def __init__(self, url: Setting, table: Setting | None, timeout: float, retries: int) -> None:
        check_patience(timeout, retries)
        self.url = str(url)
        self.timeout = timeout
        self.retries = retries
        self._table = None if table is None else str(table)

    @property
    def table(self) -> str | None:
        return self._table

    @property
    def dialect(self) -> type[Session] | None:
        """Unknown while the URL's scheme comes from a reference."""
        return _SESSIONS.get(system_of(self.url) or "")

    def settings(self) -> dict[str, Any]:
        return {"system": system_of(self.url) or "database", "url": self.url, "table": self._table}

    def environment(self) -> list[str]:
        is_bare = self.url.partition("://")[2].startswith("/") or self.url.endswith("://")
        return [*super().environment(), *(self.dialect.variables if is_bare and self.dialect else ())]

    def check(self, params: Mapping[str, Any]) -> None:
        self.session(params)
        self.table_parts(params)

    def session(self, params: Mapping[str, Any]) -> Session:
        address = Address.parse(resolve(self.url, params))
        return _SESSIONS[address.system](address, self.timeout)

    def table_parts(self, params: Mapping[str, Any]) -> list[str]:
        return [] if self._table is None else name_parts(resolve(self._table, params))
