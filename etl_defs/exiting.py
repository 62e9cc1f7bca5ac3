"""A quick end for the process. Python's last garbage collections, of Dagster's objects, take a fifth of a short run.

They serve only objects that have work left, such as a file that the user's code has not closed. So they are left out
where there is no such object.
"""

import atexit
import gc
import os
import stat
import sys
from asyncio import AbstractEventLoop
from contextlib import suppress
from functools import cache
from io import BytesIO, IOBase, StringIO
from itertools import compress
from types import GeneratorType
from zipfile import ZipFile

_STANDARD_STREAMS = (0, 1, 2)


@cache
def exit_quickly_if_safe() -> None:
    atexit.register(_spare_the_collections)


def _spare_the_collections() -> None:
    with suppress(Exception):  # What cannot be looked at may have work left.
        if not _has_open_files() and not _has_finalizers_to_run():
            gc.freeze()


def _has_open_files() -> bool:
    """Also those of a library in C, which closes them without a `__del__`."""
    for descriptor in map(int, os.listdir("/dev/fd")):  # noqa: PTH208
        with suppress(OSError):  # The listing's own has gone.
            if descriptor not in _STANDARD_STREAMS and stat.S_ISREG(os.fstat(descriptor).st_mode):
                return True
    return False


def _has_finalizers_to_run() -> bool:
    objects = gc.get_objects()
    types = list(map(type, objects))
    finalized = {type_ for type_ in set(types) if hasattr(type_, "__del__")}
    return not all(map(_is_done, compress(objects, map(finalized.__contains__, types))))


def _is_done(finalized: object) -> bool:
    if type(finalized) in (BytesIO, StringIO):
        return True
    if isinstance(finalized, ZipFile):
        return not finalized.fp
    if isinstance(finalized, IOBase):
        standard = (sys.__stdin__, sys.__stdout__, sys.__stderr__)  # Python flushes these itself.
        layers = (layer for stream in standard if stream for layer in (stream, stream.buffer, _raw(stream.buffer)))
        return finalized.closed or any(finalized is layer for layer in layers)
    if isinstance(finalized, GeneratorType):
        return not finalized.gi_suspended
    return isinstance(finalized, AbstractEventLoop)  # It would only warn that it was not closed.


def _raw(buffer: object) -> object:
    return getattr(buffer, "raw", buffer)
