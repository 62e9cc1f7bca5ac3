"""The warnings and waived violations of a delivery, as its package lists them."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from etl_defs.database import Database
from etl_defs.deliveries.package.exports import scan
from etl_defs.deliveries.results.model import LISTED_VIOLATIONS, Violation, Waiver
from etl_defs.spool import Spool
from etl_defs.sql import literal

_SHOWN = {"role", "file", "line", "column", "value", "message", "fingerprint"}
"""Providers get their packages, so `detail` is not among them."""


def warnings_in(db: Database, violations: Path) -> Iterator[dict[str, Any]]:
    warnings = f"{scan(db, violations)} WHERE severity = 'warning'"
    for (rule,) in db.rows(f"SELECT DISTINCT rule {warnings} ORDER BY rule"):
        yield {"rule": rule, **_listed(db, f"{warnings} AND rule = {literal(rule)}")}


def waivers_in(db: Database, violations: Path, waivers: Sequence[Waiver]) -> Iterator[dict[str, Any]]:
    """Those that still hold for a violation."""
    for waiver in waivers:
        spool = Spool(db)
        spool.add(pa.table({"fingerprint": pa.array(waiver.fingerprints, pa.string())}))
        named = f"rule = {literal(waiver.rule)} AND fingerprint IN ({spool.finish()})"
        listed = _listed(db, f"{scan(db, violations)} WHERE {named} ORDER BY file_row_number")
        if listed["count"]:
            yield waiver.model_dump(mode="json", exclude={"fingerprints"}) | listed


def _listed(db: Database, query: str) -> dict[str, Any]:
    rows = [row for batch in db.batches(f"{query} LIMIT {LISTED_VIOLATIONS}") for row in batch.to_pylist()]
    first = [Violation(**row).model_dump(include=_SHOWN, exclude_none=True) for row in rows]
    return {"count": db.count(query), "violations": first}
