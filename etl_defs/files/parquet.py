"""Reading Parquet in place, with its own types."""

import re
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from etl_defs import sql
from etl_defs.contracts.numbers import MAX_DIGITS
from etl_defs.database import Database
from etl_defs.files.header import Header, Layout
from etl_defs.files.refusal import FileRefused
from etl_defs.files.table import Body, path_in_sql, position_name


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
    except (duckdb.OutOfMemoryException, duckdb.InterruptException):
        raise
    except (pa.ArrowException, duckdb.Error, OSError, UnicodeError) as error:
        problem = "The file is damaged or incomplete, or is not Parquet. Write it again."
        raise FileRefused("damaged", problem, detail=str(error)) from None
    query = f"SELECT *, row_number() OVER () AS {sql.LINE} FROM {scan}"
    return Body(Header(schema.names), query, count, first_line=1)


def _check_exact(name: str, type_: pa.DataType) -> None:
    """DuckDB reads a wider decimal as a double."""
    if any(int(digits) > MAX_DIGITS for digits in re.findall(r"decimal\d+\((\d+)", str(type_))):
        problem = f'Column "{name}" has decimals of more than {MAX_DIGITS} digits. Write it narrower, or as text.'
        raise FileRefused("limit", problem, column=name)
