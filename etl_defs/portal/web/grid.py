"""A page of the rows that a provider delivered, each with the violations that point at it."""

from collections import defaultdict
from typing import Any

from django.core.paginator import Paginator
from django.http import QueryDict

from etl_defs.portal.store.results import ParquetRows, marks_between
from etl_defs.portal.web.lookup import whole_number
from etl_defs.sql import Record

_PAGE = 25
_LONGEST_CELL = 500


def grid(result: dict[str, Any], roles: list[str], asked: QueryDict) -> dict[str, Any] | None:
    """Unless a `role` and a `page` or `row` are asked for, it opens where the first violation is."""
    roles = [role for role in roles if role in result["grids"]]
    if not roles:
        return None
    placed = [each for group in result["groups"] for each in group["examples"] if each["row"] is not None]
    role = asked["role"] if asked.get("role") in roles else placed[0]["role"] if placed else roles[0]
    first_marked = next((each["row"] for each in placed if each["role"] == role), 0)
    row = whole_number(asked["row"]) if "row" in asked else first_marked

    shape = result["grids"][role]
    stored = ParquetRows(f"{result['folder']}/delivered/{role}.parquet", shape["rows"])
    page = Paginator(stored, _PAGE).get_page(asked.get("page", row // _PAGE + 1))
    first = (page.number - 1) * _PAGE
    marks = defaultdict(list)
    for mark in marks_between(result["folder"], role, first, first + _PAGE):
        marks[mark["row"]].append(mark)
    return {
        "role": role,
        "tabs": [(each, sum(group["count"] for group in result["groups"] if group["role"] == each)) for each in roles],
        "columns": shape["columns"],
        "files": [file for file in result["files"] if file["role"] == role],
        "page": page,
        "rows": [_row(index, record, shape["columns"], marks[index]) for index, record in enumerate(page, first)],
    }


def _row(index: int, record: Record, columns: list[str], marks: list[Record]) -> dict[str, Any]:
    severities = {mark["column"]: mark["severity"] for mark in reversed(marks)}  # Errors come first, and win.
    return {
        "index": index,
        "file": record["_file"],
        "line": record["_line"],
        "cells": [((record[column] or "")[:_LONGEST_CELL], severities.get(column)) for column in columns],
        "marks": marks,
    }
