"""Tells any exception in a way that helps, and that quotes no record."""

import dis
import os
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb

from etl_defs.connectors.retries import error_chain, http_status
from etl_defs.connectors.secrets import scrub
from etl_defs.database import Database
from etl_defs.engine.handle import Handle
from etl_defs.engine.outcome import Abort
from etl_defs.errors import (
    CancelledError,
    ConfigError,
    EtlError,
    ExtractError,
    LoadError,
    TransformError,
    kind_of,
    nearest,
    redacted,
)
from etl_defs.files import ensure_sound
from etl_defs.plan.model import Node, Plan
from etl_defs.report.model import RunError
from etl_defs.sql.backtracking import timeout_in

SHOW_VALUES = "The full text may quote a record: set ETL_ERROR_DIR to keep it in a file."

_KINDS: dict[str, type[EtlError]] = {"source": ExtractError, "sink": LoadError}
_FREE_OF_RECORDS = (duckdb.IOException, duckdb.BinderException, duckdb.CatalogException, duckdb.PermissionException)


def abort_of(error: BaseException, node: Node | None, plan: Plan | None = None) -> Abort:
    default = _KINDS.get(node.step.kind, TransformError) if node else TransformError
    safe = _without_values(error, default, node, plan)
    details = (f"{link.detail}\n" for link in error_chain(error) if isinstance(link, EtlError) and link.detail)
    return Abort(
        error=RunError(
            type=kind_of(safe, default).__name__,
            message=scrub(safe.message),
            stage=node.name if node else None,
            node_id=node.id if node else None,
        ),
        detail=scrub("".join([*traceback.format_exception(error), *details])),
    )


@contextmanager
def blaming_damaged_files(db: Database, handles: Iterable[Handle | None]) -> Iterator[None]:
    """A file that is read in place is checked for damage only once a step has failed, since that takes a whole scan."""
    try:
        yield
    except Exception as error:
        if not any(map(_is_cancellation, error_chain(error))):
            for path in dict.fromkeys(path for handle in filter(None, handles) for path in handle.fingerprints):
                ensure_sound(db, Path(path))
        raise


def frames_of(error: BaseException) -> str:
    """The class, code and stack of each foreign exception behind an error, without its text or source lines."""
    lines = []
    for link in error_chain(error):
        if link is not error or not isinstance(link, EtlError):
            lines.append(redacted(link, EtlError, "Caused by").message)
            frames = traceback.extract_tb(link.__traceback__)
            lines += (f'  File "{frame.filename}", line {frame.lineno}, in {frame.name}' for frame in frames)
    return "\n".join(lines)


def _without_values(error: BaseException, default: type[EtlError], node: Node | None, plan: Plan | None) -> EtlError:
    if any(map(_is_cancellation, error_chain(error))):
        return CancelledError("The run was cancelled.")
    if isinstance(error, EtlError):
        safe = f"{error.message.rstrip('.')}{_status_of(error)}. {SHOW_VALUES}"
        return kind_of(error, default)(safe) if error.detail else error
    if isinstance(error, duckdb.OutOfMemoryException | MemoryError):
        return default("The run is out of memory, or of disk to spill to. See ETL_MEMORY_LIMIT and ETL_STAGING.")
    if too_slow := timeout_in(error):
        return ConfigError(too_slow)
    # A pipeline's own code could have made a query or a path of a value.
    own_code = node is not None and _passed_through_own_code(error)
    if isinstance(error, _FREE_OF_RECORDS) and not own_code:
        return default(str(error).partition("\n\nLINE")[0])
    safe = redacted(error, default, "The node failed" if node else "The run failed").message
    if missing := _missing_key(error, node, plan):
        return default(f"{safe}. {missing}")
    for link in error_chain(error):
        if isinstance(link, OSError) and isinstance(link.errno, int) and link.errno > 0:
            named = link.filename and (default is ExtractError or not own_code)
            return default(f"{safe}, {os.strerror(link.errno)}" + (f": {link.filename}" if named else ""))
    return default(f"{safe}{_status_of(error)}. {SHOW_VALUES}")


def _status_of(error: BaseException) -> str:
    status = next(filter(None, map(http_status, error_chain(error))), None)
    return f", with HTTP status {status}" if status else ""


def _missing_key(error: BaseException, node: Node | None, plan: Plan | None) -> str | None:
    """A key may be a record's value. It is named only if the plan has such a column, or the code spells it out."""
    key = error.args[0] if isinstance(error, KeyError) and error.args else None
    if not isinstance(key, str):
        return None
    nodes = plan.nodes if plan else {}
    if not any(key in (each.columns or ()) for each in nodes.values()) and key != _constant_subscript(error):
        return None
    given = [name for each in node.inputs for name in nodes[each.node].columns or ()] if node and plan else []
    if key in given:
        return f'There is no key "{key}", although the records have such a column.'
    return f'There is no {"column" if given else "key"} "{key}". {nearest(key, given, listing=False)}'.strip()


def _constant_subscript(error: BaseException) -> object:
    """The constant in `record["name"]`, if that is what raised the error."""
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    earlier = (
        [each for each in dis.get_instructions(last.tb_frame.f_code) if each.offset < last.tb_lasti] if last else []
    )
    return earlier[-1].argval if earlier and earlier[-1].opname == "LOAD_CONST" else None


def _passed_through_own_code(error: BaseException) -> bool:
    modules = (str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_tb(error.__traceback__))
    return not {module.partition(".")[0] for module in modules} <= {"etl_defs", *sys.stdlib_module_names}


def _is_cancellation(error: BaseException) -> bool:
    if isinstance(error, Exception):
        interrupted = isinstance(error, RuntimeError) and str(error) == "Query interrupted"
        return interrupted or isinstance(error, duckdb.InterruptException | CancelledError)
    return not isinstance(error, SystemExit | GeneratorExit)
