"""SQL that writes values as JSON."""

from collections.abc import Mapping

from etl_defs import sql
from etl_defs.sql.types import JSON, SqlType


def nested_as_json(value: str, type_: SqlType) -> str:
    """SQL that makes JSON text of a list, struct or map, and leaves other values alone."""
    return f"nullif({json_sql(value, type_)}, 'null')" if type_.is_nested else value


def json_sql(value: str, type_: SqlType) -> str:
    """SQL for a value as one line of JSON. `to_json` alone would pass the numbers in a JSON value through doubles."""
    if type_ == JSON:
        text = f"translate({value}::VARCHAR, chr(10) || chr(13), '  ')"
    elif type_.is_struct and type_.contains(JSON):
        fields = {name: json_sql(f"{value}[{sql.literal(name)}]", field) for name, field in type_.fields.items()}
        text = f"CASE WHEN {value} NOTNULL THEN {object_sql(fields)} END"
    elif type_.is_map and type_.contains(JSON):
        entry = f"to_json(__item.key::VARCHAR) || ':' || {json_sql('__item.value', type_.fields['value'])}"
        text = f"'{{' || array_to_string(list_transform(map_entries({value}), lambda __item: {entry}), ',') || '}}'"
    elif type_.is_list and type_.contains(JSON):
        item = json_sql("__item", type_.item)
        text = f"'[' || array_to_string(list_transform({value}, lambda __item: {item}), ',') || ']'"
    else:
        text = f"to_json({value})::VARCHAR"
    return f"coalesce({text}, 'null')"


def object_sql(fields: Mapping[str, str]) -> str:
    pairs = ", ".join(f"to_json({sql.literal(name)}) || ':' || {text}" for name, text in fields.items())
    return f"'{{' || concat_ws(',', {pairs}) || '}}'"
