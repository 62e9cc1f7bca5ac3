"""What a provider hands in."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class DeliveredFile:
    role: str | None
    """Without one, the file's name decides."""
    path: Path
    name: str | None = None
    """What messages call it, if that is not the path's last part."""
