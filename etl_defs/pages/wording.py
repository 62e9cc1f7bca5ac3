"""What a plan implies, in words for someone who did not write the pipeline."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from etl_defs.contracts import Column, Schema
from etl_defs.deliveries.contract.model import Transformer
from etl_defs.plan.document import Json
from etl_defs.plan.model import Node, Outlet, Plan
from etl_defs.sql.types import BIGINT, BOOLEAN, DOUBLE, MAX_DIGITS, OPEN_DECIMAL, TEXT, TIMESTAMPTZ, SqlType

_TYPES = {
    TEXT: "text",
    BIGINT: "whole number",
    DOUBLE: "floating-point number",
    OPEN_DECIMAL: "number",
    BOOLEAN: "true or false",
    TIMESTAMPTZ: "date and time",
}
_SYMBOLS = {
    **dict.fromkeys(("validate", "rule", "constraints"), "validate"),
    **dict.fromkeys(("filter", "born_in", "gate"), "filter"),
    **dict.fromkeys(("union", "entity"), "union"),
    "group_by": "group_by",
}


class Fate(NamedTuple):
    """Where a record goes that fails in a node. `kind` is also that of the edge which it takes."""

    kind: Literal["dead-letter", "catch", "fatal"]
    to: str | None
    words: str


def fate_of(node: Node, in_sub_pipeline: bool) -> Fate:
    if node.dead_letter:
        return Fate("dead-letter", node.dead_letter.id, "It is rejected, and the other records go on.")
    if node.guard and node.step.isolates:
        return Fate("catch", node.guard, "It is caught, and the other records go on.")
    if node.guard:
        return Fate("catch", node.guard, "The error is caught, but the node cannot go on without it: the run fails.")
    if in_sub_pipeline and node.step.isolates:
        return Fate("fatal", None, "It goes to the guard above the instance. Without one, the run fails.")
    return Fate("fatal", None, "The run fails.")


def budget_of(node: Json) -> str:
    """Of a guard or a dead-letter sink."""
    settings = node.get("settings", {})
    if settings.get("mode") == "circuit-breaker":
        return "The first error fails the run."
    limits = [
        *([f"{settings['max_count']:,} records"] if "max_count" in settings else []),
        *([f"{settings['max_share'] * 100:g}% of the records"] if "max_share" in settings else []),
    ]
    return f"The run fails past {' or '.join(limits)}." if limits else ""


def idempotency_of(connector: Json) -> tuple[bool, str]:
    """Whether running twice leaves a sink as running once does, and why."""
    match connector.get("mode"):
        case "replace" if connector.get("replaceWhere"):
            return True, f"Each run replaces the rows where {connector['replaceWhere']}."
        case "scd2":
            return True, f"A changed record becomes the next version of its {', '.join(connector['key'])}."
        case "replace":
            return True, "Each run replaces the content."
        case "upsert":
            key = f" on {', '.join(connector['key'])}" if connector.get("key") else ""
            newer = f", where {connector['version']} is newer" if connector.get("version") else ""
            return True, f"Records are inserted or updated{key}{newer}."
        case "per-run":
            return False, "Each run writes a file of its own."
    return False, "A second run adds its records again."


def reading_of(node: Json) -> str:
    """A source's mode."""
    if node["stepType"] == "lookup":
        return "Looked up by key"
    if watermark := node["connector"].get("watermark"):
        return f"Incremental, by {watermark['column']}"
    return "Full"


def key_of(plan: Plan, source: Json) -> str:
    """The unique keys that the contracts straight below a source hold its records to."""
    if source["stepType"] == "lookup":
        return ", ".join(source["settings"]["on"].values())
    steps = [node.step for node in plan.consumers.get(Outlet(source["id"]), [])]
    keys = (key for step in steps if step.contract and step.validates for key in step.contract.unique_keys)
    return "; ".join(dict.fromkeys(map(", ".join, keys)))


def kind_of(node: Json) -> str:
    if node["stepType"] == "dead-letter":
        return "dead-letter sink"
    boundaries = {"input": "input boundary", "port": "port"}
    return boundaries.get(node.get("boundary", ""), str(node["operation"]).replace("_", " "))


def symbol_of(node: Json) -> str:
    """The name of its icon."""
    return str(_SYMBOLS.get(node["operation"], node["stepType"]))


def type_of(sql_type: str) -> str:
    type_ = SqlType(sql_type)  # A recorded plan has its types as JSON.
    if type_.is_decimal and type_.precision == MAX_DIGITS:
        return f"number, {type_.scale} decimals"
    # A struct's field names keep their letter case.
    return _TYPES.get(type_, type_ if type_.contains("STRUCT") else type_.lower())


def rules_of(column: Column, schema: Schema) -> Iterator[str]:
    """Its constraints, and how it is spelt where that is not the usual way."""
    if (column.name,) in schema.unique_keys:
        yield "primary key" if schema.primary_key == (column.name,) else "unique"
    yield from column.rules()
    if column.format:
        yield f"written as {column.format}"
    if column.time_zone:
        yield f"local time in {column.time_zone}"
    if column.decimal_char != "." or column.group_char:
        yield f"written as 1{column.group_char or ''}234{column.decimal_char}56"
    if column.aliases:
        yield f"also called {', '.join(column.aliases)}"


def table_rules_of(schema: Schema) -> Iterator[str]:
    yield from (f"Unique together: {', '.join(key)}." for key in schema.unique_keys if len(key) > 1)
    for key in schema.foreign_keys:
        yield f"{', '.join(key.columns)} must occur as {', '.join(key.references)} in {key.resource or 'this table'}."
    if schema.runs_python:
        yield "It also has validators in Python."


def placeholders_in(message: str) -> list[str]:
    """A rule's message, as its text and its placeholders' names in turn."""
    return re.split(r"\{([^{}]+)\}", message)


def parts_of(transformer: Transformer) -> Iterator[tuple[str, str]]:
    yield from ((f"{join.how} join with {join.table}", join.condition) for join in transformer.join)
    if transformer.where:
        yield "only rows where", transformer.where
    if transformer.group_by:
        yield "grouped by", ", ".join(transformer.group_by)
    yield from transformer.map.items()
