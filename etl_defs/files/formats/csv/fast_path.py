"""Proving that delimited text is regular, so that a fast parser may read it.

A regular row is one line with the header's number of fields, neither blank nor the header again. Each field either
has no quote or is quoted from end to end. Every parser agrees on such text, so no parser's leniencies matter.
"""

import os
import struct
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import takewhile
from pathlib import Path
from typing import BinaryIO, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from etl_defs import sql
from etl_defs.files.base import position_name
from etl_defs.files.dialect import Dialect
from etl_defs.files.header import Header
from etl_defs.files.totals import LABEL_HINT, ending_hint

BLOCK = 1 << 19
"""Text is proven a block at a time. A block ends with a line, and is at most twice this size."""
_BYTES = pa.binary()
_TAIL_BYTES = 1 << 16
_DIGITS = b"0123456789"
"""Words are found sooner without them."""


class Proof(NamedTuple):
    rows: int
    may_have_totals: bool


class Grammar:
    """The regular rows of one file. `width` counts the empty fields that some programs write after the last column."""

    def __init__(self, delimiter: str, quote: str, columns: int, width: int, newline: str, header: Header) -> None:
        self._delimiter, self._quote, self._columns, self._width = delimiter, quote, columns, width
        self._newline = newline.encode()
        mark, q = (rf"\x{ord(character):02x}" for character in (delimiter, quote))
        end = newline.replace("\r", r"\r").replace("\n", r"\n")
        field = rf"(?:{q}(?:[^{q}\r\n\x00]|{q}{q})*{q}|[^{q}{mark}\r\n\x00]*)"
        self._row = mark.join([field] * columns) + mark * (width - columns)
        self._rows = rf"\A(?:{self._row}{end})*\z"
        self._head = rf"\A(?:\xef\xbb\xbf)?(?:{field}(?:{mark}{field})*{end})*\z"
        self._no_record = rf"[ \t{mark}{q}]*\r?\n"
        if (
            header.line and sum(map(bool, header.keys)) > 1
        ):  # A row that starts with two labels may be the header again.
            labels = "|".join(_loose_pattern(label) for label in header.labels if label.strip())
            gap = f"[ {q}{mark}]*"
            self._no_record = rf"(?:{self._no_record}|(?:\xef\xbb\xbf)?(?:{gap}(?i:{labels})){{2}}[ {q}]*[{mark}\r\n])"
        self._separators = (delimiter * (width - 1) + newline).encode()
        self._content = bytes(set(range(256)) - set(f"{delimiter}{quote}\r\n\0".encode()))

    @staticmethod
    def suits(dialect: Dialect, delimiter: str) -> bool:
        marks = delimiter + dialect.quote_char
        special = dialect.escape or dialect.comment_char or dialect.comment_rows or dialect.skip_initial_space
        plain = len(delimiter) == 1 and len(marks) == 2 and marks.isascii() and not set(marks) & set(" \0")
        return plain and dialect.double_quote and not special

    def _count(self, block: bytes) -> int | None:
        """The number of rows in whole lines, if all are regular."""
        if not block.endswith(self._newline) or not _is_utf8(block):
            return None
        if _matches(block, rf"\A{self._no_record}") or _matches(block, rf"\n{self._no_record}"):
            return None
        separators = block.translate(None, self._content)
        rows = len(separators) // len(self._separators)
        if self._columns == self._width and separators == self._separators * rows:  # Quicker than the full grammar.
            return None if b"\r" in self._newline and _matches(block, r"\r[^\n]") else rows
        return separators.count(b"\n") if _matches(block, self._rows) else None

    def regular(self, lines: pa.Array) -> pa.Array:
        """Which lines are regular rows, provided that a record begins there."""
        data = lines.view(pa.binary())
        rows = pc.match_substring_regex(data, rf"\A{self._row}\r?\n\z")
        return pc.and_not(rows, pc.match_substring_regex(data, rf"\A{self._no_record}"))

    def parse(self, lines: Iterable[str]) -> list[pa.Array]:
        """The columns of regular lines."""
        block = ("\n" + "".join(lines)).encode()  # At the very start, Arrow would drop a byte-order mark.
        names = list(map(position_name, range(self._width)))
        table = pyarrow.csv.read_csv(
            pa.BufferReader(block),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(block) + 1),
            pyarrow.csv.ParseOptions(delimiter=self._delimiter, quote_char=self._quote),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
        return list(table.columns[: self._columns])

    def prove_file(self, path: Path, start: int) -> Proof | None:
        """Proves the rows from the byte `start` on, if DuckDB can skip what is before and all are regular."""
        with path.open("rb") as file, ThreadPoolExecutor(min(4, os.cpu_count() or 1)) as pool:
            if start > BLOCK or not _matches(file.read(start), self._head):
                return None
            end = self._end_of_rows(file, start)

            def prove_block(first: int, last: int) -> Proof | None:
                block = os.pread(file.fileno(), last - first, first)
                return self._prove(block + self._newline if last == end and not block.endswith(b"\n") else block)

            cuts = list(_cuts(file, start, end))
            proofs = list(takewhile(bool, pool.map(prove_block, [start, *cuts], cuts)))
            pool.shutdown(cancel_futures=True)
            file.seek(max(start, end - _TAIL_BYTES))
            ending = file.read(end - file.tell()).decode(errors="ignore").encode()
        if not cuts or len(proofs) < len(cuts):
            return None
        rows, hints = zip(*filter(None, proofs), strict=True)
        return Proof(sum(rows), any(hints) or _matches(ending, ending_hint(self._delimiter), pa.string()))

    def _prove(self, block: bytes) -> Proof | None:
        rows = self._count(block)
        return Proof(rows, _matches(block.translate(None, _DIGITS), LABEL_HINT, pa.string())) if rows else None

    def scan(self, path: str, skip: int) -> str:
        """For a `FROM` clause, over a file that `prove_file` accepts.

        DuckDB finds the line end itself: told that it is CRLF, a strict scan silently returns no rows.
        """
        columns = ", ".join(f"'{position_name(position)}': 'VARCHAR'" for position in range(self._width))
        quote = sql.literal(self._quote)
        return (
            f"read_csv({path}, columns = {{{columns}}}, delim = {sql.literal(self._delimiter)}, quote = {quote}, "
            f"escape = {quote}, skip = {skip}, header = false, auto_detect = false, "
            f"buffer_size = {8 * BLOCK}, strict_mode = true, compression = 'none', hive_partitioning = false)"
        )

    def _end_of_rows(self, file: BinaryIO, start: int) -> int:
        """Leaves out empty lines at the end. DuckDB skips them too, unless there is only one column."""
        size = file.seek(0, os.SEEK_END)
        offset = file.seek(max(start, size - 1024))
        tail = file.read()
        while self._width > 1 and tail.endswith(self._newline * 2):
            tail = tail.removesuffix(self._newline)
        return offset + len(tail)


def _loose_pattern(label: str) -> str:
    return "".join("[ _]" if byte in b" _" else rf"\x{byte:02x}" for byte in label.strip().encode())


def _cuts(file: BinaryIO, start: int, end: int) -> Iterator[int]:
    """Where each block ends: with a line, unless that is too long."""
    while start < end:
        start = file.seek(min(start + BLOCK - 1, end))
        start += len(file.readline(min(BLOCK, end - start)))
        yield start


def _matches(data: bytes, pattern: str, type_: pa.DataType = _BYTES) -> bool:
    """With RE2, which takes linear time and lets other threads run."""
    offsets = pa.py_buffer(struct.pack("ii", 0, len(data)))
    array = pa.Array.from_buffers(type_, 1, [None, offsets, pa.py_buffer(data)])
    return bool(pc.match_substring_regex(array, pattern)[0].as_py())


def _is_utf8(data: bytes) -> bool:
    try:
        return data.isascii() or bool(data.decode())
    except UnicodeDecodeError:
        return False
