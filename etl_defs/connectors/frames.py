"""pandas and Polars frames as Arrow tables. Neither library is imported, so neither has to be installed."""

from typing import Any

import pyarrow as pa

from etl_defs.errors import ConfigError
from etl_defs.spool import table_of
from etl_defs.sql import ROW


def library_of(value: object) -> str | None:
    """ "pandas" or "polars", if it is a frame of one of them."""
    for kind in type(value).__mro__:
        library = kind.__module__.partition(".")[0]
        if library in ("pandas", "polars") and kind.__name__ in ("DataFrame", "LazyFrame"):
            return library
    return None


def from_frame(value: Any) -> Any:
    """A frame as a table, with its missing values as nulls. Anything else stays as it is."""
    match None if type(value) is dict else library_of(value):
        case "pandas":
            return _from_pandas(value)
        case "polars":
            return value.lazy().collect().to_arrow()
    return value


def _from_pandas(frame: Any) -> pa.Table:
    """An index is data only if it has a name."""
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(levels) if levels else frame
    names = list(map(str, frame.columns))
    if len(set(names)) < len(names):
        raise ConfigError("The frame has two columns of the same name.")
    columns = {str(name): _column(series) for name, series in frame.items()}
    return pa.table(columns or {ROW: pa.nulls(len(frame))})


def _column(series: Any) -> pa.Array | pa.ChunkedArray:
    if (
        series.dtype.kind in "biufMm"
        or series.dtype.name in ("str", "string")
        or hasattr(series.dtype, "pyarrow_dtype")
    ):
        return pa.array(series, from_pandas=True)
    # Arrow would refuse mixed objects, and would make a bare number of a period.
    values = [{"value": None if missing else value} for value, missing in zip(series, series.isna(), strict=True)]
    return table_of(values)["value"] if values else pa.nulls(0)
