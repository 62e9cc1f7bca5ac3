"""Telling a file's format from its first bytes and its name."""

import codecs
import re
from pathlib import Path, PurePath
from typing import Literal, TypeAlias

from etl_defs.files.refusal import FileRefused, empty
from etl_defs.files.text import HOW_TO_SAVE, UTF_8

Format: TypeAlias = Literal["delimited", "json_lines", "parquet", "workbook"]

SAVE_AS = 'Save it as "Excel Workbook (.xlsx)" or "CSV UTF-8".'
UNPACK = "The file is a compressed archive. Unpack it, and use the files in it."
_EXPORT = "Export the table as CSV or as an Excel workbook (.xlsx)."
_UNREADABLE = {
    (b"\xd0\xcf\x11\xe0",): (
        "The file is an old Excel workbook (.xls), or one with a password. "
        'Save it as "Excel Workbook (.xlsx)", without a password.'
    ),
    (b"%PDF-",): f"The file is a PDF. {_EXPORT}",
    (b"\x89PNG", b"\xff\xd8\xff", b"GIF89a"): f"The file is a picture. {_EXPORT}",
    (b"\x1f\x8b", b"BZh91AY", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"7z\xbc\xaf", b"Rar!\x1a"): UNPACK,
    (b"{\\rtf",): f"The file is formatted text (RTF). {_EXPORT}",
}
_MARKUP = (b"<?xml", b"<!doctype", b"<html", b"<table")


def format_of(path: Path, name: str, encoding: str) -> Format:
    with path.open("rb") as file:
        start = file.read(1024)
    suffix = PurePath(name).suffix.lower()
    if not start:
        raise empty()
    if start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return "workbook"
    if suffix == ".parquet" or start.startswith(b"PAR1\x15"):
        return "parquet"
    for signatures, problem in _UNREADABLE.items():
        if start.startswith(signatures):
            raise FileRefused("file_type", problem)
    text = start.removeprefix(codecs.BOM_UTF8).lstrip()
    if text.lower().startswith(_MARKUP):
        raise FileRefused("file_type", f"The file is a web page or XML. Open it in Excel. {SAVE_AS}")
    if suffix in (".xlsx", ".xlsm"):
        raise FileRefused("file_type", f"The file is named like a workbook, but is none. {SAVE_AS}")
    _check_encoding(start, encoding)
    return "json_lines" if suffix in (".jsonl", ".ndjson", ".json") or text.startswith(b'{"') else "delimited"


def _check_encoding(start: bytes, encoding: str) -> None:
    """Some wrong encodings decode without an error, into nonsense."""
    if start.startswith(codecs.BOM_UTF8) and encoding != UTF_8:
        raise FileRefused("encoding", f"The file is saved as UTF-8; the agreed encoding is {encoding.upper()}.")
    unpadded = re.sub(rb"\0{4,}", b"", start)
    wide = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or unpadded.count(0) > len(unpadded) / 3
    if wide and not encoding.startswith(("utf-16", "utf-32")):
        problem = f"The file is not in the encoding {encoding.upper()}, and may be UTF-16. {HOW_TO_SAVE}."
        raise FileRefused("encoding", problem, advice="Or declare its encoding.")
