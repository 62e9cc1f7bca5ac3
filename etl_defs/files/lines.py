"""A text file as blocks of whole lines in UTF-8, which know their line numbers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from etl_defs.arrays import Bytes, Positions, is_utf8, texts_at
from etl_defs.files import limits
from etl_defs.files.blocks import block_bytes, block_rows
from etl_defs.files.encoding import decoding, utf8_chunks
from etl_defs.files.errors import too_long
from etl_defs.files.input import InputFile

CR, LF = b"\r\n"
_BYTES_PER_CHARACTER = 4


@dataclass(frozen=True)
class Lines:
    """Consecutive lines, each with its line end."""

    first: int
    """The number of the first in its file, from 1."""
    data: bytes
    offsets: Positions
    """Where each line starts in `data`, and where the last one ends."""

    @classmethod
    def of(cls, first: int, data: bytes) -> Self:
        codes = np.frombuffer(data, np.uint8)
        is_end = codes == LF
        if b"\r" in data:
            is_end[:-1] |= (codes[:-1] == CR) & ~is_end[1:]
        is_end[-1:] = True
        return cls(first, data, np.concatenate([[0], np.flatnonzero(is_end) + 1]))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, part: slice) -> Self:
        start, stop, _ = part.indices(len(self))
        offsets = self.offsets[start : stop + 1]
        return type(self)(self.first + start, self.data[offsets[0] : offsets[-1]], offsets - offsets[0])

    def __add__(self, following: Self) -> Self:
        offsets = np.concatenate([self.offsets[:-1], following.offsets + len(self.data)])
        return type(self)(self.first, self.data + following.data, offsets)

    @property
    def codes(self) -> Bytes:
        return np.frombuffer(self.data, np.uint8)

    @property
    def array(self) -> pa.Array:
        return texts_at(self.data, self.offsets)

    def text(self, index: int) -> str:
        return self.data[self.offsets[index] : self.offsets[index + 1]].decode()


def line_blocks(file: InputFile, width: Callable[[], int], start: int = 1) -> Iterator[Lines]:
    """The lines from number `start` on. `width` tells how many columns they make, which sets the size of a block."""
    return blocks_of_lines(file, utf8_chunks(file, lambda: block_bytes(width())), width, start)


def blocks_of_lines(
    file: InputFile, chunks: Iterator[bytes], width: Callable[[], int], start: int = 1
) -> Iterator[Lines]:
    """As `line_blocks`, for text that has been made from the file."""
    with decoding(file):
        for lines in _whole_lines(chunks):
            index = max(0, start - lines.first)
            while index < len(lines):
                block = lines[index : index + block_rows(width())]
                index += len(block)
                yield block


def _whole_lines(chunks: Iterator[bytes]) -> Iterator[Lines]:
    first, rest = 1, b""
    for chunk in chunks:
        # A carriage return at the very end may be half of a line end.
        end = 1 + max(chunk.rfind(b"\n"), chunk.rfind(b"\r", 0, -1))
        if end:
            lines = _checked(Lines.of(first, b"".join([rest, memoryview(chunk)[:end]])))
            first, rest = first + len(lines), b""
            yield lines
        rest += chunk[end:]
        if len(rest) > _BYTES_PER_CHARACTER * limits.LINE_LENGTH:
            raise too_long(first)
    if rest:
        yield _checked(Lines.of(first, rest))


def _checked(lines: Lines) -> Lines:
    if not is_utf8(lines.data):
        raise UnicodeError
    for index in np.flatnonzero(np.diff(lines.offsets) > limits.LINE_LENGTH).tolist():
        if len(lines.text(index)) > limits.LINE_LENGTH:
            raise too_long(lines.first + index)
    return lines
