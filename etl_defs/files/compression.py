"""Compressed files: gzip, bz2, xz and zstd. Their first bytes tell them, whatever they are called."""

import gzip
import io
import lzma
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import PurePath
from typing import BinaryIO, cast

import pyarrow as pa

from etl_defs.files import limits
from etl_defs.files.errors import FileRefused

SUFFIXES = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz", ".zst": "zstd"}
_SIGNATURES = {
    "gzip": rb"\x1f\x8b",
    "bz2": rb"BZh[1-9](?:1AY&SY|\x17rE8P)",
    "xz": rb"\xfd7zXZ",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
}
_CHUNK = 1 << 18


def codec_of(start: bytes) -> str | None:
    return next((codec for codec, signature in _SIGNATURES.items() if re.match(signature, start)), None)


def split_compression(name: str) -> tuple[str, str]:
    """A name such as a.csv.gz as "a.csv" and ".gz". The second is empty for any other."""
    suffix = PurePath(name).suffix
    return (name.removesuffix(suffix), suffix) if suffix.lower() in SUFFIXES else (name, "")


def check_unpacked_size(unpacked: int, packed: int, allowance: int) -> None:
    """`allowance` is what may be unpacked at any ratio."""
    if unpacked > limits.UNPACKED_BYTES:
        problem = f"The file unpacks to more than the limit of {limits.UNPACKED_BYTES // 1024**3} GB."
        raise FileRefused("limit", f"{problem} Split it.")
    if unpacked > max(allowance, limits.UNPACKED_RATIO * packed):
        problem = f"The file unpacks to more than the limit of {limits.UNPACKED_RATIO} times its size."
        raise FileRefused("limit", f"{problem} Use it without compression.")


def damaged(error: Exception) -> FileRefused:
    return FileRefused("damaged", "The compressed file is damaged or incomplete. Pack it again.", detail=repr(error))


def decompressed(packed: BinaryIO, codec: str, check_size: Callable[[int], None]) -> Iterator[bytes]:
    """The chunks of all its streams. `check_size` is told how much has been unpacked."""
    size = 0
    try:
        # The standard library's file objects stop without a word at a further stream that is damaged.
        if codec == "xz":
            chunks = _xz_chunks(packed)
        else:
            chunks = iter(partial(pa.CompressedInputStream(packed, codec).read, _CHUNK), b"")
        for chunk in chunks:
            size += len(chunk)
            check_size(size)
            yield chunk
    except (OSError, EOFError, lzma.LZMAError, pa.ArrowException) as error:
        raise damaged(error) from None


def _xz_chunks(packed: BinaryIO) -> Iterator[bytes]:
    data = packed.read(_CHUNK)
    while data:
        stream = lzma.LZMADecompressor()
        while not stream.eof:
            if stream.needs_input and not data:
                data = packed.read(_CHUNK)
                if not data:
                    raise EOFError
            yield stream.decompress(data, _CHUNK)
            data = b""
        data = (stream.unused_data + packed.read(_CHUNK)).lstrip(b"\0")


class ChunkStream(io.RawIOBase):
    """Chunks as a file that is read once."""

    def __init__(self, chunks: Iterator[bytes], source: BinaryIO) -> None:
        self._chunks, self._source = filter(None, chunks), source
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        self._rest = self._rest or memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        return size

    def close(self) -> None:
        self._source.close()
        super().close()


def compressing(file: BinaryIO, suffix: str) -> io.IOBase:
    """Writes to a file in the compression of this extension. The same bytes always give the same file."""
    codec = SUFFIXES[suffix.lower()]
    if codec == "gzip":  # Arrow's level is the slowest.
        return gzip.GzipFile("", "wb", compresslevel=4, fileobj=file, mtime=0)
    if codec == "xz":
        return lzma.LZMAFile(file, "wb", preset=3)
    return cast("io.IOBase", pa.CompressedOutputStream(file, codec))
