"""What the source and the sink share: their URL, table, timeout and retries."""

from collections.abc import Mapping
from typing import Any

from etl_defs.connectors.base import Connector
from etl_defs.connectors.databases.address import name_parts
from etl_defs.connectors.databases.session import Session
from etl_defs.connectors.databases.systems import SYSTEMS, system_of
from etl_defs.connectors.retries import check_retry_options
from etl_defs.connectors.settings import Setting, resolve
from etl_defs.errors import ConfigError

TIMEOUT = 300
RETRIES = 3


class DatabaseConnector(Connector):
    def __init__(self, url: Setting, table: Setting | None, timeout: float, retries: int) -> None:
        check_retry_options(timeout, retries)
        self.url = str(url)
        self.timeout = timeout
        self.retries = retries
        self._table = None if table is None else str(table)

    @property
    def default_name(self) -> str | None:
        return self._table

    def settings(self) -> dict[str, Any]:
        """The system is unknown while the URL's scheme comes from a parameter or a variable."""
        system = system_of(self.url)
        return {"system": system.schemes[0] if system else "database", "url": self.url, "table": self._table}

    def environment(self) -> list[str]:
        has_host = self.url.partition("://")[2][:1] not in ("", "/")
        return [*super().environment(), *(() if has_host else (system_of(self.url) or Session).variables)]

    def check(self, params: Mapping[str, Any]) -> None:
        self.session(params)
        self.table_parts(params)

    def session(self, params: Mapping[str, Any]) -> Session:
        url = resolve(self.url, params)
        if system := system_of(url):
            return system(url, self.timeout)
        schemes = ", ".join(f"{scheme}://" for system in SYSTEMS for scheme in system.schemes)
        raise ConfigError(f"A database's URL starts with one of: {schemes}.")

    def table_parts(self, params: Mapping[str, Any]) -> list[str]:
        return [] if self._table is None else name_parts(resolve(self._table, params))
