"""Runs a contract the way the engine does."""

from dataclasses import dataclass
from functools import cache

import pyarrow as pa

from etl_defs.contracts import Schema, convert, schema_of, settle
from etl_defs.database import Database
from etl_defs.errors import EtlError
from etl_defs.spool import table_of
from etl_defs.sql import quote


@dataclass(frozen=True)
class Refused:
    rule: str
    message: str


@cache
def database():
    return Database()


def read(column, cells, source_type="VARCHAR"):
    """Each cell's value or first failure. The cells are text, which is cast to `source_type` first."""
    db = database()
    db.connection.register("cells", pa.table({"cell": pa.array(cells, pa.string())}))
    query = f'SELECT cell::{source_type} AS "{column.name}" FROM cells'
    (column,) = settle(Schema("test", (column,)), db, query).columns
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
    schema = schema_of(contract)
    results = _through(schema.prepare, records)
    results = _through(lambda good: _in_sql(schema, good), results)
    results = _through(schema.refine, results)
    return [result.reason if isinstance(result, EtlError) else result for result in results]


def _through(stage, results):
    good = [result for result in results if not isinstance(result, EtlError)]
    after = iter(stage(good) if stage and good else good)
    return [result if isinstance(result, EtlError) else next(after) for result in results]


def _in_sql(schema, records):
    db = database()
    db.connection.register("records", table_of(records))
    types = db.columns("FROM records")
    schema = settle(schema, db, "FROM records")
    values, failures = [], []
    for n, column in enumerate(schema.columns):
        source = (quote(column.name), types[column.name]) if column.name in types else ("NULL", '"NULL"')
        value, checks = convert(column, *source, f"typed{n}")
        values.append(f"{value} AS typed{n}")
        failures += [f"WHEN {check.broken} THEN '{column.name}:{check.rule}'" for check in checks]
    typed = ", ".join(f"typed{n}" for n in range(len(values)))
    reason = f"CASE WHEN false THEN NULL {' '.join(failures)} END"
    rows = db.connection.sql(f"SELECT {reason}, {typed} FROM (SELECT *, {', '.join(values)} FROM records)")
    return [
        EtlError("", reason=reason) if reason else dict(zip(schema.types, row, strict=True))
        for reason, *row in (record.values() for record in rows.to_arrow_table().to_pylist())
    ]
