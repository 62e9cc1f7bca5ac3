"""Where a database and its table are."""

import csv
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self
from urllib.parse import parse_qsl, unquote, urlsplit

from etl_defs.errors import ConfigError


@dataclass(frozen=True)
class Address:
    system: str
    database: str | None
    """Its name on a server, or the absolute path of its file."""
    host: str | None = None
    port: int | None = None
    user: str | None = None
    password: str | None = field(default=None, repr=False)
    options: Mapping[str, str] = field(default_factory=dict, repr=False)

    @classmethod
    def of_file(cls, system: str, url: str) -> Self:
        path = url.partition("://")[2]
        if not path.startswith("/") or path in ("/", "/:memory:"):
            raise ConfigError(f"Name the database's file as {system}:///relative or {system}:////absolute.")
        return cls(system, str(Path(path[1:]).resolve()))

    @classmethod
    def of_server(cls, system: str, url: str) -> Self:
        """No error quotes the URL, since any part of a malformed one may be a password."""
        try:
            parts = urlsplit(url, allow_fragments=False)
            if "@" in parts.path:
                raise ValueError
            database, host, user, password = (
                unquote(part) if part else None
                for part in (parts.path[1:], parts.hostname, parts.username, parts.password)
            )
            options = dict(parse_qsl(parts.query, keep_blank_values=True, strict_parsing=True))
            return cls(system, database, host, parts.port, user, password, options)
        except ValueError:
            raise ConfigError(
                f"The database's URL is not of the form {system}://user:password@host:port/database?option=value. "
                "Special characters in a password must be percent-encoded."
            ) from None

    def __str__(self) -> str:
        """Without credentials."""
        return f"{self.system}://{self.host or ''}{f':{self.port}' if self.port else ''}/{self.database or ''}"


def name_parts(table: str) -> list[str]:
    """Splits `schema.table`. A part that holds a dot is written in double quotes."""
    parts = next(csv.reader([table], delimiter="."), [])
    if not parts or not all(parts):
        raise ConfigError(f'"{table}" is not the name of a table.')
    return parts
