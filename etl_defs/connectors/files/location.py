"""Where a file is, and putting new files there."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from etl_defs.connectors import s3
from etl_defs.connectors.context import Context
from etl_defs.connectors.files import local
from etl_defs.connectors.settings import path_text, resolve
from etl_defs.errors import ConfigError, LoadError
from etl_defs.files import (
    split_compression,
)
from etl_defs.scratch import scratch_folder, translating_write_errors


def location_of(setting: str, params: Mapping[str, Any]) -> str:
    path = path_text(resolve(setting, params))
    if s3.is_s3(path):
        s3.filesystem()  # It says how to install what is missing.
    elif scheme := re.match(r"\w{2,}://", path):
        raise ConfigError(f"A file is local or at an s3:// URL. There is no connector for {scheme[0]}.")
    return path


@contextmanager
def writing(ctx: Context, folder: str, locations: Sequence[str], shown: str) -> Iterator[list[Path]]:
    """Gives a draft for each of some files in or below a folder. On a clean exit, each replaces its file in one step.

    Errors name `shown`, since the name of a partition holds a record's values.
    """
    is_remote = s3.is_s3(folder)
    with ExitStack() as stack:
        with translating_write_errors(shown):
            private = stack.enter_context(scratch_folder(ctx.db.new_file("") if is_remote else Path(folder)))
            for path in () if is_remote else map(Path, locations):
                if path.is_dir():
                    raise LoadError(f"Cannot write the file {shown}: a folder has that name.")
                path.resolve().parent.mkdir(parents=True, exist_ok=True)
        drafts = [private / f"{number}{suffix_of(location)}" for number, location in enumerate(locations)]
        yield drafts
        with translating_write_errors(shown):
            for location, draft in zip(locations, drafts, strict=True):
                if is_remote:
                    s3.upload(draft, location, shown)
                else:
                    local.replace_file(Path(location).resolve(), draft)


def suffix_of(location: str) -> str:
    """The extension, with that of a compression."""
    plain, compression = split_compression(location)
    return Path(plain).suffix + compression
