"""Envelopes that a database sink has written."""

from logging import getLogger
from pathlib import Path
from typing import NamedTuple

from etl_defs.connectors import DatabaseSource
from etl_defs.connectors.context import Context
from etl_defs.database import Database


class EnvelopeTable(NamedTuple):
    url: str
    name: str

    def __str__(self) -> str:
        return f"Table {self.name}"

    def export(self, db: Database) -> Path:
        """A Parquet file of its rows, in the scratch folder."""
        ctx = Context("", "", self.name, {}, getLogger(__name__), db)
        path = db.new_file()
        db.write_parquet(DatabaseSource(self.url, self.name).read(ctx, ()).query, path)
        return path
