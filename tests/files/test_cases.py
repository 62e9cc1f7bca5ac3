"""Files of the kinds that other loaders misread, through the reader and a contract's conversion."""

import json
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import pytest

from tests.files.support import rows_and_errors

CASES = sorted((Path(__file__).parent / "cases").iterdir())
PARSE = {"integer": int, "decimal": Decimal, "date": date.fromisoformat, "datetime": datetime.fromisoformat}


@pytest.mark.parametrize("folder", CASES, ids=lambda folder: folder.name)
def test_case(read, folder):
    case = json.loads((folder / "case.json").read_text(encoding="utf-8"))
    rows, errors = rows_and_errors(read, next(folder.glob("input.*")), case["columns"])
    if (place := case.get("refuse")) is not None:
        assert [{key: error[key] for key in place} for error in errors] == [place]
    else:
        parsers = [PARSE.get(column["type"], str) for column in case["columns"]]
        assert errors == []
        assert list(rows.values()) == [
            tuple(text and parse(text) for parse, text in zip(parsers, row, strict=True)) for row in case["rows"]
        ]
