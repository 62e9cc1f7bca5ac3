"""Runs a contract the way the engine does."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa

from etl_defs.contracts import Schema, convert, infer_types, schema_of
from etl_defs.contracts.records import preserved
from etl_defs.database import Database
from etl_defs.engine.failures.queries import ERROR
from etl_defs.engine.handle import Handle
from etl_defs.engine.validation import split_valid
from etl_defs.spool import Spool, table_of
from etl_defs.sql import LINE

SCRATCH = TemporaryDirectory()


@dataclass(frozen=True)
class Refused:
    rule: str
    message: str


@cache
def database():
    return Database(Path(SCRATCH.name))


def read(column, cells, source_type="VARCHAR"):
    """Each cell's value or first failure. The cells are text, which is cast to `source_type` first."""
    db = database()
    db.connection.register("cells", pa.table({"cell": pa.array(cells, pa.string())}))
    query = f'SELECT cell::{source_type} AS "{column.name}" FROM cells'
    (column,) = infer_types(Schema("test", (column,)), db, query).columns
    value, checks = convert(column, f'"{column.name}"', source_type, "typed")
    converted = f"SELECT *, {value} AS typed FROM ({query})"
    assert db.columns(converted)["typed"] == column.type
    messages = "".join(f", CASE WHEN {check.broken} THEN coalesce({check.message}, 'NULL') END" for check in checks)
    results = []
    for typed, *found in db.rows(f"SELECT typed{messages} FROM ({converted})"):
        failures = [Refused(check.rule, message) for check, message in zip(checks, found, strict=True) if message]
        assert all(failure.message != "NULL" for failure in failures)
        assert typed is not None or len(failures) <= 1
        results.append(failures[0] if failures else typed)
    return results


def field(type_, **properties):
    """The column of a Table Schema field named x."""
    return schema_of({"fields": [{"name": "x", "type": type_, **properties}]}).columns[0]


def validate(contract, records):
    """Each record after the contract, or the reason for which it fails first."""
    schema, db = schema_of(contract), database()
    spool = Spool(db)
    spool.add(table_of(preserved([{**record, LINE: n} for n, record in enumerate(records)], schema.columns)))
    passed, failures = split_valid(db, Handle.of(db, spool.finish(), len(records), schemaless=True), schema)
    results = {row.pop(LINE): row for row in db.connection.sql(passed.query).to_arrow_table().to_pylist()}
    for query in failures:
        results.update(db.rows(f"SELECT {LINE}, {ERROR}.reason FROM ({query})"))
    kept = [results[n] for n in range(len(records))]
    return [each if isinstance(each, str) else {name: each[name] for name in passed.columns} for each in kept]
