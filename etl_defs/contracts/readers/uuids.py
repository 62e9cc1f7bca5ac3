"""Reads UUIDs, with all of their hyphens or none."""

from etl_defs.contracts.readers.base import Reader
from etl_defs.sql import case, matches

_HYPHENATED = "-".join(f"[0-9a-fA-F]{{{size}}}" for size in (8, 4, 4, 4, 12))
UUID_SHAPE = f"(?:[0-9a-fA-F]{{32}}|{_HYPHENATED})"

READER = Reader("UUID", lambda text: case({matches(text, UUID_SHAPE): f"TRY_CAST({text} AS UUID)"}))
