"""A DuckDB connection with the library's settings, and the folder where it stages Parquet files."""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self, TypeVar
from uuid import uuid4

import duckdb
import pyarrow as pa

from etl_defs.arrays import no_rows
from etl_defs.errors import ConfigError
from etl_defs.sql import POSITION, Columns, aliased, backtracking, literal, quote
from etl_defs.sql.types import MAX_DIGITS, NULL_TYPE, TEXT, SqlType

T = TypeVar("T")

DATA_ERRORS = (duckdb.ConversionException, duckdb.InvalidInputException, duckdb.OutOfRangeException)
"""What DuckDB raises when a value is to blame."""

BATCH_ROWS = 20_000
_MEGABYTES_PER_THREAD = 256
ROWS_PER_GROUP = 122_880
_CELLS_PER_ROW_GROUP = 2_000_000
BYTES_PER_GROUP = 32_000_000
_QUICKEST = "COMPRESSION uncompressed, DICTIONARY_SIZE_LIMIT 0, PARQUET_VERSION v2"
_CHANGED_BY_PARQUET = ("INTERVAL", "TIME WITH TIME ZONE")
_ERRORS = {
    name.removesuffix("Exception").lower(): getattr(duckdb, name) for name in dir(duckdb) if name.endswith("Exception")
}
_SETTINGS = """
    SET TimeZone = 'UTC';
    SET enable_progress_bar = false;
    SET enable_external_file_cache = false;
    SET streaming_buffer_size = '48MB';  -- or the threads stand still while Python writes a row group
    SET python_enable_replacements = false;
    SET ieee_floating_point_ops = false;  -- 1e0 / 0 is an error, not infinity
"""

ROWS_SO_FAR = "row_number() OVER () - 1"
"""It keeps DuckDB to one thread, so it serves only where a file's own numbers are out of reach."""


@dataclass(frozen=True)
class Staged:
    """A Parquet file in the scratch folder, with its rows in the order in which they were written."""

    name: str
    count: int
    spelt_out: Columns = field(default_factory=dict)
    """The columns that it holds as text because Parquet would change their values, with their types."""

    @property
    def scan(self) -> str:
        """For a `FROM` clause. It holds on any machine of a run."""
        return f"read_parquet(getvariable('etl_scratch') || '/{self.name}', hive_partitioning = false)"

    @property
    def query(self) -> str:
        casts = aliased({name: f"{quote(name)}::{type_}" for name, type_ in self.spelt_out.items()})
        return f"SELECT * REPLACE ({casts}) FROM {self.scan}" if casts else f"FROM {self.scan}"


class Database:
    """Without a scratch folder it can bind and run queries, but stage nothing."""

    def __init__(self, scratch: Path | None = None) -> None:
        self.connection = duckdb.connect(
            config={"autoinstall_known_extensions": False, "autoload_known_extensions": False}
        )
        self.connection.execute(_SETTINGS)
        backtracking.register(self.connection)
        self._scratch = scratch
        self._stream: pa.RecordBatchReader | None = None
        self._megabytes: int | None = None
        if limit := os.environ.get("ETL_MEMORY_LIMIT"):
            try:
                self.connection.execute(f"SET memory_limit = {literal(limit)}")
            except duckdb.Error:
                raise ConfigError(f'ETL_MEMORY_LIMIT must be a size such as "4GB", not "{limit}".') from None
        else:
            self._allow(_MEGABYTES_PER_THREAD * max(2, self.value("SELECT current_setting('threads')")))
        self.connection.execute(f"SET temp_directory = {literal(str(scratch / uuid4().hex) if scratch else '')}")
        self.connection.execute(f"SET VARIABLE etl_scratch = {literal(str(scratch))}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.connection.close()

    def sibling(self) -> "Database":
        """Another on the same scratch folder, for another thread."""
        return Database(self._scratch)

    def rows(self, query: str, values: Sequence[object] | None = None) -> list[tuple[Any, ...]]:
        """Runs a statement."""
        self._end_stream()
        return self.with_enough_memory(lambda: self.connection.execute(query, values).fetchall())

    def with_enough_memory(self, work: Callable[[], T]) -> T:
        """The memory limit starts low, so that DuckDB spills, and rises for work that cannot."""
        while True:
            try:
                return work()
            except duckdb.OutOfMemoryException:
                if self._megabytes is None or self._megabytes * 2 > _physical_megabytes() * 0.8:
                    raise
                self._allow(self._megabytes * 2)

    def row(self, query: str, values: Sequence[object] | None = None) -> tuple[Any, ...]:
        return self.rows(query, values)[0]

    def value(self, query: str, values: Sequence[object] | None = None) -> Any:
        return self.row(query, values)[0]

    def count(self, query: str) -> int:
        return int(self.value(f"SELECT count(*) FROM ({query})"))

    def columns(self, query: str) -> dict[str, SqlType]:
        relation = self.connection.sql(query)
        return {name: SqlType(type_) for name, type_ in zip(relation.columns, relation.types, strict=True)}

    def batches(self, query: str, size: int = BATCH_ROWS, *, at_least_one: bool = False) -> Iterator[pa.RecordBatch]:
        """Streams a query. Any other query on this connection ends the stream."""
        self._end_stream()
        self._stream = stream = self.connection.sql(query).to_arrow_reader(size)
        try:
            if at_least_one:
                yield next(stream, None) or no_rows(stream.schema)
            yield from stream
        except OSError as error:  # Arrow passes on only the text of DuckDB's error.
            kind = _ERRORS.get(str(error).partition(" Error: ")[0].replace(" ", "").lower(), duckdb.Error)
            raise kind(str(error)) from None

    @contextmanager
    def keeping_join_sides(self) -> Iterator[None]:
        """Each join builds its hash table on its right side, so that the left one can be a stream."""
        self.rows("SET disabled_optimizers = 'build_side_probe_side'")
        try:
            yield
        finally:
            self.rows("RESET disabled_optimizers")

    @contextmanager
    def profiling(self) -> Iterator[dict[str, Any]]:
        """Gives DuckDB's profile of the last query in the block, once the block has ended."""
        profile: dict[str, Any] = {}
        self.rows("SET enable_profiling = 'no_output'")
        try:
            yield profile
            profile.update(json.loads(self.connection.get_profiling_information("json")))
        finally:
            self.rows("RESET enable_profiling")

    def new_file(self, suffix: str = ".parquet") -> Path:
        return self.path_of(f"{uuid4().hex}{suffix}")

    def path_of(self, staged_name: str) -> Path:
        assert self._scratch, "this database has no scratch folder"
        return self._scratch / staged_name

    def stage(self, query: str, rows_per_group: int = ROWS_PER_GROUP) -> Staged:
        """One thread reads a row group, so a few rows that face costly SQL are better off in small ones."""
        path, columns = self.new_file(), self.columns(query)
        types, stored = storable(columns), _swapped(storable(columns), _CHANGED_BY_PARQUET, TEXT)
        count = self._copy(query, columns, stored, path, _QUICKEST, rows_per_group)
        return Staged(path.name, count, {name: type_ for name, type_ in types.items() if type_ != stored[name]})

    def write_parquet(self, query: str, path: Path, options: str = "DICTIONARY_SIZE_LIMIT 1024") -> int:
        """Writes a query's rows without loss, in types that other programs read, and returns their number."""
        columns = self.columns(query)
        stored = _swapped(storable(columns), (*_CHANGED_BY_PARQUET, NULL_TYPE), TEXT)
        return self._copy(query, columns, stored, path, options, ROWS_PER_GROUP)

    def _copy(self, query: str, columns: Columns, stored: Columns, path: Path, options: str, most_rows: int) -> int:
        if stored != columns:
            query = (
                f"SELECT {aliased({name: f'{quote(name)}::{type_}' for name, type_ in stored.items()})} FROM ({query})"
            )
        rows_per_group = max(2048, min(most_rows, _CELLS_PER_ROW_GROUP // len(columns)))
        return int(
            self.value(
                f"COPY ({query}) TO {literal(str(path))} "
                f"(FORMAT parquet, USE_TMP_FILE false, ROW_GROUP_SIZE {rows_per_group}, "
                f"ROW_GROUP_SIZE_BYTES {BYTES_PER_GROUP}, {options})"
            )
        )

    def _end_stream(self) -> None:
        """DuckDB refuses queries until then, and a reader that stopped early may live on in a traceback."""
        if self._stream:
            self._stream.close()
            self._stream = None

    def _allow(self, megabytes: int) -> None:
        self._megabytes = megabytes
        self.connection.execute(f"SET memory_limit = '{megabytes}MB'")


def storable(columns: Columns) -> dict[str, SqlType]:
    """The types that these columns have once staged. Parquet would store a 128-bit integer as a double."""
    narrowed = _swapped(columns, ("HUGEINT", "UHUGEINT"), SqlType.decimal(MAX_DIGITS, 0))
    return _swapped(narrowed, ("ENUM",), TEXT)


def _swapped(columns: Columns, kinds: tuple[str, ...], replacement: SqlType) -> dict[str, SqlType]:
    return {name: type_.swapped(kinds, replacement) for name, type_ in columns.items()}


def staged_names(query: str) -> list[str]:
    """The files of the scratch folder that a query reads."""
    return re.findall(r"getvariable\('etl_scratch'\) \|\| '/(\w+\.\w+)'", query)


def staged_as_it_is(query: str) -> str | None:
    """The name of the staged file, if the query gives its rows and changes no column."""
    found = re.fullmatch(r"(?:SELECT \* EXCLUDE \(\w+\) )?FROM (.*)", query)
    names = staged_names(query)
    return names[0] if found and names and found[1] == Staged(names[0], 0).scan else None


def numbered(db: Database, query: str) -> str:
    """The rows with their `POSITION`, from 0."""
    if name := staged_as_it_is(query):
        scan = Staged(name, 0).scan
        return f"SELECT *, {position_in_file(db.columns(f'FROM {scan}'))} AS {POSITION} FROM {scan}"
    return f"SELECT *, {ROWS_SO_FAR} AS {POSITION} FROM ({query})"


def position_in_file(columns: Iterable[str]) -> str:
    """A row's number, from 0, in a scan of a Parquet file with these columns. One of them may hide DuckDB's own."""
    return ROWS_SO_FAR if "file_row_number" in map(str.lower, columns) else "file_row_number"


def _physical_megabytes() -> int:
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 1_000_000
