"""Finding the local files that match a pattern, and replacing one in a single step."""

import glob
import os
import shutil
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from etl_defs.errors import ExtractError
from etl_defs.scratch import sync_file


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


def matching(pattern: str) -> list[str]:
    if Path(pattern).is_file():
        return [pattern]
    if Path(pattern).is_dir():
        raise ExtractError(f"{pattern} is a folder. Name a file in it, or a pattern such as {Path(pattern) / '*.csv'}.")
    if paths := sorted(local_files(pattern)):
        return paths
    raise ExtractError(f"No file matches {pattern}." if glob.has_magic(pattern) else f"There is no file {pattern}.")


def link_or_copy(staged: Path, draft: Path) -> None:
    """Links only where a new file would be just the same: a folder may give its files a group or an access list."""
    draft.touch()
    with suppress(OSError, AttributeError):  # Not every system has links, or extended attributes.
        if _traits(staged) == _traits(draft):
            draft.unlink()
            draft.hardlink_to(staged)
            return
    shutil.copyfile(staged, draft)


def _traits(path: Path) -> tuple[object, ...]:
    status = path.stat()
    attributes = {name: os.getxattr(path, name) for name in os.listxattr(path)}
    return status.st_dev, status.st_nlink, status.st_mode, status.st_uid, status.st_gid, attributes


def replace_file(target: Path, draft: Path) -> None:
    sync_file(draft)
    if target.exists():
        draft.chmod(target.stat().st_mode)
    draft.replace(target)
