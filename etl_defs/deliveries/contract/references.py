"""Checks that the parts of a contract fit each other. Its SQL is checked where it runs."""

from collections.abc import Collection, Iterable
from typing import TypeAlias

from pydantic import ValidationError

from etl_defs.contracts import name_key
from etl_defs.contracts.frontends.table_schema import refuse, refuse_unknown
from etl_defs.contracts.frontends.table_schema.field import SQL_TYPES
from etl_defs.deliveries.contract.layouts import CONTENT, VALUES, SourceLayout
from etl_defs.deliveries.contract.model import (
    ApprovedCatalogue,
    Catalogue,
    DeliveryContract,
    Entity,
    FileCatalogue,
    Source,
)
from etl_defs.deliveries.contract.parts import ControlTotals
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
        ((key, n, "rules", m), rule)
        for key in ("sources", "entities")
        for n, table in enumerate(getattr(contract, key))
        for m, rule in enumerate(table.rules)
    ]
    rules = [*row_rules, *((("rules", n), rule) for n, rule in enumerate(contract.rules))]
    _distinct([*sources, *catalogues])
    _distinct([*catalogues, *entities])
    _distinct(((*place, "id"), rule.id) for place, rule in rules)
    _distinct((("layouts", n, "name"), layout.name) for n, layout in enumerate(contract.layouts))
    _distinct((("transformers", n, "name"), each.name) for n, each in enumerate(contract.transformers))
    for key in ("sources", "catalogues", "entities"):
        for n, table in enumerate(getattr(contract, key)):
            if isinstance(table, ApprovedCatalogue):
                targets = [target.name for target in contract.targets]
                refuse_unknown((key, n, "approved", "entity"), "entity", [table.approved.entity], targets)
            else:
                _check_fields(table, (key, n))
                _check_foreign_keys(contract, table, (key, n, "schema", "foreignKeys"))
    for place, rule in rules:
        refuse_unknown((*place, "absentAsEmpty"), "table", rule.absent_as_empty, contract.tables)
    optional = [source.role for source in contract.sources if not source.required]
    for n, roles in enumerate(contract.at_least_one):
        refuse_unknown(("atLeastOne", n), "optional role", roles, optional)
    for n, source in enumerate(contract.sources):
        _check_totals(source, source.totals, ("sources", n, "totals"))
    _check_layouts(contract)
    _check_transformers(contract)
    for place, name in entities:
        if not any(transformer.entity == name for transformer in contract.transformers):
            refuse(place, f'No transformer feeds the entity "{name}". Add one with "entity: {name}".')


def _check_fields(table: Source | FileCatalogue | Entity, place: Place) -> None:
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
            advice = nearest(key.resource or "", valid)
            refuse((*place, n, "reference", "resource"), f'Unknown table "{key.resource}". {advice}')
        for column, reference in zip(key.columns, key.references, strict=True):
            refuse_unknown((*place, n, "reference", "fields"), "field", [reference], other.compiled.types)
            types = {table.compiled.types[column], other.compiled.types[reference]}
            if len(types) > 1 and not all(type_.is_number for type_ in types):
                refuse((*place, n, "fields"), f'"{column}" needs the type of "{reference}" in "{other.name}".')


def _check_totals(source: Source, totals: ControlTotals | None, place: Place) -> None:
    if totals is None:
        return
    fields = source.table_schema.fields
    if not totals.sums and totals.count is None:
        refuse(place, 'A total row is dropped only once it is verified. Give it "sums" or a "count".')
    numbers = [field.name for field in fields if field.type in ("number", "integer")]
    refuse_unknown((*place, "sums"), "number field", totals.sums, numbers)
    if isinstance(totals.count, str):
        refuse_unknown((*place, "count"), "field", [totals.count], [field.name for field in fields])


def _check_layouts(contract: DeliveryContract) -> None:
    sources = {source.role: source for source in contract.sources}
    for n, named in enumerate(contract.layouts):
        for role, layout in named.sources.items():
            place = ("layouts", n, "sources", role)
            refuse_unknown(place, "role", [role], sources)
            _check_layout(sources[role], layout, place)
            _check_totals(sources[role], layout.totals, (*place, "totals"))


def _check_layout(source: Source, layout: SourceLayout, place: Place) -> None:
    for type_, properties in layout.types.items():
        refuse_unknown((*place, "types", type_), "type", [type_], SQL_TYPES)
        _check_only_spelling((*place, "types", type_), properties, (*CONTENT, "name", VALUES))
    for name, properties in layout.field_layouts.items():
        refuse_unknown((*place, "fields", name), "field", [name], source.compiled.types)
        _check_only_spelling((*place, "fields", name), properties, CONTENT)
        codes = properties.get(VALUES, {})
        if not isinstance(codes, dict) or not all(isinstance(text, str) for pair in codes.items() for text in pair):
            problem = "must give the agreed text for each of the provider's. Put numbers in quotation marks."
            refuse((*place, "fields", name, VALUES), f'"{VALUES}" {problem}')
    headings = []
    for field in source.fields:
        own = (*place, "fields", field.name) if field.name in layout.field_layouts else (*place, "types", field.type)
        try:
            spelt = layout.spelling(field)
        except ValidationError as error:
            first = error.errors()[0]
            refuse((*own, *first["loc"]), f'For the field "{field.name}": {first["msg"]}')
        headings += [(own, name) for name in {name_key(name): name for name in (spelt.name, *spelt.aliases)}.values()]
    _distinct(headings)


def _check_only_spelling(place: Place, properties: Iterable[str], fixed: Collection[str]) -> None:
    for key in properties:
        if key in fixed:
            refuse((*place, key), f'A layout cannot set "{key}" here. It only says how a provider writes the values.')


def _check_transformers(contract: DeliveryContract) -> None:
    entities = {entity.name: entity for entity in contract.entities}
    for n, transformer in enumerate(contract.transformers):
        place = ("transformers", n)
        refuse_unknown((*place, "entity"), "entity", [transformer.entity], entities)
        refuse_unknown((*place, "from"), "table", [transformer.table], contract.inputs)
        names = {transformer.table.lower()}
        for m, join in enumerate(transformer.join):
            refuse_unknown((*place, "join", m, "table"), "table", [join.table], contract.inputs)
            if join.name.lower() in names:
                refuse((*place, "join", m), f'"{join.name}" is read twice. Give it another name with "as".')
            names.add(join.name.lower())
        for field in transformer.map:
            refuse_unknown((*place, "map", field), "field", [field], entities[transformer.entity].compiled.types)


def _distinct(names: Iterable[tuple[Place, str]]) -> None:
    seen = set()
    for place, name in names:
        if name_key(name) in seen:
            refuse(place, f'The name "{name}" is used twice.')
        seen.add(name_key(name))
