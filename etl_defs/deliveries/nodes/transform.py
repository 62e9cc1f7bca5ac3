"""Runs a transformer, and gives its rows the types of their entity."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import duckdb

from etl_defs.database import DATA_ERRORS, Staged
from etl_defs.deliveries.compiler.failing_rows import Tables, locating
from etl_defs.deliveries.compiler.mapping import SUBJECT, Mapping
from etl_defs.deliveries.compiler.sandbox import Sandbox
from etl_defs.deliveries.contract.model import Catalogue, Source, Transformer
from etl_defs.deliveries.contract.references import PROVENANCE
from etl_defs.deliveries.nodes.base import ContractStep, DeliveryContext
from etl_defs.deliveries.parsing.conversion import Converted, convert_rows, types_only
from etl_defs.deliveries.results.violations import AT_ROW, IN_CELL, texts
from etl_defs.engine.handle import Handle
from etl_defs.errors import TransformError
from etl_defs.sql import FAULTS, literal, nothing, quote


@dataclass(frozen=True)
class Transform(ContractStep):
    operation = "transformer"

    transformer: Transformer

    @property
    def names(self) -> dict[str, Any]:
        return {"transformer": self.transformer.name}

    def behaviour(self) -> dict[str, Any]:
        given = self.transformer
        joins = [join.model_dump(exclude={"condition"}, exclude_none=True) for join in given.join]
        sql = {
            **given.map,
            **{f"join {join.name}": join.condition for join in given.join},
            "where": given.where,
            "group by": ", ".join(given.group_by),
        }
        return {"from": given.table, "join": joins, "sql": {name: text for name, text in sql.items() if text}}

    def tables(self) -> list[Source | Catalogue]:
        return [self.setup.contract.inputs[name] for name in Mapping(self.setup.contract, self.transformer).tables]

    def perform(self, context: DeliveryContext) -> Handle:
        tables = self.setup.contract.inputs
        mapping = Mapping(self.setup.contract, self.transformer, context.values)
        outcome, empty = context.outcome, Handle.of(context.db, nothing(mapping.schema.types | PROVENANCE), 0)
        if mapping.is_skipped([role for role in mapping.roles if context.is_absent(tables[role])]):
            context.findings.absent, outcome.extracted = True, 0
            return empty
        outcome.extracted = context.rows_of(tables[self.transformer.table]).count

        def attempt(queries: Tables) -> Staged | Converted:
            with context.sandbox(queries) as sandbox, sandbox.explaining(SUBJECT):
                return self._multiplied(sandbox, mapping) or _converted(sandbox, mapping)

        converted = locating(context.db, {name: context.rows_of(tables[name]) for name in mapping.tables}, attempt)
        if isinstance(converted, Staged):
            context.violations(converted.query, converted.count)
            return empty
        if not mapping.is_grouped and not any(join.many for join in self.transformer.join):
            outcome.filtered = max(0, outcome.extracted - converted.total)  # unnest can add rows.
        if not converted.failed:
            return replace(converted.rows, shuffled=mapping.shuffles)
        violations = converted.violations({**texts(class_="format", transformer=self.transformer.name), **AT_ROW})
        _blame_the_organisation(context, mapping, violations)
        context.findings.error_class = "format"
        context.violations(f'FROM ({violations}) ORDER BY file, line, "column"', context.db.count(violations))
        outcome.rejected, outcome.rejected_reasons = converted.failed, converted.reasons(context.db)
        return converted.rows

    def _multiplied(self, sandbox: Sandbox, mapping: Mapping) -> Staged | None:
        """Several matches in a delivered table are the provider's to mend, and in a catalogue the organisation's."""
        for table, might_multiply, violations in mapping.multiplying_joins():
            if (
                sandbox.value(sandbox.exact(might_multiply))
                and (staged := sandbox.stage(sandbox.exact(violations))).count
            ):
                if isinstance(self.setup.contract.inputs[table], Source):
                    return staged
                file, line = sandbox.row(f"SELECT file, line FROM {staged.scan} LIMIT 1")
                raise TransformError(
                    f'The join with "{table}" multiplies rows: line {line} of {file} matches several of its rows. '
                    'Remove the duplicates from the catalogue, or say "many: true".'
                )
        return None


def _converted(sandbox: Sandbox, mapping: Mapping) -> Converted:
    try:
        return _convert(sandbox, mapping, mapping.query())
    except DATA_ERRORS:
        # If no single row is to blame, the first error stands.
        with suppress(duckdb.BinderException, *DATA_ERRORS):
            if (converted := _convert(sandbox, mapping, mapping.careful_query())).failed:
                return converted
        raise


def _convert(sandbox: Sandbox, mapping: Mapping, query: str) -> Converted:
    query = sandbox.exact(query)
    schema, table = mapping.schema, mapping.transformer.table
    constants = texts(_source=table)
    if not mapping.several_files:
        constants |= texts(_file=sandbox.value(f"SELECT (SELECT _file FROM {quote(table)} LIMIT 1)"))
    private = set(filter(mapping.is_private, schema.types))
    return convert_rows(
        sandbox,
        query,
        replace(schema, columns=tuple(map(types_only, schema.columns))),
        stored=[name for name in sandbox.columns(query) if name not in (*schema.types, *constants, FAULTS)],
        added=constants,
        place=mapping.place,
        labels={name: origin.column for name in schema.types if name not in private and (origin := mapping.cell(name))},
        private=private,
    )


def _blame_the_organisation(context: DeliveryContext, mapping: Mapping, violations: str) -> None:
    """No new delivery can mend a field that comes from no delivered column, and a provider may not see its value."""
    for name in (name for name in mapping.schema.types if not mapping.delivered(name)):
        own = f'FROM ({violations}) WHERE "column" = {literal(name)} AND NOT {IN_CELL}'
        for (detail,) in context.db.rows(f"SELECT concat_ws(': ', message, detail) {own} LIMIT 1"):
            raise TransformError(f'{SUBJECT} of "{name}" gives a value that does not fit the field.', detail=detail)
