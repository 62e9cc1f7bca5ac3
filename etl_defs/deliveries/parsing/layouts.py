"""Turns a file in a provider's own layout into the table that the contract's source describes."""

from collections.abc import Mapping

from etl_defs.contracts import Column
from etl_defs.contracts.readers.base import cell
from etl_defs.database import Database
from etl_defs.deliveries.contract.model import Source
from etl_defs.sql import FAULTS, HIDDEN, aliased, case, literal, quote, replacing
from etl_defs.sql.types import TEXT


def with_field_names(db: Database, query: str, fields: Mapping[str, str]) -> str:
    """Gives a file's columns the names of their fields. `fields` has them by their headings."""
    if all(heading == name for heading, name in fields.items()):
        return query
    present = db.columns(query)
    selected = {fields.get(name, name): quote(name) for name in present if name in fields or name.startswith(HIDDEN)}
    if FAULTS in selected:
        column = case({f'__fault."column" = {literal(heading)}': literal(name) for heading, name in fields.items()})
        selected[FAULTS] = f'list_transform({FAULTS}, lambda __fault: struct_update(__fault, "column" := {column}))'
    return f"SELECT {aliased(selected)} FROM ({query})"


def with_agreed_values(db: Database, query: str, source: Source) -> str:
    """Translates the provider's codes. Any other value stays as it is."""
    translated = {name: codes for name in source.compiled.types if (codes := source.layout.translations(name))}
    replaced = {}
    for name in translated.keys() & db.columns(query).keys() if translated else ():
        text = f"CAST({quote(name)} AS VARCHAR)"
        trimmed = cell(Column(name, TEXT), text)
        codes = {f"coalesce({trimmed}, '') = {literal(own)}": literal(code) for own, code in translated[name].items()}
        replaced[name] = case(codes, text)
    return replacing(query, replaced)
