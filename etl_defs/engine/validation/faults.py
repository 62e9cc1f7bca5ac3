"""Fails the rows in which a file's reader has found a fault."""

from collections.abc import Collection

from etl_defs.database import Database
from etl_defs.engine.failures.queries import error_sql, failures_of
from etl_defs.engine.failures.raw import UNPARSED, as_json, raw_of
from etl_defs.engine.handle import Handle
from etl_defs.engine.passes.stage import Stage
from etl_defs.errors import ExtractError, ValidationError
from etl_defs.sql import FAULTS, case, literal
from etl_defs.sql.types import TEXT


def fault_stages(db: Database, records: Handle, columns: Collection[str] | None = None) -> list[Stage]:
    """For a fault of the whole row, or in one of `columns`, or without those in any. Empty if no row can have one."""
    if FAULTS not in records.hidden:
        return []
    named = ", ".join(map(literal, columns or ()))
    concerns = "true" if columns is None else f'__fault."column" IS NULL OR __fault."column" IN [{named}]'
    fault = f"list_filter({FAULTS}, lambda __fault: {concerns})[1]"

    def explain(failing: str) -> list[str]:
        place = f"""coalesce('Column "' || {fault}."column" || '"', 'The row')"""
        reason = f"""coalesce({fault}."column", 'row') || ':' || {fault}.rule"""
        wording = (reason, f"{fault}.message", f"{place} || ' cannot be read (' || {fault}.rule || ')'")
        error = error_sql(ValidationError, *wording)
        if columns is None:
            # A replay must tell a cell of the wrong kind, which SQL has skipped, from text that a contract refuses.
            error = f"if({fault}.rule = 'type', {error_sql(ExtractError, *wording)}, {error})"
        raw = (
            f'CASE WHEN {fault}."column" IS NOT NULL THEN {raw_of(records)} '
            f"ELSE {as_json(records.columns | {UNPARSED: TEXT})} END"
        )
        faulty = f'(SELECT *, {fault}."value" AS {UNPARSED} FROM ({failing}))'
        return [db.stage(failures_of(records, error, faulty, raw)).query]

    sound = records.without(FAULTS).in_flight(as_read=records.as_read)
    return [Stage(records, sound, fails=case({f"{FAULTS} IS NOT NULL": f"{fault} IS NOT NULL"}), explain=explain)]
