"""Most of a short run is imports, and a fifth of their time would go to the garbage collector."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def importing() -> Iterator[None]:
    """Pauses the collector, and then counts all objects as old, since an import's objects never die."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():
            gc.freeze()
            gc.unfreeze()  # Into the oldest generation, without a look at any of them.
        if was_collecting:
            gc.enable()
