"""The file formats, and telling which one a file has."""

import codecs

from etl_defs.files.base import Format
from etl_defs.files.compression import codec_of
from etl_defs.files.dialect import Dialect
from etl_defs.files.encoding import check_encoding
from etl_defs.files.errors import SAVE_AS, UNPACK, FileRefused, empty
from etl_defs.files.formats.csv.format import Csv
from etl_defs.files.formats.fixed_width import FixedWidth
from etl_defs.files.formats.json_array import JsonArray
from etl_defs.files.formats.json_lines.format import JsonLines
from etl_defs.files.formats.ods import Ods
from etl_defs.files.formats.parquet import Parquet
from etl_defs.files.formats.workbook.format import WorkbookFormat
from etl_defs.files.formats.xls import Xls
from etl_defs.files.formats.xlsb import Xlsb
from etl_defs.files.formats.xlsx.format import Xlsx
from etl_defs.files.input import InputFile

FORMATS: tuple[Format, ...] = (Xls(), Ods(), Xlsb(), Xlsx(), Parquet(), JsonArray(), JsonLines(), FixedWidth(), Csv())
"""A file has the first that recognises it. CSV takes any text, so it comes last."""

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")

_EXPORT = "Export the table as CSV or as an Excel workbook (.xlsx)."
_UNREADABLE = {
    (b"%PDF-",): f"The file is a PDF. {_EXPORT}",
    (b"\x89PNG", b"\xff\xd8\xff", b"GIF89a"): f"The file is a picture. {_EXPORT}",
    (b"7z\xbc\xaf", b"Rar!\x1a"): UNPACK,
    (b"{\\rtf",): f"The file is formatted text (RTF). {_EXPORT}",
}
_MARKUP = (b"<?xml", b"<!doctype", b"<html", b"<table")


def format_of(file: InputFile, dialect: Dialect | None = None) -> Format:
    """Raises `FileRefused`, with advice, for a file that is empty or of a kind that cannot be read."""
    with file.open() as stream:
        start = stream.read(1024)
    if not start:
        raise empty()
    suffix = file.suffix
    found = next(each for each in FORMATS if each.recognises(start, suffix))
    if found.is_text:
        _check_is_text(start, suffix)
        check_encoding(start, file.encoding)
        return next((each for each in FORMATS if dialect and each.is_declared_by(dialect)), found)
    return found


def rows_by_sheet(file: InputFile, most: int) -> dict[str, list[list[object]]]:
    """For each visible sheet of a workbook, the filled cells of its first `most` filled rows."""
    format_ = format_of(file)
    if not isinstance(format_, WorkbookFormat):
        return {}
    content = file.unpacked() if file.is_packed else file
    return format_.rows_by_sheet(content.path, most)


def _check_is_text(start: bytes, suffix: str) -> None:
    if codec_of(start) or start[257:262] == b"ustar":
        raise FileRefused("file_type", UNPACK)
    for signatures, problem in _UNREADABLE.items():
        if start.startswith(signatures):
            raise FileRefused("file_type", problem)
    if start.removeprefix(codecs.BOM_UTF8).lstrip().lower().startswith(_MARKUP):
        raise FileRefused("file_type", f"The file is a web page or XML. Open it in Excel. {SAVE_AS}")
    if suffix in (".xlsx", ".xlsm", ".xlsb", ".ods"):  # Many a system calls its text exports .xls.
        raise FileRefused("file_type", f"The file is named like a workbook, but is none. {SAVE_AS}")
