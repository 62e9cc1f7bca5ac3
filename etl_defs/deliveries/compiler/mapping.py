"""Compiles a transformer to SQL, and knows the delivered cell behind each field."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from etl_defs.contracts import Schema
from etl_defs.contracts.messages import quoted
from etl_defs.deliveries.compiler.statements import Statement, Values
from etl_defs.deliveries.contract.model import DeliveryContract, Source, Transformer
from etl_defs.deliveries.contract.references import PROVENANCE
from etl_defs.deliveries.results.violations import AT_ROW, IN_CELL, ViolationColumns, select_violations, texts
from etl_defs.errors import ConfigError, nearest
from etl_defs.sql import FAULTS, FAULTS_TYPE, HIDDEN, aliased, any_of, case, literal, quote
from etl_defs.sql.lineage import ANY_COLUMN, Origin, origins, the_one

SUBJECT = "The mapping"


@dataclass(frozen=True)
class Mapping:
    contract: DeliveryContract
    transformer: Transformer
    values: Values = field(default_factory=dict)

    @property
    def schema(self) -> Schema:
        return self.contract.tables[self.transformer.entity].compiled

    @cached_property
    def statements(self) -> list[Statement]:
        return [*self._fields.values(), *self._conditions, *self._where, *self._keys]

    @cached_property
    def tables(self) -> list[str]:
        """All that it reads, also in subqueries."""
        in_subqueries = (name for statement in self.statements for name in statement.tables(self.contract.inputs))
        return list(dict.fromkeys([*self._named.values(), *in_subqueries]))

    @property
    def roles(self) -> list[str]:
        return [name for name in self.tables if isinstance(self.contract.inputs[name], Source)]

    def is_skipped(self, omitted: Collection[str]) -> bool:
        """Whether all that it reads of the delivery is optional and was not delivered."""
        return bool(self.roles) and all(role in omitted for role in self.roles)

    @property
    def is_grouped(self) -> bool:
        return bool(self._keys) or any(statement.aggregates for statement in self._fields.values())

    @property
    def shuffles(self) -> bool:
        """Whether its rows may come in another order than the file's."""
        return self.is_grouped or bool(self.transformer.join or self.tables[1:])

    @property
    def several_files(self) -> bool:
        table = self.contract.inputs[self.transformer.table]
        return isinstance(table, Source) and table.multiple

    def query(self) -> str:
        """The fields before they get their types, then `PROVENANCE` and what `place` needs."""
        fields = {name: self._sql(statement) for name, statement in self._fields.items()}
        # By its alias, since GROUP BY would take a field's constant number for a position.
        aliases = {name: f"{HIDDEN}{position}" for position, name in enumerate(fields)}
        keys = [
            aliases.get(name) or self._sql(key) for name, key in zip(self.transformer.group_by, self._keys, strict=True)
        ]
        rows = self._rows(*map(self._sql, self._where)) + f" GROUP BY {', '.join(keys)}" * bool(keys)
        whereabouts = self._first_whereabouts() if self.is_grouped else self._whereabouts()
        return _select(fields | whereabouts, rows)

    def careful_query(self) -> str:
        """Ungrouped, and with a fault in `FAULTS` wherever an expression fails on a row."""
        kept = [f"TRY({self._sql(where)} IS TRUE) IS NOT FALSE" for where in self._where if where.is_row_part]
        faults = [self._fault(None, statement) for statement in self._where]
        faults += (self._fault(name, statement) for name, statement in self._fields.items())
        faults += (self._fault(None, key) for key in self._keys if key not in self._fields.values())
        fields = {
            name: f"TRY({self._sql(each)})" if each.is_row_part else "NULL" for name, each in self._fields.items()
        }
        found = f"list_filter([{', '.join(faults)}]::{FAULTS_TYPE}, lambda __fault: __fault IS NOT NULL)"
        return _select(fields | self._whereabouts() | {FAULTS: found}, self._rows(*kept))

    def multiplying_joins(self) -> Iterator[tuple[str, str, str]]:
        """For each join that may not multiply rows: its table, a quick test whether it might, and the violations."""
        names, start = list(self._named), quote(self.transformer.table)
        for position, join in enumerate(self.transformer.join):
            if join.many:
                continue
            before = self._joined(position)
            joined = f"{before} LEFT JOIN {quote(join.table)} AS {quote(join.name)} ON {self._condition(position)}"
            row = ", ".join(f"{quote(name)}._file, {quote(name)}._line" for name in names[: position + 1])
            violation = {key: f"any_value({start}.{column})" for key, column in AT_ROW.items()}
            matches = f"count(DISTINCT ({quote(join.name)}._file, {quote(join.name)}._line))"
            violation |= texts(class_="content", rule="join", transformer=self.transformer.name)
            violation["message"] = (
                f"""'The row matches ' || {matches} || {literal(f' rows of "{join.table}", not one')}"""
            )
            rows = f"{self._rows(*map(self._sql, self._where))} GROUP BY {row} HAVING {matches} > 1 ORDER BY {row}"
            test = f"SELECT (SELECT count(*) FROM {joined}) > (SELECT count(*) FROM {before})"
            yield join.table, test, select_violations(violation, rows)

    def delivered(self, name: str) -> set[Origin]:
        """The delivered columns behind a field. A name that is no field may be a column of `from`."""
        own = Origin(self.transformer.table, name)
        found = self._origins.get(name, {own} if name in self.contract.inputs[own.table].compiled.types else set())
        return {origin for origin in found if origin.table in self.roles and origin.column != ANY_COLUMN}

    def is_private(self, name: str) -> bool:
        """Whether a catalogue goes into a field, since a provider may not see its rows."""
        fields = self._origins if name == ANY_COLUMN else [name]
        return any(origin.table not in self.roles for each in fields for origin in self._origins.get(each, ()))

    def cell(self, name: str) -> Origin | None:
        """The one delivered column behind a field, if a row of the result can point at its cell."""
        preambles = {(source.role, each.name) for source in self.contract.sources for each in source.preamble}
        origin = the_one(self.delivered(name) - preambles, name)
        return origin if origin and list(self._named.values()).count(origin.table) == 1 else None

    def place(self, name: str) -> ViolationColumns:
        """Where a violation of a field is, for a row of the result."""
        in_row = {**AT_ROW, **texts(column=name), IN_CELL: "false"}
        if not (origin := self.cell(name)):
            return in_row
        in_cell = {**texts(role=origin.table, column=origin.column), IN_CELL: "true"}
        if origin.table == self.transformer.table:
            return {**in_row, **in_cell}
        at = _joined_row(self.contract, origin.table)
        in_cell |= {"file": f"{at}.file", "line": f"{at}.line"}
        return {key: case({f"{at}.line IS NULL": in_row[key]}, in_cell[key]) for key in in_cell}

    @cached_property
    def _named(self) -> dict[str, str]:
        """Each table of the `FROM` clause by its name there."""
        joined = {join.name: join.table for join in self.transformer.join}
        return {self.transformer.table: self.transformer.table, **joined}

    @cached_property
    def _fields(self) -> dict[str, Statement]:
        table, mapped = self.transformer.table, self.transformer.map
        columns = self.contract.inputs[table].compiled.types
        for name in self.schema.types:
            if name not in mapped and name.lower() not in map(str.lower, columns):
                problem = f'The field "{name}" has no mapping, and "{table}" has no column of that name.'
                raise ConfigError(f"{problem} {nearest(name, columns)}")
        return {
            name: Statement.expression(f'{SUBJECT} of "{name}"', mapped.get(name, f"{quote(table)}.{quote(name)}"))
            for name in self.schema.types
        }

    @cached_property
    def _conditions(self) -> list[Statement]:
        return [Statement.expression(f'The join with "{join.name}"', join.condition) for join in self.transformer.join]

    @cached_property
    def _where(self) -> list[Statement]:
        return [Statement.expression(f'{SUBJECT}\'s "where"', text) for text in filter(None, [self.transformer.where])]

    @cached_property
    def _keys(self) -> list[Statement]:
        """A field's name stands for its mapping."""
        subject = f'{SUBJECT}\'s "groupBy"'
        return [self._fields.get(key) or Statement.expression(subject, key) for key in self.transformer.group_by]

    @cached_property
    def _origins(self) -> dict[str, set[Origin]]:
        tables = {name: self.contract.inputs[name].compiled.types for name in self.tables}
        fields = {f"{HIDDEN}{position}": f"({each.text})" for position, each in enumerate(self._fields.values())}
        source = ", ".join(f"{quote(table)} AS {quote(name)}" for name, table in self._named.items())
        found = origins(f"SELECT {aliased(fields)} FROM {source}", tables, fields)
        return {name: found[alias] for name, alias in zip(self._fields, fields, strict=True)}

    def _sql(self, statement: Statement) -> str:
        return statement.sql(self.values)

    def _condition(self, position: int) -> str:
        return self._sql(self._conditions[position])

    def _joined(self, count: int) -> str:
        joins = (
            f" {join.how} JOIN {quote(join.table)} AS {quote(join.name)} ON {self._condition(position)}"
            for position, join in enumerate(self.transformer.join[:count])
        )
        return quote(self.transformer.table) + "".join(joins)

    def _rows(self, *conditions: str) -> str:
        return f"{self._joined(len(self.transformer.join))} WHERE {' AND '.join(conditions) or 'true'}"

    def _alias(self, table: str) -> str:
        return quote(next(name for name, named in self._named.items() if named == table))

    def _whereabouts(self) -> dict[str, str]:
        start = self.transformer.table
        joined = sorted({origin.table for origin in map(self.cell, self._fields) if origin} - {start})
        return {name: f"{quote(start)}.{name}" for name in PROVENANCE} | {
            _joined_row(self.contract, role): _position(self._alias(role)) for role in joined
        }

    def _first_whereabouts(self) -> dict[str, str]:
        start = quote(self.transformer.table)
        order = _position(start) if self.several_files else f"{start}._line"
        return {name: f"arg_min({value}, {order})" for name, value in self._whereabouts().items()}

    def _fault(self, name: str | None, statement: Statement) -> str:
        failed = any_of(f"TRY({self._sql(part)} IS NULL) IS NULL" for part in statement.row_parts())
        message = literal(f"{statement.subject} cannot be computed from this row")
        if name and (origin := self.cell(name)):
            value = quoted(f"{self._alias(origin.table)}.{quote(origin.column)}")
            start, end = literal(f'Column "{origin.column}": value '), literal(f' cannot be converted to "{name}"')
            message = f"coalesce({start} || {value} || {end}, {message})"
        zeros = {
            f"TRY({self._sql(divisor)} = 0)": literal(f"{statement.subject} divides by {divisor.text}, which is zero")
            for divisor in statement.divisors()
        }
        return case({failed: f"({literal(name)}, 'type', NULL, {case(zeros, message)})"})


def mappings_of(contract: DeliveryContract, entity: str) -> list[Mapping]:
    return [Mapping(contract, transformer) for transformer in contract.transformers if transformer.entity == entity]


def _select(columns: dict[str, str], rows: str) -> str:
    """The names come last, so that an expression cannot mistake a field for a column."""
    hidden = {f"{HIDDEN}{position}": value for position, value in enumerate(columns.values())}
    return f"SELECT {aliased(dict(zip(columns, hidden, strict=True)))} FROM (SELECT {aliased(hidden)} FROM {rows})"


def _position(table: str) -> str:
    return f"{{'file': {table}._file, 'line': {table}._line}}"


def _joined_row(contract: DeliveryContract, role: str) -> str:
    return f"{HIDDEN}row_of_{list(contract.inputs).index(role)}"
