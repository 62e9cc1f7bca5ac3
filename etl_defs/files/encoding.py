"""Decoding a text file."""

import codecs
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import TextIO

from etl_defs.errors import ConfigError
from etl_defs.files import limits
from etl_defs.files.errors import FileRefused

UTF_8 = "utf-8"
_HOW_TO_SAVE = 'Save it as UTF-8 (in Excel: "CSV UTF-8")'
_BYTE_ORDER_MARK = "\ufeff"


def codec_name(encoding: str | None) -> str:
    """The one name of a declared encoding."""
    try:
        "".encode(encoding or UTF_8)
    except (LookupError, ValueError):
        raise ConfigError(f'Unknown encoding "{encoding}". Common ones are utf-8, windows-1252 and utf-16.') from None
    return codecs.lookup(encoding or UTF_8).name.removesuffix("-sig")


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[TextIO]:
    """The text after any byte-order mark, with its line ends as they are."""
    try:
        with path.open(encoding=encoding, newline="") as stream:
            if stream.read(1) != _BYTE_ORDER_MARK:
                stream.seek(0)
            yield stream
    except UnicodeError:
        example = ", such as windows-1252" if encoding == UTF_8 else ""
        problem = f"The file is not in the encoding {encoding.upper()}. {_HOW_TO_SAVE}."
        advice = f"Or declare its encoding{example}."
        raise FileRefused("encoding", problem, _undecodable_line(path, encoding), advice=advice) from None


def lines_of(stream: TextIO) -> Iterator[str]:
    """A line past the limit comes cut, but still too long."""
    return iter(partial(stream.readline, limits.LINE_LENGTH + 1), "")


def _undecodable_line(path: Path, encoding: str) -> int | None:
    try:
        with path.open(encoding=encoding, errors="ignore") as a, path.open(encoding=encoding, errors="replace") as b:
            pairs = enumerate(zip_longest(lines_of(a), lines_of(b)), 1)
            return next((line for line, (ignored, replaced) in pairs if ignored != replaced), None)
    except UnicodeError:  # UTF-16 without a byte-order mark has no lines.
        return None


def check_encoding(start: bytes, encoding: str) -> None:
    """Some wrong encodings decode without an error, into nonsense."""
    if start.startswith(codecs.BOM_UTF8) and encoding != UTF_8:
        raise FileRefused("encoding", f"The file is saved as UTF-8; the agreed encoding is {encoding.upper()}.")
    unpadded = re.sub(rb"\0{4,}", b"", start)
    wide = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or unpadded.count(0) > len(unpadded) / 3
    if wide and not encoding.startswith(("utf-16", "utf-32")):
        problem = f"The file is not in the encoding {encoding.upper()}, and may be UTF-16. {_HOW_TO_SAVE}."
        raise FileRefused("encoding", problem, advice="Or declare its encoding.")
