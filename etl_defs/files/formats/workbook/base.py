"""What the reader asks of an open workbook."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile, ZipFile

from etl_defs.files import limits
from etl_defs.files.errors import FileRefused
from etl_defs.files.formats.workbook.cells import Area, SheetRow

_DAMAGE = (BadZipFile, ParseError, zlib.error, EOFError, LookupError, ValueError, RuntimeError, OverflowError)


class SheetPart(NamedTuple):
    name: str
    visible: bool
    part: str | None
    """None for a chart."""


class Workbook(ABC):
    sheets: list[SheetPart]

    @abstractmethod
    def rows(self, part: str) -> Iterator[SheetRow]:
        """The rows that a sheet stores, in order. The caller may change them."""

    @abstractmethod
    def merges(self, part: str) -> list[Area]:
        """The sheet's ranges of merged cells."""


def too_large(what: str) -> FileRefused:
    return FileRefused("limit", f"The workbook {what}, which is the limit. Save the table as CSV.")


def check_archive_size(archive: ZipFile) -> None:
    if sum(info.file_size for info in archive.infolist()) > limits.WORKBOOK_BYTES:
        raise too_large(f"is larger than {limits.WORKBOOK_BYTES // 1024**3} GB when unpacked")


def checked_merges(merges: list[Area]) -> list[Area]:
    if sum(merge.size for merge in merges) > limits.MERGED_CELLS:
        raise too_large(f"has more than {limits.MERGED_CELLS:,} merged cells")
    return [merge for merge in merges if merge.lines and merge.positions]


def has_password() -> FileRefused:
    problem = "The file is a workbook with a password, or another kind of document. Save it without a password."
    return FileRefused("file_type", problem)


@contextmanager
def refusing_damage(*others: type[Exception]) -> Iterator[None]:
    """`others` are a library's own errors."""
    damage: tuple[type[Exception], ...] = (*_DAMAGE, *others)
    try:
        yield
    except damage as error:
        problem = "The workbook is damaged or incomplete. Open it in Excel, and save it again."
        raise FileRefused("damaged", problem, detail=repr(error)) from None
