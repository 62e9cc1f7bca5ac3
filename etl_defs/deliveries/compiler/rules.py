"""Compiles a contract's rules to queries for their violations."""

from collections.abc import Collection, Iterable, Sequence

from etl_defs.deliveries.compiler.mapping import Mapping, mappings_of
from etl_defs.deliveries.compiler.messages import message_sql, subject_sql
from etl_defs.deliveries.compiler.statements import Statement
from etl_defs.deliveries.compiler.waivers import digest
from etl_defs.deliveries.contract.model import Catalogue, DeliveryContract, Entity, QueryRule, RowRule, Rule, Source
from etl_defs.deliveries.contract.references import PROVENANCE
from etl_defs.deliveries.results.violations import (
    AT_ROW,
    IN_CELL,
    ROW_ORDER,
    ViolationColumns,
    select_violations,
    showing,
    texts,
)
from etl_defs.errors import ConfigError, nearest
from etl_defs.sql import HIDDEN, Columns, case, literal, quote
from etl_defs.sql.lineage import ANY_COLUMN, Origin, origins, the_one
from etl_defs.sql.types import SqlType

SUBJECT = "The rule"
TRANSFORMER = f"{HIDDEN}transformer"
"""The column of an entity that says which transformer made a row."""

_HOLDS = f"{HIDDEN}holds"


def statement_of(rule: Rule) -> Statement:
    if isinstance(rule, RowRule):
        return Statement.expression(SUBJECT, rule.predicate)
    assert isinstance(rule, QueryRule)
    return Statement.query(SUBJECT, rule.violations)


def columns_seen(table: Source | Catalogue | Entity) -> dict[str, SqlType]:
    """A catalogue has no `_line`, so that a query which joins one need not say whose it means."""
    return table.compiled.types | ({} if isinstance(table, Catalogue) else PROVENANCE)


def entity_place(mappings: Sequence[Mapping], name: str) -> ViolationColumns:
    """Where a violation of a field is, which depends on the transformer that made the row."""
    places = {f"{TRANSFORMER} = {literal(each.transformer.name)}": each.place(name) for each in mappings}
    return {key: case({test: place[key] for test, place in places.items()}) for key in next(iter(places.values()))}


def row_violations(
    table: Source | Entity, mappings: Sequence[Mapping], rule: RowRule, rows: str, columns: Columns, predicate: str
) -> str:
    """`rows` are the table's, with their hidden columns, and `predicate` is the rule's, ready to run."""
    fields = list(table.compiled.types)
    violation = {**rule_columns(rule, [*fields, *PROVENANCE]), **AT_ROW}
    if isinstance(table, Entity):
        violation["transformer"] = TRANSFORMER
    if rule.waivable:
        violation["fingerprint"] = digest({field.name: columns[field.name] for field in table.table_schema.fields})
    if name := rule.column or _only_cell(table, mappings, statement_of(rule)):
        if name not in fields and not any(mapping.cell(name) for mapping in mappings):
            raise _unknown_column(name, fields)
        violation |= entity_place(mappings, name) if mappings else {**texts(column=name), IN_CELL: "true"}
        if name in fields:
            violation |= showing(name, private=any(mapping.is_private(name) for mapping in mappings))
    # In the select list, a predicate may hold a window.
    tested = f"SELECT *, {predicate} AS {_HOLDS} FROM ({rows}) AS {quote(table.name)}"
    return select_violations(violation, f"(FROM ({tested}) WHERE NOT {_HOLDS} ORDER BY {ROW_ORDER})")


def query_violations(
    contract: DeliveryContract, rule: QueryRule, query: str, columns: Columns, only_files: dict[str, str]
) -> str:
    """`query` is the rule's own, and `only_files` names the file of each role that has just one."""
    violation, has = rule_columns(rule, columns), {name.lower() for name in columns}
    if rule.waivable:
        violation["fingerprint"] = digest(columns)
    if "_source" in has:
        only_file = case({f"_source = {literal(role)}": literal(name) for role, name in only_files.items()})
        violation |= {"role": "_source", "file": "_file" if "_file" in has else only_file}
        violation["line"] = "_line" if "_line" in has else "NULL"
    if name := rule.column:
        selected, read = _origins_of(contract, statement_of(rule), name)
        cells = _cells_by_role(contract, [each for each in selected if each.column != ANY_COLUMN] or read, name)
        if name.lower() not in has and not cells:
            raise _unknown_column(name, columns)
        violation |= texts(column=name)
        if name.lower() in has:
            violation |= showing(name, private=any(_is_private(contract, each) for each in selected))
        if "_source" in has:
            violation["column"] = case(
                {f"_source = {literal(r)}": literal(c) for r, c in cells.items()}, violation["column"]
            )
            violation[IN_CELL] = f"list_contains([{', '.join(map(literal, cells))}], _source::VARCHAR) IS TRUE"
    return f"FROM ({select_violations(violation, query)}) ORDER BY role, file, line, message"


def rule_columns(rule: Rule, columns: Collection[str]) -> dict[str, str]:
    """What each violation of a rule says, for rows with these columns."""
    shown = {"message": message_sql(rule.message, columns), "subject": subject_sql(rule.message, columns)}
    return {**texts(class_="content", severity=rule.severity, rule=rule.id), **shown}


def _only_cell(table: Source | Entity, mappings: Sequence[Mapping], predicate: Statement) -> str | None:
    """The one field that a predicate is about, if that comes from a delivered cell."""
    query = f"SELECT ({predicate.text}) AS holds FROM {quote(table.name)}"
    match [origin.column for origin in origins(query, {table.name: table.compiled.types}, ["holds"])["holds"]]:
        case [name] if name in table.compiled.types and all(mapping.cell(name) for mapping in mappings):
            return name
    return None


def _origins_of(contract: DeliveryContract, query: Statement, name: str) -> tuple[set[Origin], set[Origin]]:
    """The columns behind a column of the query, and those so named in the tables that it reads."""
    tables = {table: [*contract.tables[table].compiled.types, *PROVENANCE] for table in query.tables(contract.tables)}
    return origins(query.text, tables, [name])[name], {Origin(table, name) for table in tables}


def _cells_by_role(contract: DeliveryContract, columns: Iterable[Origin], name: str) -> dict[str, str]:
    """For each role, the one delivered column behind these."""
    found = [cell for origin in columns for cell in _delivered(contract, origin)]
    cells = (the_one((cell for cell in found if cell.table == source.role), name) for source in contract.sources)
    return dict(filter(None, cells))


def _delivered(contract: DeliveryContract, origin: Origin) -> Iterable[Origin]:
    table = contract.tables[origin.table]
    if isinstance(table, Entity):
        return (cell for mapping in mappings_of(contract, table.name) for cell in mapping.delivered(origin.column))
    return [origin] if isinstance(table, Source) and origin.column in table.compiled.types else []


def _is_private(contract: DeliveryContract, origin: Origin) -> bool:
    table = contract.tables[origin.table]
    return isinstance(table, Catalogue) or any(m.is_private(origin.column) for m in mappings_of(contract, table.name))


def _unknown_column(name: str, valid: Collection[str]) -> ConfigError:
    return ConfigError(f'{SUBJECT} references an unknown column "{name}". {nearest(name, valid)}')
