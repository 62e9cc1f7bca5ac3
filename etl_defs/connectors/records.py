"""Arrow's rows as Python's records. Some dates and times have no form in Python."""

from collections.abc import Iterator
from datetime import date, datetime
from decimal import Decimal
from itertools import repeat
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_defs.errors import EtlError, LoadError, Unisolated
from etl_defs.sql import Record

_UNFIT = (OverflowError, ValueError, TypeError)
_NOT_A_TIME = -(2**63)
"""NumPy would make None of it."""
_EPOCHS: dict[pa.DataType, tuple[date, str]] = {
    pa.date32(): (date(1970, 1, 1), "D"),
    pa.timestamp("us"): (datetime(1970, 1, 1), "us"),
    pa.timestamp("us", "UTC"): (datetime(1970, 1, 1, tzinfo=ZoneInfo("UTC")), "us"),
}


def records_of(batch: pa.RecordBatch) -> list[Record | EtlError]:
    """An error stands for each record that Python cannot hold as it is. Its message quotes no value."""
    try:
        # Filling copies of one dict is quicker than growing each.
        records: list[Any] = list(map(dict.copy, repeat(dict.fromkeys(batch.schema.names), batch.num_rows)))
        for name, column in zip(batch.schema.names, batch.columns, strict=True):
            for record, value in zip(records, _in_python(column), strict=True):
                record[name] = value
        return records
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


def _in_python(values: pa.Array) -> list[Any]:
    """Arrow takes microseconds for each date, time or decimal, so the usual ones go another way."""
    values.validate(full=True)  # Or 24:00 would become 00:00.
    if pa.types.is_decimal(values.type):
        return [None if text is None else Decimal(text) for text in values.cast(pa.string()).to_pylist()]
    if values.type not in _EPOCHS:
        return list(values.to_pylist())
    epoch, unit = _EPOCHS[values.type]
    counts = values.view(pa.int32() if unit == "D" else pa.int64())
    spans = counts.fill_null(0).to_numpy().astype(f"timedelta64[{unit}]")
    if counts.null_count < len(counts) and pc.min(counts).as_py() == _NOT_A_TIME:
        raise OverflowError
    moments = spans.astype(object) + np.array(epoch, object)
    moments[np.asarray(values.is_null())] = None
    return list(moments.tolist())
