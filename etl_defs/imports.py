"""Most of a short run is imports, and a fifth of their time would go to the garbage collector."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def importing() -> Iterator[None]:
    """Pauses the collector, since an import's objects never die.

    `gc.freeze` would save more, but then a file that the user's code has left open is not flushed at exit.
    """
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_collecting:
            gc.enable()
