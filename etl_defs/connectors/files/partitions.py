"""Columns in the names of folders, as in `country=CH/`."""

import glob
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from urllib.parse import quote, unquote
from uuid import uuid4

from etl_defs import sql
from etl_defs.connectors import s3
from etl_defs.contracts import Column, name_key
from etl_defs.database import Database
from etl_defs.errors import ConfigError, LoadError, nearest
from etl_defs.sql.types import SqlType

MOST_PARTITIONS = 10_000
"""In one run. More are a sign of the wrong column."""
_PARTITION = re.compile(r"([\w%][\w %.-]*)=(.*)", re.DOTALL)
_NULL = "__HIVE_DEFAULT_PARTITION__"
_FOLDER = f"{sql.HIDDEN}folder"


def partition_of(path: str, pattern: str, wanted: Sequence[Column]) -> dict[str, str | None]:
    """The columns in folder names such as `country=CH`. A contract gets those that the pattern fixes only by asking."""
    fixed = set(pattern.split("/"))
    asked = {name_key(name) for column in wanted for name in (column.name, *column.aliases)}
    values = {}
    for folder in path.split("/")[:-1]:
        if match := _PARTITION.fullmatch(folder):
            name, value = map(unquote, match.groups())
            if not wanted or folder not in fixed or name_key(name) in asked:
                values[name] = None if value in ("", _NULL) else value
    return values


def split(db: Database, query: str, texts: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Each partition's folders, and a query for its rows in their order, without the columns that the folders hold.

    `texts` has SQL for the text of each of those columns.
    """
    types = db.columns(query)
    values = "[" + ", ".join(_in_folder_name(text, types[name]) for name, text in texts.items()) + "]"
    others = sql.names([name for name in types if name not in texts])
    numbered = f"SELECT {others}, {values} AS {_FOLDER}, row_number() OVER () AS {sql.POSITION} FROM ({query})"
    ranked = f"SELECT *, dense_rank() OVER (ORDER BY {_FOLDER}) AS {sql.ROW} FROM ({numbered})"
    # Sorted, a partition's rows lie together, and a scan skips the others.
    table = f"partitions_{uuid4().hex}"
    db.rows(f"CREATE TEMP TABLE {table} AS {ranked} ORDER BY {sql.ROW}, {sql.POSITION}")
    found = db.rows(f"SELECT DISTINCT {sql.ROW}, {_FOLDER} FROM {table} ORDER BY 1 LIMIT {MOST_PARTITIONS + 1}")
    if len(found) > MOST_PARTITIONS:
        raise LoadError(f"The records have more than {MOST_PARTITIONS:,} partitions. Partition by a coarser column.")
    for number, own in found:
        pairs = zip(texts, own, strict=True)
        folders = "/".join(f"{quote(name, safe='')}={quote(value, safe='')}" for name, value in pairs)
        yield folders, f"SELECT {others} FROM {table} WHERE {sql.ROW} = {number}"


def _in_folder_name(text: str, type_: SqlType) -> str:
    """A value must have one folder in every run, though a number's places may depend on the run's other records."""
    text = f"{text}::VARCHAR"
    if type_.is_number:
        text = sql.rewrite(text, r"([.,]\d*[1-9])0+$|[.,]0+$", r"\1")
    return f"coalesce(nullif({text}, ''), {sql.literal(_NULL)})"


def check_columns(names: Sequence[str], columns: sql.Columns) -> None:
    for name in names:
        if name not in columns:
            raise ConfigError(f'There is no column "{name}" to partition by. {nearest(name, columns)}')
        if columns[name].is_nested:
            raise ConfigError(f'Cannot partition by "{name}", which is a list or an object.')
    if set(columns) <= set(names):
        raise ConfigError("Every column is in partition_by, so the files would have none.")


def check_room(folder: str, files: Sequence[str], *, replaces: bool) -> None:
    """A partition is replaced in one step only if it is one file. Any other file in it would be read beside that.

    The messages name no partition, since its name holds a record's values.
    """
    if s3.is_s3(folder):
        present = list(s3.listing(f"{glob.escape(folder)}/**")) if replaces else []
        parents = {file.rpartition("/")[0] for file in files}
        is_mixed = any(_is_data(url) and _is_within(url, parents) for url in set(present) - set(files))
    else:
        paths = list(map(Path, files))
        if len({path.parent.stat().st_ino for path in paths}) < len(paths):
            raise LoadError(f"Two partitions of {folder} are one folder on this disk, which ignores letter case.")
        others = (each for path in paths for each in path.parent.iterdir() if each != path)
        is_mixed = replaces and any(_is_data(each.name) for each in others)
    if is_mixed:
        raise LoadError(
            f"A partition in {folder} holds files that this sink has not written, so it cannot be replaced whole. "
            "Remove them, or write to another folder."
        )


def _is_data(location: str) -> bool:
    """Readers pass over names such as _SUCCESS."""
    return not location.rpartition("/")[2].startswith((".", "_"))


def _is_within(url: str, folders: set[str]) -> bool:
    return any(url[: slash.start()] in folders for slash in re.finditer("/", url))
