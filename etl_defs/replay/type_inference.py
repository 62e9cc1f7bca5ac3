"""What the JSON of failed records shows of their types."""

from collections.abc import Sequence

from etl_defs.contracts.readers.uuids import UUID_SHAPE
from etl_defs.database import Database
from etl_defs.sql import json_pointer, literal
from etl_defs.sql.types import BIGINT, TEXT, SqlType

NOT_FINITE = r"-?(nan|inf|infinity)"
BYTES = r".*\\x[0-9A-F]{2}.*"
_SPELT_OUT = "|".join(
    [
        r"-?(0|[1-9]\d*)(\.\d+)?|-?\.\d+",
        NOT_FINITE,
        r"\d{4,}-\d\d-\d\d( .*)?",
        r"-?\d+:\d\d:\d\d.*",
        r"-?\d+ (year|month|day).*",
        BYTES,
        r"[\[{].*",
        UUID_SHAPE,
    ]
)
"""The strings as which `raw` holds a decimal, a time, bytes, a JSON document or a UUID."""


def inferred_types(db: Database, envelopes: str, keys: Sequence[str]) -> dict[str, SqlType | None]:
    """None for a column whose values are all null, or could be text as well as something else."""
    pointers = ", ".join(map(json_pointer, keys))
    values = f"SELECT unnest(range({len(keys)})) AS position, unnest(json_extract(raw, [{pointers}])) AS v {envelopes}"
    shapes = f"""SELECT position, any_value(v) AS sample,
            bool_or(NOT regexp_full_match(v ->> '$', {literal(f"(?s){_SPELT_OUT}")})) AS is_text,
            bool_or(regexp_matches(v::VARCHAR, {literal(f'[,:[]"({_SPELT_OUT})"')})) AS has_doubt_inside
        FROM ({values}) GROUP BY position, json_structure(v)"""
    columns = f"""SELECT position, json_group_structure(sample), bool_or(is_text), bool_or(has_doubt_inside)
        FROM ({shapes}) GROUP BY position ORDER BY position"""
    return {keys[position]: _type_of(db, *facts) for position, *facts in db.rows(columns)} if keys else {}


def _type_of(db: Database, structure: str | None, is_text: bool, has_doubt_inside: bool) -> SqlType | None:
    if structure == '"VARCHAR"':
        return TEXT if is_text else None
    if not structure or has_doubt_inside or any(unknown in structure for unknown in ('"NULL"', '"JSON"')):
        return None
    type_ = db.columns(f"SELECT from_json('null', {literal(structure)}) AS value")["value"]
    return type_.swapped(("UBIGINT", "HUGEINT"), BIGINT)
