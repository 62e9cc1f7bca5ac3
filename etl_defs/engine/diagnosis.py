"""Tells any exception in a way that helps, and that quotes no record."""

import os
import traceback
from collections.abc import Iterator

import duckdb

from etl_defs.connectors.secrets import scrub
from etl_defs.engine.outcome import Abort
from etl_defs.errors import CancelledError, EtlError, ExtractError, LoadError, TransformError, kind_of, withheld
from etl_defs.graph.plan import Node
from etl_defs.report.model import RunError

SHOW_VALUES = "Its text may quote a record: run with --show-values, or set ETL_ERROR_DIR, to see it."

_KINDS: dict[str, type[EtlError]] = {"source": ExtractError, "sink": LoadError}
_FREE_OF_RECORDS = (duckdb.IOException, duckdb.BinderException, duckdb.CatalogException, duckdb.PermissionException)


def abort_of(error: BaseException, node: Node | None) -> Abort:
    default = _KINDS.get(node.step.kind, TransformError) if node else TransformError
    told = _retold(error, default, node)
    details = (f"{link.detail}\n" for link in _chain(error) if isinstance(link, EtlError) and link.detail)
    return Abort(
        error=RunError(
            type=kind_of(told, default).__name__,
            message=scrub(told.message),
            stage=node.name if node else None,
            node_id=node.id if node else None,
        ),
        detail=scrub("".join([*traceback.format_exception(error), *details])),
    )


def frames_of(error: BaseException) -> str:
    """The class, code and stack of each foreign exception behind an error, without its text or source lines."""
    lines = []
    for link in _chain(error):
        if link is not error or not isinstance(link, EtlError):
            lines.append(withheld(link, EtlError, "Caused by").message)
            frames = traceback.extract_tb(link.__traceback__)
            lines += (f'  File "{frame.filename}", line {frame.lineno}, in {frame.name}' for frame in frames)
    return "\n".join(lines)


def _retold(error: BaseException, default: type[EtlError], node: Node | None) -> EtlError:
    if any(map(_is_interrupt, _chain(error))):
        return CancelledError("The run was cancelled.")
    if isinstance(error, EtlError):
        return error
    if isinstance(error, duckdb.OutOfMemoryException | MemoryError):
        return default("The run is out of memory, or of disk to spill to. See ETL_MEMORY_LIMIT and ETL_STAGING.")
    if isinstance(error, _FREE_OF_RECORDS):
        return default(str(error).partition("\n\nLINE")[0])
    told = withheld(error, default, "The node failed" if node else "The run failed")
    if isinstance(error, OSError) and error.errno:
        file = f": {error.filename}" if error.filename and not _sees_records(node) else ""
        return default(f"{told.message} {os.strerror(error.errno)}{file}")
    return default(f"{told.message}. {SHOW_VALUES}")


def _sees_records(node: Node | None) -> bool:
    """Whether the node may run a pipeline's own code on records, which could make a path of a value."""
    if node is None or node.step.kind == "source":
        return False
    return node.step.connector is None or node.step.connector.settings()["system"] in ("python", "memory")


def _is_interrupt(error: BaseException) -> bool:
    if isinstance(error, Exception):
        return isinstance(error, duckdb.InterruptException) or error.args[:1] == ("Query interrupted",)
    return not isinstance(error, SystemExit | GeneratorExit)


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
