"""Parquet, which is read in place, with its own types."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from etl_defs import sql
from etl_defs.database import BATCH_ROWS, ROWS_SO_FAR, Database, position_in_file
from etl_defs.files.base import QueryFormat, RawQuery, position_name
from etl_defs.files.dialect import Dialect
from etl_defs.files.errors import FileRefused
from etl_defs.files.header import Header
from etl_defs.files.input import InputFile
from etl_defs.files.layout import Layout
from etl_defs.files.paths import path_in_sql
from etl_defs.spool import Spool
from etl_defs.sql.types import MAX_DIGITS

_TO_MICROSECONDS = {"s": "* 1000000", "ms": "* 1000", "us": "", "ns": "// 1000"}


class Parquet(QueryFormat):
    output_suffixes = (".parquet",)

    def recognises(self, start: bytes, suffix: str) -> bool:
        return suffix == ".parquet" or start.startswith(b"PAR1\x15")

    def query(self, db: Database, file: InputFile, layout: Layout) -> RawQuery:
        with _refusing_damage(), file.path.open("rb") as stream:
            schema = pq.read_schema(stream)  # DuckDB would rename a column that occurs twice.
            layout.check_complete(schema.names)
            for field, name in zip(schema, layout.names(schema.names), strict=True):
                if layout.column(field.name) or not layout.columns:
                    _check_exact(name, field.type)
            names = list(map(position_name, range(len(schema))))
            scan = f"{_scan(db, file)} AS file({', '.join(names)})"
            count = db.value(f"SELECT count(*) FROM {scan}")
            source = _with_nanoseconds(db, stream) or scan
        values = ", ".join(_value(db, source, *each, layout) for each in zip(names, schema, strict=True))
        position = position_in_file(schema.names) if source == scan else ROWS_SO_FAR
        query = f"SELECT {values}, {position} + 1 AS {sql.LINE} FROM {source}"
        return RawQuery(Header(schema.names), query, count)

    def verify(self, db: Database, file: InputFile) -> None:
        with _refusing_damage():
            db.value(f"SELECT bit_xor(hash(*COLUMNS(*))) FROM {_scan(db, file)}")

    def write(self, db: Database, query: str, path: Path, dialect: Dialect) -> int:
        return db.write_parquet(query, path)

    def has_content(self, file: InputFile) -> bool:
        with _refusing_damage():
            return bool(pq.read_schema(file.path).names)


def _scan(db: Database, file: InputFile) -> str:
    return f"read_parquet({path_in_sql(db, file.path)}, hive_partitioning = false)"


@contextmanager
def _refusing_damage() -> Iterator[None]:
    try:
        yield
    except (duckdb.OutOfMemoryException, duckdb.InterruptException):
        raise
    except (pa.ArrowException, duckdb.Error, OSError, UnicodeError) as error:
        problem = "The file is damaged or incomplete, or is not Parquet. Write it again."
        raise FileRefused("damaged", problem, detail=str(error)) from None


def _value(db: Database, source: str, name: str, field: pa.Field, layout: Layout) -> str:
    """Arrow stores a duration as a bare count, and notes the unit where DuckDB does not look."""
    declared = layout.column(field.name)
    if not pa.types.is_duration(field.type) or (declared and declared.sql_type.is_number):
        return name
    unit = field.type.unit
    with _refusing_damage():
        is_finer = unit == "ns" and db.value(f"SELECT bool_or({name} % 1000 <> 0) FROM {source}")
    if is_finer:
        problem = f'Column "{field.name}" has durations finer than a microsecond. Round them.'
        raise FileRefused("limit", problem, column=field.name)
    return f"to_microseconds({name} {_TO_MICROSECONDS[unit]}) AS {name}"


def _with_nanoseconds(db: Database, stream: BinaryIO) -> str | None:
    """DuckDB cuts INT96 times, as Spark and Hive write them, to microseconds. Arrow stages a file that has more."""
    with pq.ParquetFile(stream) as fine, pq.ParquetFile(stream, coerce_int96_timestamp_unit="us") as coarse:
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
