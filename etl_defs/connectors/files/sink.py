"""Writing files."""

import glob
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import fields
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, Self

import pyarrow.parquet as pq

from etl_defs import sql
from etl_defs.connectors import s3
from etl_defs.connectors.base import Load, Rows, Sink
from etl_defs.connectors.context import Context
from etl_defs.connectors.files import local, partitions
from etl_defs.connectors.files.location import location_of, suffix_of, writing
from etl_defs.connectors.settings import Setting
from etl_defs.contracts import Column, ContractLike, Spelling, schema_of
from etl_defs.contracts.writers import pattern_of, spelt
from etl_defs.database import Database
from etl_defs.errors import ConfigError, LoadError
from etl_defs.files import Dialect, output_format, split_compression, write_file
from etl_defs.files.base import QueryFormat
from etl_defs.scratch import scratch_folder, translating_write_errors


class FileSink(Sink):
    """A Parquet, CSV, TSV, JSON Lines or xlsx file, by its extension, or a folder of such files.

    Text is compressed if its name ends in `.gz`, `.bz2`, `.xz` or `.zst`.

    Args:
        path: A path or an `s3://` URL, which may hold parameters. With `partition_by`, it is a folder.
        mode: `replace` replaces the file in one step, and is the default for records. `per-run` adds the time, the
            node and the run's id to the name, and is the default for failed records.
        partition_by: The columns whose values name folders, as in `day=2026-03-01/data.parquet`. A run replaces only
            the partitions that it has records for.
        format: With `partition_by`, the extension of the files, such as "csv.gz". By default they are Parquet.
        dialect: For CSV and TSV, a Table Dialect's `delimiter`, `quoteChar`, `lineTerminator`, `nullSequence` and
            `header`. For xlsx, its `sheetName`.
        spelling: A contract whose decimal marks, date formats and words for true and false the text is to have, so
            that it can read the file. By default, text has decimal points and ISO 8601.

    Raises:
        ConfigError: The mode, the extension or the dialect is not valid.

    Example:
        >>> valid = orders.validate("valid", Order, dead_letter=FileSink("out/rejected.jsonl"))
        >>> valid.sink("archive", FileSink("out/orders", partition_by="day"))
    """

    def __init__(
        self,
        path: Setting,
        *,
        mode: Literal["replace", "per-run"] | None = None,
        partition_by: str | Sequence[str] = (),
        format: str | None = None,
        dialect: Mapping[str, Any] | None = None,
        spelling: ContractLike | None = None,
    ) -> None:
        if mode not in ("replace", "per-run", None):
            raise ConfigError(f'A file sink\'s mode is "replace" or "per-run", not "{mode}".')
        if format and not partition_by:
            raise ConfigError(f'"format" is for a sink with partition_by. End the name of {path} in .{format} instead.')
        self.path = str(path)
        self.mode = mode or "replace"
        self.partition_by = [partition_by] if isinstance(partition_by, str) else list(dict.fromkeys(partition_by))
        self.format = (format or "parquet").removeprefix(".") if partition_by else None
        self.dialect = dialect
        self._dialect = Dialect.of(dialect, self.path)
        self._spelt = {} if spelling is None else {column.name: column for column in schema_of(spelling).columns}
        self._declared_mode = mode
        self._replaces_last = False
        if partition_by or "." in self.path.rpartition("}")[2]:  # Or else a reference may bring the extension.
            self._check_format(self.path)

    def settings(self) -> dict[str, Any]:
        spellings = {name: own for name, column in self._spelt.items() if (own := _spelling_of(column))}
        return {
            "system": "file",
            "path": self.path,
            "mode": self.mode,
            "partition_by": self.partition_by or None,
            "format": self.format,
            "dialect": self.dialect,
            "spelling": spellings or None,
        }

    @property
    def takes_parquet(self) -> bool:
        return self.path.lower().endswith(".parquet") and not self.partition_by

    def loses_rows_below(self, column: str, param: str) -> bool:
        return self.mode == "replace" and bool(self.partition_by) and column not in self.partition_by

    def for_failed_records(self) -> Self:
        if self.partition_by or self.dialect or self.path.lower().endswith(".xlsx"):
            raise ConfigError(
                f"Failed records could not be replayed from {self.path}. Give them a sink of Parquet, JSON Lines or "
                "CSV, without partition_by or a dialect."
            )
        sink = copy(self)
        sink.mode = self._declared_mode or "per-run"
        sink._replaces_last = sink.mode == "replace"  # A run that fails must leave the last good run's file.
        return sink

    def check(self, params: Mapping[str, Any]) -> None:
        self._check_format(location_of(self.path, params))

    def target(self, params: Mapping[str, Any]) -> str | None:
        if self.mode != "replace":
            return None
        path = location_of(self.path, params)
        return path.rstrip("/") if s3.is_s3(path) else str(Path(path).resolve())

    @contextmanager
    def write(self, ctx: Context, rows: Rows) -> Iterator[Load]:
        path = location_of(self.path, ctx.params)
        if self.partition_by:
            folder = path.rstrip("/")
            queries = self._partitions(ctx, rows, folder)
        else:
            folder = path.rpartition("/")[0] if s3.is_s3(path) else str(Path(path).resolve().parent)
            queries = {self._own(ctx, path): self._spelt_query(ctx.db, rows.query, path)}
        with writing(ctx, folder, list(queries), shown=path) as drafts:
            if self.partition_by:
                partitions.check_room(folder, list(queries), replaces=self.mode == "replace")
            if rows.parquet and self.takes_parquet:
                local.link_or_copy(rows.parquet, drafts[0])
                yield Load(pq.read_metadata(drafts[0]).num_rows)
            else:
                pairs = zip(queries.values(), drafts, strict=True)
                yield Load(sum(write_file(ctx.db, query, draft, self._dialect) for query, draft in pairs))

    def finish(self, params: Mapping[str, Any], node_id: str, run_id: str) -> None:
        """For failed records in the mode `replace`: moves the file of a run that has succeeded over the last one."""
        if not self._replaces_last:
            return
        path = location_of(self.path, params)
        pattern = _run_file(glob.escape(path), "????????T??????Z", node_id, run_id)
        if s3.is_s3(path):
            for url in sorted(s3.listing(pattern)):
                s3.move(url, path)
            return
        target = Path(path).resolve()
        with translating_write_errors(path):
            for own in sorted(local.local_files(pattern)):
                with scratch_folder(target.parent) as drafts:
                    local.replace_file(target, Path(shutil.copyfile(own, drafts / target.name)))
                Path(own).unlink()

    def _check_format(self, path: str) -> None:
        output_format(f"data.{self.format}" if self.partition_by else path, self._dialect)
        if self.partition_by and re.search(r"(?i)\.(?:parquet|[ct]sv|jsonl|xlsx)$", split_compression(path)[0]):
            raise ConfigError(f'With partition_by, {path} would be a folder. Give its extension as "format".')

    def _own(self, ctx: Context, path: str) -> str:
        """The name under which this run writes a file."""
        if self.mode == "replace" and not self._replaces_last:
            return path
        return _run_file(path, f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}", ctx.node_id, ctx.run_id)

    def _partitions(self, ctx: Context, rows: Rows, folder: str) -> dict[str, str]:
        """The query for each file."""
        if not rows.count:
            return {}
        partitions.check_columns(self.partition_by, ctx.db.columns(rows.query))
        name = self._own(ctx, f"data.{self.format}")
        texts = self._texts(ctx.db, rows.query, self.partition_by)
        spelt_query = self._spelt_query(ctx.db, rows.query, name, but=self.partition_by)
        return {f"{folder}/{folders}/{name}": query for folders, query in partitions.split(ctx.db, spelt_query, texts)}

    def _spelt_query(self, db: Database, query: str, path: str, but: Sequence[str] = ()) -> str:
        """Parquet has types of its own. So has a sheet, but none for a time with an offset."""
        format_ = output_format(path)
        if not self._spelt or isinstance(format_, QueryFormat):
            return query
        columns = [self._spelt[name] for name in db.columns(query) if name in self._spelt and name not in but]
        names = [column.name for column in columns if format_.is_text or column.time_zone]
        return f"SELECT * REPLACE ({sql.aliased(self._texts(db, query, names))}) FROM ({query})" if names else query

    def _texts(self, db: Database, query: str, names: Sequence[str]) -> dict[str, str]:
        """SQL for the values of these columns in the agreed spelling."""
        types, texts = db.columns(query), {name: sql.quote(name) for name in names}
        for column in (self._spelt[name] for name in names if name in self._spelt):
            value = sql.quote(column.name)
            text = texts[column.name] = spelt(column, value, types[column.name])
            if pattern_of(column) and db.value(f"SELECT count({value}) > count({text}) FROM ({query})"):
                raise LoadError(
                    f'Column "{column.name}" has a value that would not read back from the format "{column.format}", '
                    "such as one with seconds, of another century, or in an hour that the clocks repeat."
                )
        return texts


def _spelling_of(column: Column) -> dict[str, Any]:
    """What a plan records: the properties that differ from the default."""
    own = {each.name: getattr(column, each.name) for each in fields(Spelling)}
    changed = {name: value for name, value in own.items() if value != getattr(Column, name)}
    return {name: list(value) if isinstance(value, tuple) else value for name, value in changed.items()}


def _run_file(path: str, time: str, node_id: str, run_id: str) -> str:
    suffix = suffix_of(path)
    node = re.sub(r"[^\w-]", "_", node_id)
    return f"{path.removesuffix(suffix)}-{time}-{node}-{run_id[:8]}{suffix}"
