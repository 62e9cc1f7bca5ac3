"""Imports the heavy libraries of a command whose start-up counts."""

import gc
from importlib import import_module


def preload(module: str) -> None:
    """An import's objects never die, so the collector is kept from looking through them."""
    gc.disable()
    try:
        import_module(module)
    finally:
        gc.freeze()
        gc.enable()
