"""Each database as its own driver sees it, and the smallest pipelines that use one."""

import json
import logging
import sqlite3
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

import duckdb
import pytest

import etl_defs as etl
from etl_defs.connectors import DatabaseSink, DatabaseSource
from etl_defs.connectors.base import Rows
from etl_defs.database import Database
from etl_defs.sql import ROW
from tests.servers import HOST, PASSWORD, USER, fresh_name


@dataclass
class System:
    name: str
    url: str

    @contextmanager
    def cursor(self):
        path = self.url.partition(":///")[2]
        if self.name == "postgresql":
            import psycopg

            connection = psycopg.connect(self.url, autocommit=True)
        elif self.name in ("mariadb", "mysql"):
            import pymysql

            url = urlsplit(self.url)
            connection = pymysql.connect(
                host=url.hostname,
                port=url.port,
                user=url.username,
                password=url.password,
                database=url.path[1:],
                autocommit=True,
                sql_mode="ANSI_QUOTES",
            )
        else:
            connection = sqlite3.connect(path, isolation_level=None) if self.name == "sqlite" else duckdb.connect(path)
        with closing(connection):
            yield connection if self.name == "duckdb" else connection.cursor()

    def execute(self, *statements):
        with self.cursor() as cursor:
            for statement in statements:
                cursor.execute(statement)

    def rows(self, query):
        with self.cursor() as cursor:
            cursor.execute(query)
            return [tuple(row) for row in cursor.fetchall()]

    def account(self, *grants):
        """The same database, for a new account that has only these privileges."""
        name = fresh_name()
        host, login = ("", "LOGIN PASSWORD") if self.name == "postgresql" else (f"@'{HOST}'", "IDENTIFIED BY")
        self.execute(f"CREATE USER {name}{host} {login} '{PASSWORD}'", *(f"GRANT {g} TO {name}{host}" for g in grants))
        return System(self.name, self.url.replace(f"//{USER}:", f"//{name}:"))

    def source(self, table=None, **options):
        return DatabaseSource(self.url, table, **options)

    def sink(self, table, **options):
        return DatabaseSink(self.url, table, **options)


def on(*names):
    """Runs a test on these systems alone. MySQL runs whatever MariaDB does."""
    names = [*names, "mysql"] if "mariadb" in names else names
    return pytest.mark.parametrize("db", names, indirect=True)


def as_source(records):
    return records if isinstance(records, etl.Source) else etl.MemorySource(records)


def copy(source, sink):
    """Any failure is fatal. Returns the report."""
    return etl.run(etl.Pipeline("copy", lambda g: g.source("in", as_source(source)).sink("out", sink)))


@contextmanager
def context(params=None):
    """Lets a connector work without a run around it, which is several times as fast."""
    with TemporaryDirectory() as scratch, Database(Path(scratch)) as local:
        yield etl.Context("run", "test", "node", params or {}, logging.getLogger(), local)


def read(source):
    with context() as ctx:
        return [record for batch in ctx.db.batches(source.read(ctx, ()).query) for record in batch.to_pylist()]


@contextmanager
def writing(source, sink):
    """The sink has loaded the records, and commits when the block ends."""
    with context() as ctx:
        extract = as_source(source).read(ctx, ())
        numbered = f"SELECT *, row_number() OVER () - 1 AS {ROW} FROM ({extract.query})"
        with sink.write(ctx, Rows(extract.query, ctx.db.columns(extract.query), extract.count, numbered)) as written:
            assert not written.refused
            yield


def write(source, sink):
    with writing(source, sink):
        pass


def load(source, sink):
    """Returns the envelopes of the records that the sink refused."""
    rejects = etl.MemorySink()
    report = etl.run(
        etl.Pipeline("load", lambda g: g.source("in", as_source(source)).sink("out", sink, dead_letter=rejects))
    )
    assert report.status == ("partial" if rejects.records else "success")
    return rejects.records


def ids_and_reasons(envelopes):
    return [(json.loads(found["raw"])["id"], found["error"]["reason"]) for found in envelopes]
