from dataclasses import dataclass

import pytest

from etl_defs.contracts import Column, convert, infer_types, schema_of
from etl_defs.files import Dialect, FileRefused, FileTable, read_file
from etl_defs.sql import FAULTS, HIDDEN, LINE, quote


@dataclass
class Result:
    table: FileTable
    records: list[dict]
    names: list[str]

    @property
    def rows(self):
        return [tuple(record[name] for name in self.names) for record in self.records]

    @property
    def lines(self):
        return [record[LINE] for record in self.records]

    @property
    def faults(self):
        return [
            (record[LINE], fault["column"], fault["rule"], fault["value"])
            for record in self.records
            for fault in record.get(FAULTS) or ()
        ]


class Reader:
    """Reads a path, or text or bytes as a file, and checks what holds for every table."""

    def __init__(self, db, folder):
        self.db = db
        self.folder = folder

    def __call__(self, content, *columns, file="data.csv", dialect=None, **options):
        path = content
        if isinstance(content, str | bytes):
            path = self.folder / file
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        columns = [Column(column, "VARCHAR") if isinstance(column, str) else column for column in columns]
        table = read_file(self.db, path, columns, dialect=Dialect.model_validate(dialect or {}), **options)
        names = list(self.db.columns(table.query))
        records = [dict(zip(names, row, strict=True)) for row in self.db.rows(table.query)]
        result = Result(table, records, [name for name in names if not name.startswith(HIDDEN)])
        assert table.count == len(records)
        assert (FAULTS in names) == bool(result.faults)
        return result

    def refusal(self, *arguments, **options):
        with pytest.raises(FileRefused) as caught:
            self(*arguments, **options)
        return caught.value


def rows_and_errors(read, path, fields):
    """The converted rows by their lines, and the places of the errors."""
    schema = schema_of({"fields": [{**field, "type": field["type"].replace("decimal", "number")} for field in fields]})
    try:
        result = read(path, *schema.columns)
    except FileRefused as refusal:
        return {}, [{"line": refusal.line, "column": refusal.column}]
    errors = {(line, column): value for line, column, _, value in result.faults}
    columns = []
    for column in infer_types(schema, read.db, result.table.query).columns:
        value, checks = convert(column, quote(column.name), "VARCHAR", "typed")
        broken = " OR ".join(["false", *(f"({check.broken})" for check in checks)])
        typed = f"SELECT *, {value} AS typed FROM ({result.table.query})"
        cells = read.db.rows(f"SELECT typed, {LINE}, {quote(column.name)}, {broken} FROM ({typed})")
        columns.append([cell[0] for cell in cells])
        errors |= {(line, column.name): text for _, line, text, is_broken in cells if is_broken}
    places = [{"line": line, "column": column, "value": value} for (line, column), value in errors.items()]
    return dict(zip(result.lines, zip(*columns, strict=True), strict=True)), places
