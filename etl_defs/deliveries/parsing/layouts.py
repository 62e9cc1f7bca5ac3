"""Turns a file in a provider's own layout into the table that the contract's source describes."""

from dataclasses import replace

from etl_defs.contracts import Column
from etl_defs.contracts.readers.base import cell
from etl_defs.database import Database
from etl_defs.deliveries.contract.model import Source
from etl_defs.files import FileTable
from etl_defs.sql import FAULTS, HIDDEN, aliased, literal, quote
from etl_defs.sql.expressions import case
from etl_defs.sql.types import TEXT


def with_field_names(db: Database, read: FileTable, source: Source) -> FileTable:
    """Gives the file's columns the names of their fields."""
    fields = {source.layout.heading(name): name for name in source.compiled.types}
    if all(heading == name for heading, name in fields.items()):
        return read
    present = db.columns(read.query)
    selected = {fields.get(name, name): quote(name) for name in present if name in fields or name.startswith(HIDDEN)}
    if FAULTS in selected:
        column = case({f'__fault."column" = {literal(heading)}': literal(name) for heading, name in fields.items()})
        selected[FAULTS] = f'list_transform({FAULTS}, lambda __fault: struct_update(__fault, "column" := {column}))'
    return replace(
        read,
        query=f"SELECT {aliased(selected)} FROM ({read.query})",
        labels={fields[heading]: label for heading, label in read.labels.items() if heading in fields},
        preamble={fields[heading]: found for heading, found in read.preamble.items()},
    )


def with_agreed_values(db: Database, query: str, source: Source) -> str:
    """Translates the provider's codes. Any other value stays as it is."""
    translated = {name: codes for name in source.compiled.types if (codes := source.layout.translations(name))}
    replaced = {}
    for name in translated.keys() & db.columns(query).keys() if translated else ():
        text = f"CAST({quote(name)} AS VARCHAR)"
        trimmed = cell(Column(name, TEXT), text)
        codes = {f"coalesce({trimmed}, '') = {literal(own)}": literal(code) for own, code in translated[name].items()}
        replaced[name] = case(codes, text)
    return f"SELECT * REPLACE ({aliased(replaced)}) FROM ({query})" if replaced else query
