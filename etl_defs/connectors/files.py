"""Files, local or on S3, as sources and sinks."""

import glob
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, Self
from uuid import uuid4

from etl_defs.connectors import s3
from etl_defs.connectors.base import SPACELESS, Extract, Load, Rows, Sink, Source
from etl_defs.connectors.context import Context
from etl_defs.connectors.settings import Setting, path_text, resolve
from etl_defs.contracts import Column, name_key
from etl_defs.database import Database
from etl_defs.errors import ConfigError, ExtractError, LoadError
from etl_defs.files import Dialect, FileTable, read_file
from etl_defs.scratch import scratch_folder
from etl_defs.spool import united
from etl_defs.sql import FILE, aliased, literal, quote

_FILES_PER_QUERY = 100
"""More are staged in groups, since each file that a query reads takes memory."""
_TEXT_FORMATS = {
    ".csv": "FORMAT csv, HEADER",
    ".tsv": "FORMAT csv, HEADER, DELIMITER '\t'",
    ".jsonl": "FORMAT json",
    ".ndjson": "FORMAT json",
}


class FileSource(Source):
    """A CSV, TSV, xlsx, JSON Lines or Parquet file, or all that match a pattern, in the order of their names."""

    def __init__(self, path: Setting, *, dialect: Mapping[str, Any] | None = None, encoding: str | None = None) -> None:
        self.path = str(path)
        self.dialect = dialect
        self.encoding = encoding
        try:
            self._dialect = None if dialect is None else Dialect.model_validate(dialect)
        except ValueError as error:
            raise ConfigError(f"The dialect of {path} is not valid: {error}") from None

    def settings(self) -> dict[str, Any]:
        return {"system": "file", "path": self.path, "dialect": self.dialect, "encoding": self.encoding}

    def check(self, params: Mapping[str, Any]) -> None:
        _location(self.path, params)

    def read(self, ctx: Context, wanted: Sequence[Column]) -> Extract:
        def table_in(path: Path, name: str | None = None) -> FileTable:
            return read_file(ctx.db, path, wanted, dialect=self._dialect, encoding=self.encoding, name=name)

        if not s3.is_s3(pattern := _location(self.path, ctx.params)):
            tables = {path: table_in(Path(path).absolute()) for path in _matching(pattern)}
            fingerprints = {str(Path(path).absolute()): table.fingerprint for path, table in tables.items()}
            return replace(_united(ctx.db, tables), fingerprints=fingerprints)
        tables = {}
        for url in s3.matching(pattern):
            s3.download(url, copy := ctx.db.new_file(".download"))
            table = table_in(copy, url)
            # The copy is on this machine only, while staged records follow the run.
            tables[url] = replace(table, query=ctx.db.stage(table.query).query)
            copy.unlink()
        return _united(ctx.db, tables)


class FileSink(Sink):
    """A Parquet, CSV, TSV or JSON Lines file, by its extension.

    It replaces the file. In the mode `per-run`, the default for failed records, the name gets the run's time and id.
    """

    def __init__(self, path: Setting, *, mode: Literal["replace", "per-run"] | None = None) -> None:
        if mode not in ("replace", "per-run", None):
            raise ConfigError(f'A file sink\'s mode is "replace" or "per-run", not "{mode}".')
        self.path = str(path)
        self.mode = mode or "replace"
        self._declared_mode = mode
        if "." in self.path.rpartition("}")[2]:  # Or else a reference may bring the extension.
            _check_format(self.path)

    def settings(self) -> dict[str, Any]:
        return {"system": "file", "path": self.path, "mode": self.mode}

    def for_failed_records(self) -> Self:
        return type(self)(self.path, mode=self._declared_mode or "per-run")

    def check(self, params: Mapping[str, Any]) -> None:
        _check_format(_location(self.path, params))

    def target(self, params: Mapping[str, Any]) -> str | None:
        if self.mode != "replace":
            return None
        return path if s3.is_s3(path := _location(self.path, params)) else str(Path(path).resolve())

    @contextmanager
    def write(self, ctx: Context, rows: Rows) -> Iterator[Load]:
        path = _location(self.path, ctx.params)
        suffix = Path(path).suffix
        if self.mode == "per-run":
            node = re.sub(r"[^\w-]", "_", ctx.node_id)
            path = f"{path.removesuffix(suffix)}-{datetime.now(UTC):%Y%m%dT%H%M%SZ}-{node}-{ctx.run_id[:8]}{suffix}"
        with _uploading(ctx.db.new_file(suffix), path) if s3.is_s3(path) else _replacing(Path(path)) as draft:
            yield Load(write_file(ctx.db, rows.query, draft))


def _check_format(path: str) -> None:
    if Path(path).suffix.lower() not in (".parquet", *_TEXT_FORMATS):
        raise ConfigError(f"Cannot tell the format of {path}: end its name in .parquet, .csv, .tsv or .jsonl.")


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


def write_file(db: Database, query: str, path: Path) -> int:
    if options := _TEXT_FORMATS.get(path.suffix.lower()):
        return int(db.value(f"COPY ({query}) TO {literal(str(path))} ({options})"))
    return db.write_parquet(query, path)


def _location(setting: str, params: Mapping[str, Any]) -> str:
    path = path_text(resolve(setting, params))
    if s3.is_s3(path):
        s3.filesystem()  # It says how to install what is missing.
    elif scheme := re.match(r"\w{2,}://", path):
        raise ConfigError(f"A file is local or at an s3:// URL. There is no connector for {scheme[0]}.")
    return path


def _united(db: Database, tables: Mapping[str, FileTable]) -> Extract:
    spellings: dict[str, str] = {}
    queries = [
        f"SELECT *{_respelling(table, spellings)}, {literal(path)} AS {quote(FILE)} FROM ({table.query})"
        for path, table in tables.items()
    ]
    while len(queries) > _FILES_PER_QUERY:
        groups = (queries[start : start + _FILES_PER_QUERY] for start in range(0, len(queries), _FILES_PER_QUERY))
        queries = [db.stage(united(db, group)).query for group in groups]
    spaceless = set.intersection(*(set(table.spaceless) for table in tables.values()))
    return Extract(
        query=united(db, queries) if len(queries) > 1 else queries[0],
        count=sum(table.count for table in tables.values()),
        first_line=next(iter(tables.values())).first_line if len(tables) == 1 else None,
        proven={name: [SPACELESS] for name in spaceless},
    )


def _respelling(table: FileTable, spellings: dict[str, str]) -> str:
    """A clause that spells undeclared columns as the first file does. Two that match each other keep their names."""
    keys = {name: name_key(name) for name in table.surplus}
    uses = Counter(keys.values())
    agreed = {name: spellings.setdefault(key, name) for name, key in keys.items() if uses[key] == 1}
    changed = {new: quote(old) for old, new in agreed.items() if new != old}
    return f" RENAME ({aliased(changed)})" if changed else ""


def local_files(pattern: str) -> Iterator[str]:
    """Those that match, less the lock files that Excel keeps beside an open workbook."""
    found = glob.iglob(pattern, recursive=True)  # noqa: PTH207
    return (path for path in found if Path(path).is_file() and not Path(path).name.startswith("~$"))


def _matching(pattern: str) -> list[str]:
    if Path(pattern).is_file():
        return [pattern]
    if Path(pattern).is_dir():
        raise ExtractError(f"{pattern} is a folder. Name a file in it, or a pattern such as {Path(pattern) / '*.csv'}.")
    if paths := sorted(local_files(pattern)):
        return paths
    raise ExtractError(f"No file matches {pattern}." if glob.has_magic(pattern) else f"There is no file {pattern}.")
