"""Arrow's rows as Python's records. Some dates and times have no form in Python."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from etl_defs.errors import EtlError, LoadError, Unisolated
from etl_defs.sql import Record

_UNFIT = (OverflowError, ValueError)


def records_of(batch: pa.RecordBatch) -> list[Record | EtlError]:
    """An error stands for each record that Python cannot hold as it is. Its message quotes no value."""
    try:
        return _in_python(batch)
    except _UNFIT:
        return [_record(batch.take([row])) for row in range(batch.num_rows)]


def records_for_a_sink(batch: pa.RecordBatch, isolates: bool) -> Iterator[Record | EtlError]:
    for record in records_of(batch):
        if isinstance(record, EtlError) and not isolates:
            raise Unisolated(LoadError(record.message, reason=record.reason))
        yield record


def _record(row: pa.RecordBatch) -> Record | EtlError:
    record = {}
    for name, column in zip(row.schema.names, row.columns, strict=True):
        try:
            [record[name]] = _in_python(column)
        except _UNFIT:
            return EtlError(
                f'Column "{name}" has a value that Python cannot hold, such as an infinite date, a year outside '
                "1 to 9999, nanoseconds or the time 24:00. Change it in a map above this node",
                reason=f"{name}: does not fit",
            )
    return record


def _in_python(values: pa.RecordBatch | pa.Array) -> list[Any]:
    values.validate(full=True)  # Or 24:00 would become 00:00.
    return list(values.to_pylist())
