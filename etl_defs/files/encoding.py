"""Decoding a text file."""

import codecs
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from io import TextIOWrapper
from itertools import zip_longest
from typing import TextIO

from etl_defs.errors import ConfigError
from etl_defs.files import limits
from etl_defs.files.errors import FileRefused
from etl_defs.files.input import InputFile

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
def decoding(file: InputFile) -> Iterator[None]:
    """Refuses the file if it turns out not to be in its encoding."""
    try:
        yield
    except UnicodeError:
        example = ", such as windows-1252" if file.encoding == UTF_8 else ""
        problem = f"The file is not in the encoding {file.encoding.upper()}. {_HOW_TO_SAVE}."
        advice = f"Or declare its encoding{example}."
        raise FileRefused("encoding", problem, _undecodable_line(file), advice=advice) from None


@contextmanager
def open_text(file: InputFile) -> Iterator[TextIO]:
    """The text after any byte-order mark, with its line ends as they are."""
    with decoding(file), TextIOWrapper(file.open(), file.encoding, newline="") as probe:
        has_mark = probe.read(1) == _BYTE_ORDER_MARK
    with decoding(file), TextIOWrapper(file.open(), file.encoding, newline="") as stream:
        stream.read(int(has_mark))
        yield stream


def utf8_chunks(file: InputFile, size: Callable[[], int]) -> Iterator[bytes]:
    """The text after any byte-order mark. A file that is declared to be UTF-8 passes through unchecked."""
    with file.open() as stream:
        chunks: Iterator[bytes] = iter(lambda: stream.read(size()), b"")
        if file.encoding != UTF_8:
            chunks = map(str.encode, codecs.iterdecode(_other_than_utf8(chunks, file.encoding), file.encoding))
        yield next(chunks, b"").removeprefix(codecs.BOM_UTF8)
        yield from chunks


def _other_than_utf8(chunks: Iterator[bytes], encoding: str) -> Iterator[bytes]:
    """A code page decodes any bytes, and garbles those of UTF-8. Its own accents are hardly ever valid in that."""
    for chunk in chunks:
        if not chunk.isascii() and not encoding.startswith(("utf-16", "utf-32")):
            with suppress(UnicodeError):
                if not codecs.utf_8_decode(chunk)[0].isascii():
                    raise _saved_as_utf8(encoding)
            yield chunk
            break
        yield chunk
    yield from chunks


def _saved_as_utf8(encoding: str) -> FileRefused:
    return FileRefused("encoding", f"The file is saved as UTF-8; the agreed encoding is {encoding.upper()}.")


def lines_of(stream: TextIO) -> Iterator[str]:
    """A line past the limit comes cut, but still too long."""
    return iter(partial(stream.readline, limits.LINE_LENGTH + 1), "")


def _undecodable_line(file: InputFile) -> int | None:
    try:
        with (
            TextIOWrapper(file.open(), file.encoding, errors="ignore") as ignoring,
            TextIOWrapper(file.open(), file.encoding, errors="replace") as replacing,
        ):
            pairs = enumerate(zip_longest(lines_of(ignoring), lines_of(replacing)), 1)
            return next((line for line, (ignored, replaced) in pairs if ignored != replaced), None)
    except UnicodeError:  # UTF-16 without a byte-order mark has no lines.
        return None


def check_encoding(start: bytes, encoding: str) -> None:
    """Some wrong encodings decode without an error, into nonsense."""
    if start.startswith(codecs.BOM_UTF8) and encoding != UTF_8:
        raise _saved_as_utf8(encoding)
    unpadded = re.sub(rb"\0{4,}", b"", start)
    wide = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or unpadded.count(0) > len(unpadded) / 3
    if wide and not encoding.startswith(("utf-16", "utf-32")):
        problem = f"The file is not in the encoding {encoding.upper()}, and may be UTF-16. {_HOW_TO_SAVE}."
        raise FileRefused("encoding", problem, advice="Or declare its encoding.")
