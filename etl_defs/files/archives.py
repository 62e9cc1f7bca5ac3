"""The files in a zip archive. They are read in place, and their names never become paths."""

import lzma
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from io import BufferedReader
from pathlib import Path, PurePosixPath
from typing import BinaryIO, NamedTuple, cast
from zipfile import BadZipFile, ZipFile, ZipInfo

from etl_defs.files import limits
from etl_defs.files.compression import ChunkStream, check_unpacked_size, damaged
from etl_defs.files.errors import FileRefused

SIGNATURES = (b"PK\x03\x04", b"PK\x05\x06")
_DOCUMENT_PARTS = {"[content_types].xml", "_rels/.rels", "mimetype", "index/document.iwa"}
"""A workbook or another document is a zip too, with one of these."""
_LITTER = ("thumbs.db", "desktop.ini")
_ENCRYPTED = 1
_CHUNK = 1 << 18


class Member(NamedTuple):
    """A file in a zip archive, which stays open as long as any of its members is kept."""

    archive: ZipFile
    info: ZipInfo

    @property
    def name(self) -> str:
        """With its folders."""
        return self.info.filename.replace("\\", "/")

    @property
    def file_name(self) -> str:
        return PurePosixPath(self.name).name

    def open(self) -> BufferedReader:
        if self.info.flag_bits & _ENCRYPTED:
            raise FileRefused("file_type", "The zip archive has a password. Pack it again without one.")
        with _refusing_damage():
            stream = cast("BinaryIO", self.archive.open(self.info))
        return BufferedReader(ChunkStream(_chunks(stream), stream))


def members_of(path: Path, name: str) -> list[Member] | None:
    """The files of a zip archive in the order of their names, or None for any other file, a workbook too.

    Raises:
        FileRefused: The archive is damaged, has no files or is past a limit.
    """
    try:
        with path.open("rb") as stream:
            if stream.read(4) not in SIGNATURES:
                return None
        archive = ZipFile(path)
    except (OSError, BadZipFile, ValueError, NotImplementedError) as error:
        if isinstance(error, OSError) or not name.lower().endswith(".zip"):
            return None  # The reader says what is wrong with it.
        raise damaged(error).in_file(name) from None
    members = [Member(archive, info) for info in archive.infolist()]
    if any(member.name.lower() in _DOCUMENT_PARTS for member in members):
        archive.close()
        return None
    members = sorted(filter(_is_content, members), key=lambda member: member.name)
    try:
        if not members:
            raise FileRefused("empty", "The zip archive has no files.")
        if len(members) > limits.MEMBERS:
            raise FileRefused("limit", f"The zip archive has more than the limit of {limits.MEMBERS:,} files.")
        unpacked = sum(member.info.file_size for member in members)
        check_unpacked_size(unpacked, path.stat().st_size, limits.UNPACKED_ALLOWANCE)
    except FileRefused as refusal:
        raise refusal.in_file(name) from None
    return members


def _is_content(member: Member) -> bool:
    """Not a folder, or what macOS, Windows and Excel leave in one."""
    parts = PurePosixPath(member.name).parts
    is_hidden = any(part == "__MACOSX" or (part.startswith((".", "~$")) and part != "..") for part in parts)
    return not (member.name.endswith("/") or is_hidden or member.file_name.lower() in _LITTER)


def _chunks(stream: BinaryIO) -> Iterator[bytes]:
    with _refusing_damage():
        yield from iter(partial(stream.read, _CHUNK), b"")


@contextmanager
def _refusing_damage() -> Iterator[None]:
    try:
        yield
    except NotImplementedError:
        problem = 'The zip archive is packed by an unusual method. Pack it again with "Deflate".'
        raise FileRefused("file_type", problem) from None
    except (BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, ValueError) as error:
        raise damaged(error) from None
