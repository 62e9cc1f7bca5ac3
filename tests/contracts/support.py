"""Runs a contract the way the engine does."""

from dataclasses import dataclass
from functools import cache

import pyarrow as pa

from etl_defs.contracts import Schema, convert, settle
from etl_defs.database import Database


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
