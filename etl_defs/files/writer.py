"""Writing a file in the format and compression that its name has."""

import shutil
from pathlib import Path, PurePath

from etl_defs.database import Database
from etl_defs.errors import ConfigError
from etl_defs.files import formats
from etl_defs.files.base import Format
from etl_defs.files.compression import compressing, split_compression
from etl_defs.files.dialect import Dialect

_CHUNK = 1 << 20


def output_format(path: str, dialect: Dialect | None = None) -> Format:
    """The format to write, by the extension. Raises `ConfigError` if there is none, or it cannot follow the dialect."""
    by_suffix = {suffix: each for each in formats.FORMATS for suffix in each.output_suffixes}
    plain, compression = split_compression(path)
    suffix = PurePath(plain).suffix.lower()
    if suffix not in by_suffix:
        raise ConfigError(f"Cannot tell the format of {path}: end its name in one of {', '.join(by_suffix)}.")
    format_ = by_suffix[suffix]
    if compression and not format_.is_text:
        raise ConfigError(f"A {suffix} file is compressed already. Leave out {compression}.")
    for key, value in (dialect or Dialect()).model_dump(by_alias=True, exclude_defaults=True).items():
        if key not in format_.output_dialect:
            followed = ", ".join(format_.output_dialect) or "none"
            raise ConfigError(f'A {suffix} file is not written with "{key}". The keys of its dialect are: {followed}.')
        if key == "quoteChar" and not value:
            raise ConfigError('A file is not written without a "quoteChar", since a value may hold its delimiter.')
    return format_


def write_file(db: Database, query: str, path: Path, dialect: Dialect | None = None) -> int:
    """Writes the rows so that reading finds the same values, and returns their number."""
    format_, dialect = output_format(path.name, dialect), dialect or Dialect()
    name, compression = split_compression(path.name)
    if not compression:
        return format_.write(db, query, path, dialect)
    plain = db.new_file(PurePath(name).suffix)
    count = format_.write(db, query, plain, dialect)
    with plain.open("rb") as source, path.open("wb") as file, compressing(file, compression) as target:
        shutil.copyfileobj(source, target, _CHUNK)
    plain.unlink()
    return count
