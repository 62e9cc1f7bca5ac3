"""PostgreSQL's types, and the text in which it takes their values."""

import re
from dataclasses import replace

from etl_defs.connectors.databases.column_types import (
    JSON_STRING,
    VALUE,
    Converted,
    DbType,
    as_literal,
    as_text,
    convert,
    decimal_type,
    text_type,
    time_type,
)
from etl_defs.sql import case, literal, matches, rewrite
from etl_defs.sql.types import (
    BIGINT,
    BLOB,
    BOOLEAN,
    DATE,
    DOUBLE,
    FLOAT,
    JSON,
    OPEN_DECIMAL,
    TEXT,
    TIME,
    TIMESTAMP,
    TIMESTAMPTZ,
    UUID,
    SqlType,
)

_TYPES = {
    "boolean": BOOLEAN,
    "smallint": SqlType("SMALLINT"),
    "integer": SqlType("INTEGER"),
    "bigint": BIGINT,
    "real": FLOAT,
    "double precision": DOUBLE,
    "numeric": OPEN_DECIMAL,
    "date": DATE,
    "uuid": UUID,
    "bytea": BLOB,
    "json": JSON,
    "jsonb": JSON,
}
_TIMES = {
    "time without time zone": TIME,
    "timestamp without time zone": TIMESTAMP,
    "timestamp with time zone": TIMESTAMPTZ,
}
NAMES: dict[str, str] = {TEXT: "text", **{ours: theirs for theirs, ours in (_TYPES | _TIMES).items()}}


def db_type(declared: str, money_scale: int) -> DbType:
    """`declared` is as `format_type` spells it. The places of money depend on the server's locale."""
    if declared.endswith("[]"):
        return _array_type(declared, db_type(declared[:-2], money_scale))
    name = re.sub(r"\(.*\)", "", declared)
    sizes = [int(size) for size in re.findall(r"(?<=[(,])-?\d+", declared)]
    if name == "numeric" and sizes:
        return decimal_type(declared, *sizes)
    if name == "money":
        return replace(decimal_type(declared, 19, money_scale), read=f"{VALUE}::numeric")
    if name in _TIMES:
        return time_type(declared, _TIMES[name], sizes[0] if sizes else 6)
    if name in _TYPES:
        return DbType(declared, _TYPES[name])
    length = sizes[0] if sizes and name.startswith("character") else None
    text = text_type(declared, length, f"contains({VALUE}, chr(0))", *_truncated(name, sizes))
    # The database ignores the spaces with which it pads these, so they are no part of the value.
    return replace(text, read=f"{VALUE}::text") if name in ("character", "bpchar") else text


def _truncated(name: str, sizes: list[int]) -> list[str]:
    """Predicates for the text that a type would cut short without an error."""
    unit, interval = name.split()[-1], f"TRY_CAST({VALUE} AS INTERVAL)"
    if name.startswith("interval ") and unit != "second":
        return [f"{VALUE} IS NOT NULL AND (date_trunc('{unit}', {interval}) = {interval}) IS NOT TRUE"]
    if name.startswith(("interval", "time")):
        return [matches(VALUE, rf".*\.\d{{{sizes[0] if sizes else 6}}}0*[1-9].*")]
    return {"name": [f"strlen({VALUE}) > 63"], '"char"': [f"strlen({VALUE}) > 1"]}.get(name, [])


def _array_type(declared: str, item: DbType) -> DbType:
    """It is read as JSON, unless its first index is not 1, which JSON cannot say."""
    is_typed = item.type not in (OPEN_DECIMAL, BLOB, JSON, TEXT)
    exact = "numeric[]" if item.declared == "money" else declared
    read = rf"""
        CASE WHEN array_dims({VALUE}) !~ '^(\[1:\d+\])+$' THEN {VALUE}::text
        ELSE to_json({VALUE}::{exact if is_typed else "text[]"})::text END"""
    lossy = (f"len(list_filter({VALUE}, lambda __item: {test.replace(VALUE, '__item')})) > 0" for test in item.lossy)
    return DbType(declared, SqlType.list_of(item.type if is_typed else TEXT), tuple(lossy), read)


def literal_of(value: str, type_: SqlType, declared: str, decimal_mark: str) -> str:
    """In DuckDB's SQL: the text that PostgreSQL reads as this value. Money has the locale's `decimal_mark`."""
    if type_ == BLOB:
        return rf"'\x' || hex({value})"
    text = as_literal(value, type_)
    return f"replace({text}, '.', {literal(decimal_mark)})" if declared.startswith("money") else text


def array_literal(source: str, source_type: SqlType, column: DbType, decimal_mark: str) -> Converted:
    """Converts a list, or JSON text. Each value may have its own number of dimensions, whatever the column's type.

    So its items are converted as one list, and then put back between the brackets that they came in.
    """
    is_text, json = source_type in (TEXT, JSON), as_text(source, source_type)
    is_deep = matches(json, r"(?s)\s*\[\s*\[.*")
    flat, flat_type = source, source_type
    if is_text:
        unbracketed = rewrite(json, rf"({JSON_STRING})|[\[\]]", r"\1", "g")
        flat, flat_type = case({is_deep: f"'[' || {unbracketed} || ']'"}, json), TEXT
    while flat_type.is_list and flat_type.item.is_list:
        flat, flat_type = f"flatten({flat})", flat_type.item

    items = convert(flat, flat_type, column)
    escaped = rewrite(literal_of("__item", items.type.item, column.declared, decimal_mark), r'["\\]', r"\\\0", "g")
    texts = f"""list_transform({items.value}, lambda __item: coalesce('"' || {escaped} || '"', 'NULL'))"""
    plain = f"'{{' || array_to_string({texts}, ',') || '}}'"
    if flat == source:
        return Converted(plain, TEXT, items.is_lossy)

    skeleton = rewrite(json, rf"{JSON_STRING}|[^\[\],\s]+", "?", "g")
    gaps = f"string_split(translate({skeleton}, '[]', '{{}}'), '?')"
    pieces = f"list_transform(list_zip({gaps}, {texts}), lambda __pair: concat(__pair[1], __pair[2]))"
    deep = f"array_to_string({pieces}, '')"
    is_uneven = f"({items.is_lossy}) OR len({gaps}) - 1 <> len({items.value})"
    has_bounds = matches(json, r"(?s)(\[-?\d+:-?\d+\])+=\{.*")
    return Converted(
        case({has_bounds: json, is_deep: deep}, plain),
        TEXT,
        case({has_bounds: "false", is_deep: is_uneven}, items.is_lossy),
    )
