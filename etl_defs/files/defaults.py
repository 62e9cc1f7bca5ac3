"""A column's default as the text that a file would hold."""

from functools import cache

from etl_defs.contracts.constraints import constant
from etl_defs.contracts.model import Column
from etl_defs.database import Database
from etl_defs.files.formats.json_lines.writer import nested_as_json


def default_text(column: Column) -> str | None:
    return _text_of(nested_as_json(constant(column.default, column.sql_type), column.sql_type))


@cache
def _text_of(expression: str) -> str | None:
    with Database() as db:  # A run's own connection may be busy with the stream that asks.
        text: str | None = db.value(f"SELECT ({expression})::VARCHAR")
    return text
