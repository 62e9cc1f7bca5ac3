"""Checks that the parts of a contract fit each other. Its SQL is checked where it runs."""

from collections.abc import Collection, Iterable
from typing import TypeAlias

from etl_defs.contracts import name_key
from etl_defs.contracts.frontends.table_schema import refuse
from etl_defs.deliveries.contract.model import Catalogue, DeliveryContract, Entity, Source
from etl_defs.errors import nearest
from etl_defs.sql import HIDDEN
from etl_defs.sql.types import BIGINT, TEXT

Place: TypeAlias = tuple[str | int, ...]

PROVENANCE = {"_source": TEXT, "_file": TEXT, "_line": BIGINT}
"""The columns that say where a row of a source or an entity came from."""


def check_references(contract: DeliveryContract) -> None:
    sources = [(("sources", n, "role"), source.role) for n, source in enumerate(contract.sources)]
    catalogues = [(("catalogues", n, "name"), table.name) for n, table in enumerate(contract.catalogues)]
    entities = [(("entities", n, "name"), table.name) for n, table in enumerate(contract.entities)]
    row_rules = [
        (("entities", n, "rules", m, "id"), rule.id)
        for n, entity in enumerate(contract.entities)
        for m, rule in enumerate(entity.rules)
    ]
    _distinct([*sources, *catalogues])
    _distinct([*catalogues, *entities])
    _distinct([*row_rules, *((("rules", n, "id"), rule.id) for n, rule in enumerate(contract.rules))])
    _distinct((("transformers", n, "name"), each.name) for n, each in enumerate(contract.transformers))
    for key in ("sources", "catalogues", "entities"):
        for n, table in enumerate(getattr(contract, key)):
            _check_fields(table, (key, n))
            _check_foreign_keys(contract, table, (key, n, "schema", "foreignKeys"))
    _check_transformers(contract)
    for place, name in entities:
        if not any(transformer.entity == name for transformer in contract.transformers):
            refuse(place, f'No transformer feeds the entity "{name}". Add one with "entity: {name}".')


def _check_fields(table: Source | Catalogue | Entity, place: Place) -> None:
    fields: list[tuple[Place, str]] = [
        ((*place, "schema", "fields", n, "name"), field.name) for n, field in enumerate(table.table_schema.fields)
    ]
    if isinstance(table, Source):
        fields += [((*place, "preamble", n, "name"), field.name) for n, field in enumerate(table.preamble)]
    _distinct(fields)
    for field_place, name in fields:
        if name.lower() in PROVENANCE or name.lower().startswith(HIDDEN):
            refuse(field_place, f'The name "{name}" is reserved. Rename the field, and list it in "etl:aliases".')


def _check_foreign_keys(contract: DeliveryContract, table: Source | Catalogue | Entity, place: Place) -> None:
    for n, key in enumerate(table.compiled.foreign_keys):
        other = contract.referenced(table, key.resource)
        if other is None:
            valid = [name for name in contract.inputs | contract.tables if contract.referenced(table, name)]
            refuse((*place, n, "reference", "resource"), _unknown("table", key.resource or "", valid))
        for column, reference in zip(key.columns, key.references, strict=True):
            _known((*place, n, "reference", "fields"), "field", reference, other.compiled.types)
            types = {table.compiled.types[column], other.compiled.types[reference]}
            if len(types) > 1 and not all(type_.is_number for type_ in types):
                refuse((*place, n, "fields"), f'"{column}" needs the type of "{reference}" in "{other.name}".')


def _check_transformers(contract: DeliveryContract) -> None:
    entities = {entity.name: entity for entity in contract.entities}
    for n, transformer in enumerate(contract.transformers):
        place = ("transformers", n)
        _known((*place, "entity"), "entity", transformer.entity, entities)
        _known((*place, "from"), "table", transformer.table, contract.inputs)
        names = {transformer.table.lower()}
        for m, join in enumerate(transformer.join):
            _known((*place, "join", m, "table"), "table", join.table, contract.inputs)
            if join.name.lower() in names:
                refuse((*place, "join", m), f'"{join.name}" is read twice. Give it another name with "as".')
            names.add(join.name.lower())
        for field in transformer.map:
            _known((*place, "map", field), "field", field, entities[transformer.entity].compiled.types)


def _distinct(names: Iterable[tuple[Place, str]]) -> None:
    seen = set()
    for place, name in names:
        if name_key(name) in seen:
            refuse(place, f'The name "{name}" is used twice.')
        seen.add(name_key(name))


def _known(place: Place, noun: str, name: str, valid: Collection[str]) -> None:
    if name not in valid:
        refuse(place, _unknown(noun, name, valid))


def _unknown(noun: str, name: str, valid: Collection[str]) -> str:
    return f'Unknown {noun} "{name}". {nearest(name, valid)}'
