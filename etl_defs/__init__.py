"""Pipelines and file deliveries on Dagster and DuckDB, with every record accounted for.

The public names are listed in `__init__.pyi`, and each is imported when it is first used.
"""

from functools import cache

import lazy_loader

from etl_defs.imports import importing

_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__getattr__ = cache(importing()(_load))
