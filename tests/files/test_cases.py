"""Files of the kinds that other loaders misread, through the reader and a contract's conversion."""

import json
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import pytest

from etl_defs.contracts import convert, schema_of, settle
from etl_defs.files import FileRefused
from etl_defs.sql import LINE, quote

CASES = sorted((Path(__file__).parent / "cases").iterdir())
PARSE = {"integer": int, "decimal": Decimal, "date": date.fromisoformat, "datetime": datetime.fromisoformat}


def rows_and_errors(read, path, fields):
    schema = schema_of({"fields": [{**field, "type": field["type"].replace("decimal", "number")} for field in fields]})
    try:
        result = read(path, *schema.columns)
    except FileRefused as refusal:
        return [], [{"line": refusal.line, "column": refusal.column}]
    errors = {(line, column): value for line, column, _, value in result.faults}
    columns = []
    for column in settle(schema, read.db, result.table.query).columns:
        value, checks = convert(column, quote(column.name), "VARCHAR", "typed")
        broken = " OR ".join(["false", *(f"({check.broken})" for check in checks)])
        typed = f"SELECT *, {value} AS typed FROM ({result.table.query})"
        cells = read.db.rows(f"SELECT typed, {LINE}, {quote(column.name)}, {broken} FROM ({typed})")
        columns.append([cell[0] for cell in cells])
        errors |= {(line, column.name): text for _, line, text, is_broken in cells if is_broken}
    places = [{"line": line, "column": column, "value": value} for (line, column), value in errors.items()]
    return list(zip(*columns, strict=True)), places


@pytest.mark.parametrize("folder", CASES, ids=lambda folder: folder.name)
def test_case(read, folder):
    case = json.loads((folder / "case.json").read_text(encoding="utf-8"))
    rows, errors = rows_and_errors(read, next(folder.glob("input.*")), case["columns"])
    if place := case.get("refuse"):
        assert [{key: error[key] for key in place} for error in errors] == [place]
    else:
        parsers = [PARSE.get(column["type"], str) for column in case["columns"]]
        assert errors == []
        assert rows == [
            tuple(text and parse(text) for parse, text in zip(parsers, row, strict=True)) for row in case["rows"]
        ]
