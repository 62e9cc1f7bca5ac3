"""Gives the violations of a waivable rule their fingerprints, and marks those that a waiver names.

A fingerprint is a hash of a violation's values and a number that tells equal violations apart. Lines and file names
play no part, and neither does the message's wording.
"""

from collections.abc import Collection

import pyarrow as pa

from etl_defs.database import Database, Staged
from etl_defs.deliveries.contract.model import Source
from etl_defs.engine.handle import Handle
from etl_defs.spool import spooled
from etl_defs.sql import Columns, literal, nothing, quote, rewrite
from etl_defs.sql.types import SqlType


def digest(columns: Columns) -> str:
    """A hash of a row's values. A column that is empty in the row does not count, so a contract can add one."""
    names = sorted(name for name in columns if name.lower() not in ("_file", "_line"))
    pairs = [f"{literal(name.lower() + '=')} || {_text(quote(name), columns[name])}" for name in names]
    return f"sha256(to_json(list_filter([{', '.join(pairs)}]::VARCHAR[], lambda __pair: __pair IS NOT NULL)))"


def row_digests(source: Source, rows: Handle) -> str:
    """A hash of each delivered row. The preamble is left out, since it may say when the file was made."""
    values = digest({field.name: rows.columns[field.name] for field in source.table_schema.fields})
    return f"SELECT _source AS role, _file AS file, _line AS line, {values} AS row_digest FROM ({rows.query})"


def with_waivers(db: Database, violations: Staged, rows: Collection[str], waived: Collection[str]) -> Staged:
    """Completes the fingerprints, which so far are a `digest`, and moves the waived violations to the end.

    `rows` are `row_digests`. A query may select no more than a line, so the values on that line count too.
    """
    no_rows = nothing({"role": "VARCHAR", "file": "VARCHAR", "line": "BIGINT", "row_digest": "VARCHAR"})
    hashed = f"""
        SELECT * EXCLUDE (row_digest) REPLACE (left(sha256(concat(rule, fingerprint, row_digest)), 32) AS fingerprint)
        FROM (SELECT *, file_row_number AS position FROM {violations.scan})
        LEFT JOIN ({" UNION ALL ".join([no_rows, *rows])}) USING (role, file, line)"""
    twin = "row_number() OVER (PARTITION BY fingerprint ORDER BY position)"
    numbered = f"SELECT * REPLACE (fingerprint || '-' || {twin} AS fingerprint) FROM ({hashed})"
    severity = f"if({is_among(db, waived)}, 'waived', severity)"
    marked = f"SELECT * REPLACE ({severity} AS severity) FROM ({numbered})"
    return db.stage(f"SELECT * EXCLUDE (position) FROM ({marked}) ORDER BY severity = 'waived', position")


def is_among(db: Database, fingerprints: Collection[str]) -> str:
    """A test of a violation's fingerprint. There can be too many to spell out."""
    table = pa.table({"fingerprint": pa.array(fingerprints, pa.string())})
    return f"fingerprint IN ({spooled(db, table)})"


def _text(column: str, type_: SqlType) -> str:
    """Other rows may decide how many decimal places a number has."""
    text = f"{column}::VARCHAR"
    return rewrite(text, r"\.?0*$", "") if type_.is_decimal and type_.scale else text
