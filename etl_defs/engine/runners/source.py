"""Sources."""

from dataclasses import replace
from pathlib import Path

from etl_defs.connectors.base import Sink
from etl_defs.connectors.custom import FunctionSource
from etl_defs.engine.accounting import check_files
from etl_defs.engine.failures import split_faults
from etl_defs.engine.handle import Handle
from etl_defs.engine.lineage import RECORD_ID
from etl_defs.engine.work import Work
from etl_defs.graph.steps import Read
from etl_defs.sql import ROW, literal


def read(work: Work, step: Read) -> Handle:
    # A function's records are shaped for the columns that it is given, so nothing else may read them.
    wanted = work.run.plan.next_columns(work.node) if isinstance(step.source, FunctionSource) else step.wanted
    records = Handle.extracted(work.db, step.source.read(work.ctx, wanted))
    work.outcome.extracted = records.count
    kept = records.without(ROW)
    if work.run.plan.record_ids:
        id = f"{literal(work.node.id + ':')} || row_number() OVER ()"
        kept = Handle.staged(work.db, f"SELECT *, {id} AS {RECORD_ID} FROM ({kept.query})", loose=records.loose)
    elif _will_be_replaced(work, records):
        kept = Handle.staged(work.db, kept.query)
    if not step.defers_faults:
        kept = work.keep(split_faults(work.db, kept))
    check_files([records])
    return replace(kept, as_read=True)


def _will_be_replaced(work: Work, records: Handle) -> bool:
    """Whether a sink of this run writes over a file that would be read in place."""
    read = {str(Path(path).resolve()) for path in records.fingerprints}
    sinks = (connector for _, connector in work.run.plan.connectors() if isinstance(connector, Sink))
    return bool(read) and any(sink.target(work.run.params) in read for sink in sinks)
