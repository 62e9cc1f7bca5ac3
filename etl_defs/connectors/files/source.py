"""Reading files."""

from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from etl_defs.connectors import s3
from etl_defs.connectors.base import Extract, Source
from etl_defs.connectors.context import Context
from etl_defs.connectors.files import local
from etl_defs.connectors.files.location import location_of
from etl_defs.connectors.files.partitions import partition_of
from etl_defs.connectors.settings import Setting, resolve
from etl_defs.contracts import Column
from etl_defs.errors import ExtractError, nearest
from etl_defs.files import (
    ColumnsChanged,
    Dialect,
    Member,
    OpenFile,
    Reader,
    Stream,
    batches_of,
    members_of,
    read_files,
    reading_ahead,
    stream_of,
)


class FileSource(Source):
    """A file, or all that match a pattern, in the order of their names.

    It may be delimited or fixed-width text, JSON, a workbook or Parquet, also compressed or in a zip archive.

    Args:
        path: A path or an `s3://` URL. It may hold the wildcards `*`, `?`, `[...]` and `**`, and parameters.
        dialect: A Table Dialect, which pins what the reader would otherwise find out, such as the delimiter or sheet.
        encoding: That of a text file. By default it is UTF-8.
        members: The files to read in a zip archive, as a name or pattern. By default, all of them.
        filename: The name of a column to add, which holds the path of each record's file.

    Raises:
        ConfigError: The dialect is not valid.

    Example:
        >>> orders = g.source("orders", FileSource("in/**/*.csv", dialect={"delimiter": ";"}))
    """

    def __init__(
        self,
        path: Setting,
        *,
        dialect: Mapping[str, Any] | None = None,
        encoding: str | None = None,
        members: Setting | None = None,
        filename: str | None = None,
    ) -> None:
        self.path = str(path)
        self.members = None if members is None else str(members)
        self.filename = filename
        self.dialect = dialect
        self.encoding = encoding
        self._dialect = Dialect.of(dialect, self.path)

    def settings(self) -> dict[str, Any]:
        reading = {"dialect": self.dialect, "encoding": self.encoding, "members": self.members}
        return {"system": "file", "path": self.path, **reading, "filename": self.filename}

    def check(self, params: Mapping[str, Any]) -> None:
        super().check(params)
        location_of(self.path, params)

    def read(self, ctx: Context, wanted: Sequence[Column]) -> Extract:
        fingerprints: dict[str, list[int]] = {}
        # A download is on this machine only, while staged records follow the run.
        in_place = not s3.is_s3(location_of(self.path, ctx.params))
        query, count = read_files(ctx.db, self._files(ctx, wanted, fingerprints), wanted, in_place=in_place)
        return Extract(query, count, fingerprints=fingerprints)

    def stream(self, ctx: Context, wanted: Sequence[Column]) -> Stream | None:
        if location_of(self.path, ctx.params).lower().endswith(".parquet"):  # It spares S3 a second download.
            return None
        fingerprints: dict[str, list[int]] = {}
        try:
            return stream_of(batches_of(self._files(ctx, wanted, fingerprints)), wanted, fingerprints)
        except ColumnsChanged:
            return None

    def _files(
        self, ctx: Context, wanted: Sequence[Column], fingerprints: dict[str, list[int]]
    ) -> Iterator[tuple[str, OpenFile]]:
        pattern = location_of(self.path, ctx.params)
        files = self._opened(ctx, pattern, wanted, fingerprints)
        return files if s3.is_s3(pattern) else reading_ahead(files)

    def _opened(
        self, ctx: Context, pattern: str, wanted: Sequence[Column], fingerprints: dict[str, list[int]]
    ) -> Iterator[tuple[str, OpenFile]]:
        """Opens each file when it is asked for, and notes the fingerprints of the local ones."""
        reader = Reader(wanted, self._dialect, self.encoding, filename=self.filename)
        for location, path in _downloads(ctx, pattern) if s3.is_s3(pattern) else _local(pattern):
            shown = location if s3.is_s3(pattern) else path.name
            for member in self._members(path, shown, ctx.params):
                inside = f"/{member.name}" if member else ""
                partition = partition_of(location + inside, pattern, wanted)
                if self.filename:
                    partition[self.filename] = location + inside
                file = reader.open(path, shown + inside, partition, member)
                if not s3.is_s3(pattern):
                    fingerprints[str(path)] = file.fingerprint
                yield location + inside, file

    def _members(self, path: Path, name: str, params: Mapping[str, Any]) -> Sequence[Member | None]:
        """A file that is no zip archive is its own only member."""
        members = members_of(path, name)
        if members is None:
            return [None]
        pattern = resolve(self.members or "*", params)
        matching = [each for each in members if fnmatchcase(each.name, pattern) or fnmatchcase(each.file_name, pattern)]
        if not matching:
            raise ExtractError(f"No file in {name} matches {pattern}. {nearest(pattern, (m.name for m in members))}")
        return matching


def _local(pattern: str) -> Iterator[tuple[str, Path]]:
    return ((location, Path(location).absolute()) for location in local.matching(pattern))


def _downloads(ctx: Context, pattern: str) -> Iterator[tuple[str, Path]]:
    """Each copy goes when the next is asked for."""
    for url in s3.matching(pattern):
        copy = ctx.db.new_file(".download")
        s3.download(url, copy)
        yield url, copy
        copy.unlink()
