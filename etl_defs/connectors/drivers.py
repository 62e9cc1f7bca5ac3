"""Packages that only some users need."""

import importlib
from typing import Any

from etl_defs.errors import ConfigError


def driver(module: str, purpose: str, *packages: str) -> Any:
    """Imports a module, or says how to install it: by its `packages`, which works however etl-defs was installed."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        command = "pip install " + " ".join(f'"{package}"' for package in packages or [module])
        raise ConfigError(f"{purpose} needs a package that cannot be imported ({error}). Run: {command}") from None
