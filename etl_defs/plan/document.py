"""A Plan as JSON: what `etl plan` prints, a snapshot keeps, and a page draws. It is the same on every machine."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import asdict, fields
from itertools import zip_longest
from pathlib import Path
from typing import Any, TypeAlias

from pydantic.alias_generators import to_camel
from pydantic_core import to_jsonable_python

from etl_defs.connectors.secrets import without_passwords
from etl_defs.connectors.settings import Param
from etl_defs.contracts import Column, Schema
from etl_defs.plan.failures import DeadLetterSink
from etl_defs.plan.fingerprint import fingerprints
from etl_defs.plan.model import Instance, Node, Plan

Json: TypeAlias = dict[str, Any]


def document_of(plan: Plan, root: Path) -> Json:
    """Paths inside the project's `root` are given relative to it."""
    document = {
        "pipeline": plan.name,
        "recordIds": plan.record_ids,
        "params": {name: _param(param) for name, param in plan.params.items()},
        "environment": sorted({name for _, connector in plan.connectors() for name in connector.environment()}),
        "nodes": [entry for node in plan.nodes.values() for entry in _nodes(node)],
        "edges": list(_edges(plan)),
        "instances": [_instance(instance) for instance in plan.instances.values()],
    }
    portable: Json = _relative(to_jsonable_python(document, fallback=str, inf_nan_mode="strings"), root)
    return portable


def _param(param: Param[Any]) -> Json:
    type_ = str(param.type) if hasattr(param.type, "__args__") else param.type.__name__
    default = {} if param.required else {"default": _value(param.default)}
    return {"type": type_, "required": param.required, **default, **_present(help=param.help)}


def _value(value: object) -> object:
    return without_passwords(str(value)) if isinstance(value, str | Param) else value


def _nodes(node: Node) -> Iterator[Json]:
    step, connector = node.step, node.step.connector
    functions = [value for part in (step, connector) if part for value in vars(part).values() if callable(value)]
    # Besides a step's contract, that is a lookup's `returns`.
    schemas = [value for value in vars(step).values() if isinstance(value, Schema)]
    validators = [validator for schema in schemas for validator in schema.python]
    yield _present(
        id=node.id,
        stepType=step.kind,
        operation=step.operation,
        name=node.name,
        purpose=node.purpose,
        instance=node.instance,
        boundary=step.boundary,
        guard=node.guard,
        connector=connector and connector.describe(),
        settings=_present(**step.behaviour()),
        code=fingerprints([connector, *functions, *validators]),
        contract=step.contract and _contract(step.contract),
        columns=_columns(node, schemas),
    )
    if node.dead_letter:
        yield _dead_letter(node.dead_letter, node)


def _dead_letter(dead_letter: DeadLetterSink, of: Node) -> Json:
    sink = dead_letter.sink
    return _present(
        id=dead_letter.id,
        stepType="dead-letter",
        operation="sink",
        name=sink.default_name or dead_letter.id,
        purpose=dead_letter.purpose,
        instance=of.instance,
        connector=sink.describe(),
        settings=_present(**asdict(dead_letter.budget)),
        code=fingerprints([sink, *filter(callable, vars(sink).values())]),
    )


def _contract(schema: Schema) -> Json:
    return _present(
        name=schema.name,
        primaryKey=schema.primary_key,
        uniqueKeys=schema.unique_keys,
        foreignKeys=[asdict(key) for key in schema.foreign_keys],
        closed=schema.closed,
        ordered=schema.ordered,
    )


def _columns(node: Node, schemas: list[Schema]) -> list[Json]:
    declared = {column.name: column for schema in schemas for column in schema.columns}
    return [
        _column(declared[name]) if name in declared else {"name": name, "type": type_}
        for name, type_ in (node.columns or {}).items()
    ]


def _column(column: Column) -> Json:
    """Only what differs from the default, so that an option added in a later release changes no plan."""
    recorded = [field for field in fields(column) if field.metadata.get("in_plan", True)]
    stated = {field.name: value for field in recorded if (value := getattr(column, field.name)) != field.default}
    if column.patterns:
        stated["patterns"] = [pattern.meaning or pattern.shown for pattern in column.patterns]
    for name in stated.keys() & {"enum", "excluded"}:
        stated[name] = sorted(stated[name], key=str)
    return {to_camel(name): value for name, value in stated.items()}


def _edges(plan: Plan) -> Iterator[Json]:
    ports = {id: port for instance in plan.instances.values() for port, id in instance.ports.items()}
    for node in plan.nodes.values():
        for outlet, side in dict.fromkeys(zip_longest(node.inputs, node.step.input_names)):
            kind = "catch" if outlet.catch else "data"
            yield {
                "from": outlet.node,
                "to": node.id,
                **_present(kind=kind, fromPort=ports.get(outlet.node), toPort=side),
            }
        if node.dead_letter:
            yield {"from": node.id, "to": node.dead_letter.id, "kind": "dead-letter"}


def _instance(instance: Instance) -> Json:
    return {
        "id": instance.id,
        "subPipeline": instance.sub_pipeline,
        "purpose": instance.purpose,
        "params": {name: _value(value) for name, value in instance.params.items()},
        "ports": dict(instance.ports),
        **_present(parent=instance.parent),
    }


def _present(**values: object) -> Json:
    """Leaves out what is unset, off or empty. Zero stays."""
    return {name: value for name, value in values.items() if value or (value == 0 and value is not False)}


def _relative(value: object, root: Path) -> Any:
    if isinstance(value, Mapping):
        return {key: _relative(item, root) for key, item in value.items()}
    if isinstance(value, list):
        return [_relative(item, root) for item in value]
    if not isinstance(value, str) or not root.name:
        return value
    return "." if value == str(root) else re.sub(rf"(?<![\w.}}-]){re.escape(f'{root}{os.sep}')}", "", value)
