"""Reading Parquet in place, with its own types."""

import re
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from etl_defs import sql
from etl_defs.contracts.model import Column
from etl_defs.contracts.numbers import MAX_DIGITS, is_number
from etl_defs.database import BATCH_ROWS, Database
from etl_defs.files.header import Header, Layout
from etl_defs.files.refusal import FileRefused
from etl_defs.files.table import Body, path_in_sql, position_name
from etl_defs.spool import Spool

_TO_MICROSECONDS = {"s": "* 1000000", "ms": "* 1000", "us": "", "ns": "// 1000"}


def read_parquet(db: Database, path: Path, layout: Layout) -> Body:
    try:
        with path.open("rb") as file:
            schema = pq.read_schema(file)  # DuckDB would rename a column that occurs twice.
        layout.check_complete(schema.names)
        for field, name in zip(schema, layout.names(schema.names), strict=True):
            if layout.column(field.name) or not layout.columns:
                _check_exact(name, field.type)
        names = ", ".join(map(position_name, range(len(schema))))
        scan = f"read_parquet({path_in_sql(db, path)}, hive_partitioning = false) AS file({names})"
        # Decoding every page now blames the file for damage, rather than the step that would meet it.
        count = db.value(f"SELECT count(*), bit_xor(hash({names})) FROM {scan}")
        source = _with_nanoseconds(db, path) or scan
    except (duckdb.OutOfMemoryException, duckdb.InterruptException):
        raise
    except (pa.ArrowException, duckdb.Error, OSError, UnicodeError) as error:
        problem = "The file is damaged or incomplete, or is not Parquet. Write it again."
        raise FileRefused("damaged", problem, detail=str(error)) from None
    values = [
        _value(db, source, position_name(at), field, layout.column(field.name)) for at, field in enumerate(schema)
    ]
    query = f"SELECT {', '.join(values)}, row_number() OVER () AS {sql.LINE} FROM {source}"
    return Body(Header(schema.names), query, count, first_line=1)


def _value(db: Database, source: str, name: str, field: pa.Field, declared: Column | None) -> str:
    """Arrow stores a duration as a bare count, and notes the unit where DuckDB does not look."""
    if not pa.types.is_duration(field.type) or (declared and is_number(declared.sql_type)):
        return name
    unit = field.type.unit
    if unit == "ns" and db.value(f"SELECT bool_or({name} % 1000 <> 0) FROM {source}"):
        problem = f'Column "{field.name}" has durations finer than a microsecond. Round them.'
        raise FileRefused("limit", problem, column=field.name)
    return f"to_microseconds({name} {_TO_MICROSECONDS[unit]}) AS {name}"


def _with_nanoseconds(db: Database, path: Path) -> str | None:
    """DuckDB cuts INT96 times, as Spark and Hive write them, to microseconds. Arrow stages a file that has more."""
    with pq.ParquetFile(path) as fine, pq.ParquetFile(path, coerce_int96_timestamp_unit="us") as coarse:
        leaves = (fine.schema.column(index) for index in range(len(fine.schema)))
        if not (times := [leaf.path for leaf in leaves if leaf.physical_type == "INT96"]):
            return None
        exact, in_range = True, True
        pairs = zip(fine.iter_batches(columns=times), coarse.iter_batches(columns=times), strict=True)
        for nanoseconds, microseconds in pairs:
            widened = microseconds.cast(nanoseconds.schema, safe=False)  # It overflows as the other has.
            exact = exact and widened.equals(nanoseconds)
            in_range = in_range and widened.cast(microseconds.schema, safe=False).equals(microseconds)
        if exact:
            return None
        if not in_range:
            problem = "No type holds both the file's times with nanoseconds and those outside the years 1678 to 2261."
            raise FileRefused("limit", problem)
        spool = Spool(db)
        for batch in fine.iter_batches(BATCH_ROWS):
            counts = [
                column.cast(pa.int64()) if pa.types.is_duration(column.type) else column for column in batch.columns
            ]
            spool.add(pa.table(counts, names=list(map(position_name, range(len(counts))))))
    return f"({spool.finish()})"


def _check_exact(name: str, type_: pa.DataType) -> None:
    """DuckDB reads a wider decimal as a double."""
    if any(int(digits) > MAX_DIGITS for digits in re.findall(r"decimal\d+\((\d+)", str(type_))):
        problem = f'Column "{name}" has decimals of more than {MAX_DIGITS} digits. Write it narrower, or as text.'
        raise FileRefused("limit", problem, column=name)
