"""Files, local or on S3, as sources and sinks."""

import glob
import os
import re
import shutil
import stat
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal, Self
from urllib.parse import unquote
from uuid import uuid4

import pyarrow.parquet as pq

from etl_defs.connectors import s3
from etl_defs.connectors.base import Extract, Load, Rows, Sink, Source
from etl_defs.connectors.context import Context
from etl_defs.connectors.settings import Setting, path_text, resolve
from etl_defs.contracts import Column, name_key
from etl_defs.errors import ConfigError, ExtractError, LoadError, nearest
from etl_defs.files import (
    ColumnsChanged,
    Dialect,
    Member,
    OpenFile,
    Reader,
    Stream,
    batches_of,
    members_of,
    output_format,
    read_files,
    stream_of,
)
from etl_defs.scratch import scratch_folder

_PARTITION = re.compile(r"(\w[\w %.-]*)=(.*)", re.DOTALL)
_NULL_PARTITIONS = ("", "__HIVE_DEFAULT_PARTITION__")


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
        try:
            self._dialect = None if dialect is None else Dialect.model_validate(dialect)
        except ValueError as error:
            raise ConfigError(f"The dialect of {path} is not valid: {error}") from None

    def settings(self) -> dict[str, Any]:
        reading = {"dialect": self.dialect, "encoding": self.encoding, "members": self.members}
        return {"system": "file", "path": self.path, **reading, "filename": self.filename}

    def check(self, params: Mapping[str, Any]) -> None:
        super().check(params)
        _location(self.path, params)

    def read(self, ctx: Context, wanted: Sequence[Column]) -> Extract:
        fingerprints: dict[str, list[int]] = {}
        # A download is on this machine only, while staged records follow the run.
        in_place = not s3.is_s3(_location(self.path, ctx.params))
        query, count = read_files(ctx.db, self._files(ctx, wanted, fingerprints), wanted, in_place=in_place)
        return Extract(query, count, fingerprints=fingerprints)

    def stream(self, ctx: Context, wanted: Sequence[Column]) -> Stream | None:
        if _location(self.path, ctx.params).lower().endswith(".parquet"):  # It spares S3 a second download.
            return None
        fingerprints: dict[str, list[int]] = {}
        try:
            return stream_of(batches_of(self._files(ctx, wanted, fingerprints)), wanted, fingerprints)
        except ColumnsChanged:
            return None

    def _files(
        self, ctx: Context, wanted: Sequence[Column], fingerprints: dict[str, list[int]]
    ) -> Iterator[tuple[str, OpenFile]]:
        """Opens each file when it is asked for, and notes the fingerprints of the local ones."""
        pattern = _location(self.path, ctx.params)
        reader = Reader(wanted, self._dialect, self.encoding, filename=self.filename)
        for location, path in _downloads(ctx, pattern) if s3.is_s3(pattern) else _local(pattern):
            shown = location if s3.is_s3(pattern) else path.name
            for member in self._members(path, shown, ctx.params):
                inside = f"/{member.name}" if member else ""
                partition = _partition(location + inside, pattern, wanted)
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
    return ((location, Path(location).absolute()) for location in _matching(pattern))


def _downloads(ctx: Context, pattern: str) -> Iterator[tuple[str, Path]]:
    """Each copy goes when the next is asked for."""
    for url in s3.matching(pattern):
        copy = ctx.db.new_file(".download")
        s3.download(url, copy)
        yield url, copy
        copy.unlink()


def _partition(path: str, pattern: str, wanted: Sequence[Column]) -> dict[str, str | None]:
    """The columns in folder names such as `country=CH`. A contract gets those that the pattern fixes only by asking."""
    fixed = set(pattern.split("/"))
    asked = {name_key(name) for column in wanted for name in (column.name, *column.aliases)}
    values = {}
    for folder in path.split("/")[:-1]:
        if match := _PARTITION.fullmatch(folder):
            name, value = map(unquote, match.groups())
            if not wanted or folder not in fixed or name_key(name) in asked:
                values[name] = None if value in _NULL_PARTITIONS else value
    return values


class FileSink(Sink):
    """A Parquet, CSV, TSV or JSON Lines file, by its extension.

    Args:
        path: A path or an `s3://` URL, which may hold parameters.
        mode: `replace` replaces the file in one step, and is the default for records. `per-run` adds the time, the
            node and the run's id to the name, and is the default for failed records.

    Raises:
        ConfigError: The mode or the extension is unknown.

    Example:
        >>> valid = orders.validate("valid", Order, dead_letter=FileSink("out/rejected.jsonl"))
        >>> valid.sink("archive", FileSink("out/orders.parquet"))
    """

    def __init__(self, path: Setting, *, mode: Literal["replace", "per-run"] | None = None) -> None:
        if mode not in ("replace", "per-run", None):
            raise ConfigError(f'A file sink\'s mode is "replace" or "per-run", not "{mode}".')
        self.path = str(path)
        self.mode = mode or "replace"
        self._declared_mode = mode
        self._replaces_last = False
        if "." in self.path.rpartition("}")[2]:  # Or else a reference may bring the extension.
            output_format(self.path)

    def settings(self) -> dict[str, Any]:
        return {"system": "file", "path": self.path, "mode": self.mode}

    @property
    def takes_parquet(self) -> bool:
        return self.path.lower().endswith(".parquet")

    def for_failed_records(self) -> Self:
        sink = type(self)(self.path, mode=self._declared_mode or "per-run")
        sink._replaces_last = sink.mode == "replace"  # A run that fails must leave the last good run's file.
        return sink

    def check(self, params: Mapping[str, Any]) -> None:
        output_format(_location(self.path, params))

    def target(self, params: Mapping[str, Any]) -> str | None:
        if self.mode != "replace":
            return None
        path = _location(self.path, params)
        return path if s3.is_s3(path) else str(Path(path).resolve())

    @contextmanager
    def write(self, ctx: Context, rows: Rows) -> Iterator[Load]:
        path = _location(self.path, ctx.params)
        suffix = Path(path).suffix
        if self.mode == "per-run" or self._replaces_last:
            path = _run_file(path, f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}", ctx.node_id, ctx.run_id)
        with _uploading(ctx.db.new_file(suffix), path) if s3.is_s3(path) else _replacing(Path(path)) as draft:
            if rows.parquet and self.takes_parquet:
                shutil.copyfile(rows.parquet, draft)
                yield Load(pq.read_metadata(draft).num_rows)
            else:
                yield Load(output_format(path).write(ctx.db, rows.query, draft))

    def finish(self, params: Mapping[str, Any], node_id: str, run_id: str) -> None:
        """For failed records in the mode `replace`: moves the file of a run that has succeeded over the last one."""
        if not self._replaces_last:
            return
        path = _location(self.path, params)
        pattern = _run_file(glob.escape(path), "????????T??????Z", node_id, run_id)
        if s3.is_s3(path):
            for url in sorted(s3.listing(pattern)):
                s3.move(url, path)
            return
        try:
            for own in sorted(local_files(pattern)):
                with _replacing(Path(path)) as draft:
                    shutil.copyfile(own, draft)
                Path(own).unlink()
        except OSError as error:
            raise LoadError(f"Cannot write {path}: {error.strerror}.") from None


def _run_file(path: str, time: str, node_id: str, run_id: str) -> str:
    suffix = Path(path).suffix
    node = re.sub(r"[^\w-]", "_", node_id)
    return f"{path.removesuffix(suffix)}-{time}-{node}-{run_id[:8]}{suffix}"


@contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    if (target := path.resolve()).is_dir():
        raise LoadError(f"Cannot write the file {target}: a folder has that name.")
    target.parent.mkdir(parents=True, exist_ok=True)
    # Beside the target, because a rename is atomic only within one file system.
    with scratch_folder(target.parent, uuid4().hex) as folder:
        yield (draft := folder / path.name)
        with draft.open("rb") as file:
            os.fsync(file.fileno())
        if target.exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)


@contextmanager
def _uploading(draft: Path, url: str) -> Iterator[Path]:
    yield draft
    s3.upload(draft, url)
    draft.unlink()


def _location(setting: str, params: Mapping[str, Any]) -> str:
    path = path_text(resolve(setting, params))
    if s3.is_s3(path):
        s3.filesystem()  # It says how to install what is missing.
    elif scheme := re.match(r"\w{2,}://", path):
        raise ConfigError(f"A file is local or at an s3:// URL. There is no connector for {scheme[0]}.")
    return path


def local_files(pattern: str) -> list[str]:
    """Those that match, less hidden ones and the lock files that Excel keeps beside an open workbook.

    Python's `glob` would pass over a folder that it cannot list, and so over its records.
    """
    try:
        return list(dict.fromkeys(_walk("", pattern.split("/"))))
    except OSError as error:
        raise ExtractError(f"Cannot read {error.filename}, for the pattern {pattern}: {error.strerror}.") from None


def _walk(folder: str, parts: Sequence[str], above: frozenset[Path] = frozenset()) -> Iterator[str]:
    """`folder` is empty or ends in a slash. `above` keeps `**` from following a link in circles."""
    part, *rest = parts
    if part == "**":
        if (real := Path(folder).resolve()) not in above:
            yield from _walk(folder, rest or ["*"])
            for name in _names(folder, "*"):
                if Path(folder, name).is_dir():
                    yield from _walk(f"{folder}{name}/", parts, above | {real})
        return
    for name in _names(folder, part) if glob.has_magic(part) else [part]:
        path = folder + name
        if rest:
            yield from _walk(f"{path}/", rest)
        elif not name.startswith("~$") and _is_file(Path(path)):
            yield path


def _is_file(path: Path) -> bool:
    """Raises for a link that leads nowhere."""
    return stat.S_ISREG(path.stat().st_mode) if path.is_symlink() else path.is_file()


def _names(folder: str, pattern: str) -> list[str]:
    try:
        names = [path.name for path in Path(folder).iterdir()]
    except (FileNotFoundError, NotADirectoryError):
        return []
    return [name for name in names if fnmatchcase(name, pattern) and (pattern[0] == "." or name[0] != ".")]


def _matching(pattern: str) -> list[str]:
    if Path(pattern).is_file():
        return [pattern]
    if Path(pattern).is_dir():
        raise ExtractError(f"{pattern} is a folder. Name a file in it, or a pattern such as {Path(pattern) / '*.csv'}.")
    if paths := sorted(local_files(pattern)):
        return paths
    raise ExtractError(f"No file matches {pattern}." if glob.has_magic(pattern) else f"There is no file {pattern}.")
