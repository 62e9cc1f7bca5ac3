"""Runs pandera's parsers and custom checks on the kind of frame that their backend gives them."""

import warnings
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from etl_defs.contracts.messages import invalid_value, missing_value
from etl_defs.contracts.model import Schema
from etl_defs.errors import ConfigError, EtlError
from etl_defs.sql.types import TIMESTAMPTZ

_VERDICT = "check_output"


class Checks:
    """What a pandera schema leaves to Python. A column of None stands for the whole frame."""

    def __init__(self, schema: Any) -> None:
        self._pandera = schema
        self.backend = next(
            base.__module__.split(".")[2] for base in type(schema).__mro__ if base.__module__.startswith("pandera.api.")
        )
        self._parsers: list[tuple[str | None, Any]] = []
        self._checks: list[tuple[str | None, Any]] = []
        self._required: list[str] = []

    def add(
        self, column: str | None, parsers: Iterable[Any], checks: Iterable[Any], place: str, required: bool = False
    ) -> None:
        for parser in parsers:
            if self.backend != "pandas" or parser.derives_columns:
                raise ConfigError(f'{place} has the parser "{parser.name}". Move it to a transform.')
            self._parsers.append((column, parser))
        for check in checks:
            if self.backend not in ("pandas", "polars", "pyarrow"):
                raise ConfigError(f'{place} has the check "{check.name}", which needs pandas, polars or pyarrow.')
            if check.groupby or check.name == "unique_values_eq" or type(check).__name__ == "Hypothesis":
                raise ConfigError(f"{place}: {_not_by_row(check)}")
            self._checks.append((column, check))
        if column and required:
            self._required.append(column)

    def added_to(self, schema: Schema) -> Schema:
        if not (self._parsers or self._checks):
            return schema
        functions = (*(each._parser_fn for _, each in self._parsers), *(each._check_fn for _, each in self._checks))
        alone = all(each.element_wise for _, each in (*self._parsers, *self._checks))
        return replace(schema, table_validator=partial(self._run, schema), element_wise=alone, python=functions)

    def _run(self, schema: Schema, table: pa.Table) -> tuple[pa.Table, dict[int, EtlError]]:
        frame = self._frame(schema, table)
        if self._parsers:
            frame = self._parsed(frame)
            table = pa.Table.from_pandas(frame[table.column_names], preserve_index=False)
        failures: dict[int, EtlError] = {}
        for name in self._required:
            failures = dict.fromkeys(_positions(table[name].is_null()), missing_value(name)) | failures
        for column, check in self._checks:
            found = self._failures(frame, table, column, check)
            if not check.raise_warning:
                failures = found | failures
            elif found:
                warnings.warn(f'Some records fail the check "{check.name}" of {schema.name}.', stacklevel=1)
        return table, failures

    def _frame(self, schema: Schema, table: pa.Table) -> Any:
        for position, column in enumerate(schema.columns):
            if column.type == TIMESTAMPTZ and not _is_zoned(self._pandera.columns[column.name].dtype):
                table = table.set_column(position, column.name, table[position].cast(pa.timestamp("us")))
        if self.backend == "pandas":
            # Or else integers with a null among them would become floats.
            nullable = import_module("pandas").Int64Dtype()
            frame = table.to_pandas(types_mapper=lambda type_: nullable if pa.types.is_signed_integer(type_) else None)
        elif self.backend == "polars":
            frame = import_module("polars").from_arrow(table).lazy()
        else:
            frame = import_module("narwhals.stable.v1").from_native(table).lazy()
        self._pandera.register_default_backends(type(frame))
        return frame

    def _parsed(self, frame: Any) -> Any:
        rows, names = frame.index, list(frame.columns)
        for column, parser in self._parsers:
            if column:
                frame[column] = parser(frame[column]).parser_output
            else:
                frame = parser(frame).parser_output
            if not frame.index.equals(rows) or not set(names) <= set(frame.columns):
                raise ConfigError(f'The parser "{parser.name}" drops or moves rows or columns. Move it to a transform.')
        return frame

    def _failures(self, frame: Any, table: pa.Table, column: str | None, check: Any) -> dict[int, EtlError]:
        if column and check.element_wise:
            verdicts = _one_by_one(check, table[column].to_pylist())
        else:
            verdicts = self._verdicts(frame, column, check)
        if len(verdicts) != table.num_rows:
            raise ConfigError(_not_by_row(check))
        failures = {}
        for position, verdict in enumerate(verdicts):
            if isinstance(verdict, EtlError):
                failures[position] = verdict
            elif not verdict:
                value = table[column][position].as_py() if column else "the record"
                if not (check.ignore_na and (value is None or verdict is None)):
                    why = check.error or f'it fails the check "{check.name}"'
                    failures[position] = invalid_value(column, check.name, value, why)
        return failures

    def _verdicts(self, frame: Any, column: str | None, check: Any) -> list[Any]:
        output = check(frame, column).check_output
        if self.backend != "pandas":
            if hasattr(output, "alias"):
                output = frame.select(output.alias(_VERDICT))
            return list(output.lazy().collect()[_VERDICT].to_list())
        if not hasattr(output, "reindex"):
            return [output]
        by_row = output.all(axis=1) if output.ndim == 2 else output
        return list(pa.array(by_row.reindex(frame.index, fill_value=True), from_pandas=True).to_pylist())


def _positions(mask: pa.ChunkedArray) -> list[int]:
    return list(pc.indices_nonzero(mask).to_pylist())


def _one_by_one(check: Any, values: list[Any]) -> list[Any]:
    def verdict(value: Any) -> Any:
        try:
            return None if value is None and check.ignore_na else check._check_fn(value, **check._check_kwargs) or False
        except EtlError as error:
            return error

    return [verdict(value) for value in values]


def _is_zoned(dtype: Any) -> bool:
    native = getattr(dtype, "type", None)
    return bool(getattr(native, "tz", None) or getattr(native, "time_zone", None) or "tz=" in str(dtype))


def _not_by_row(check: Any) -> str:
    return (
        f'The check "{check.name}" judges a whole table, but a contract judges each record. '
        "Return one result for each row, or check the table in a group_by or query."
    )
