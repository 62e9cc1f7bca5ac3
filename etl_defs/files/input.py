"""A file that is to be read. It may be compressed, or a member of a zip archive."""

import shutil
import tempfile
import weakref
from contextlib import ExitStack
from dataclasses import dataclass
from io import BufferedReader
from pathlib import Path, PurePath

from etl_defs.files import limits
from etl_defs.files.archives import Member
from etl_defs.files.compression import ChunkStream, check_unpacked_size, codec_of, decompressed, split_compression
from etl_defs.scratch import scratch_folder

_SIGNATURE_BYTES = 10


@dataclass(frozen=True)
class InputFile:
    path: Path
    name: str
    """What people call it. An upload or a download has another name on the disk."""
    encoding: str
    member: Member | None = None
    """Set where `path` is that of an archive."""

    @property
    def suffix(self) -> str:
        """That of its format, before any of a compression."""
        return PurePath(split_compression(self.name)[0]).suffix.lower()

    @property
    def size(self) -> int:
        """In bytes, before any compression of its own is undone."""
        return self.member.info.file_size if self.member else self.path.stat().st_size

    @property
    def is_packed(self) -> bool:
        with self.open() as stream:
            return isinstance(stream.raw, ChunkStream)

    def open(self) -> BufferedReader:
        """Its unpacked bytes from the start. Formats of text read only through this, and never seek."""
        stream = self.member.open() if self.member else self.path.open("rb")
        codec = codec_of(stream.peek(_SIGNATURE_BYTES))
        if not codec:
            return stream

        def check_size(unpacked: int) -> None:
            if self.member:  # Its archive's members share the allowance.
                share = limits.UNPACKED_ALLOWANCE // len(self.member.archive.filelist)
                check_unpacked_size(unpacked, self.member.info.compress_size, share)
            else:  # Comparing with what has been read so far refuses a file at its start.
                check_unpacked_size(unpacked, stream.tell(), limits.UNPACKED_ALLOWANCE)

        return BufferedReader(ChunkStream(decompressed(stream, codec, check_size), stream))

    def unpacked(self) -> "InputFile":
        """A plain copy, for a format that seeks. It is removed when nothing refers to it any more."""
        with ExitStack() as stack:
            folder = stack.enter_context(scratch_folder(Path(tempfile.gettempdir())))
            copy = InputFile(folder / "unpacked", self.name, self.encoding)
            with self.open() as source, copy.path.open("wb") as target:
                shutil.copyfileobj(source, target)
            weakref.finalize(copy, stack.pop_all().close)
        return copy
