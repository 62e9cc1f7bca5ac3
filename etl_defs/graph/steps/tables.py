"""Transforms over whole tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from etl_defs.database import Database, storable
from etl_defs.errors import ConfigError
from etl_defs.graph.fragments import type_of
from etl_defs.graph.steps.base import Step, check_new_columns
from etl_defs.sql import NULL_TYPE, Columns, aliased, distinct_names, nothing, quote, tight_decimals
from etl_defs.sql.authored import Sql, exact_query, explained

_INTEGERS = ("TINYINT", "SMALLINT", "INTEGER", "BIGINT")


@dataclass(frozen=True)
class Union(Step):
    operation = "union"
    passes_faults = True

    @property
    def purpose(self) -> str:
        return "Brings its inputs together"

    def shape(self, db: Database, inputs: Sequence[Columns]) -> Columns:
        families: dict[str, tuple[str, str]] = {}
        for name, type_ in (column for columns in inputs for column in columns.items() if column[1] != NULL_TYPE):
            family = "exact" if type_ in _INTEGERS or type_.startswith("DECIMAL") else type_
            first_family, first_type = families.setdefault(name, (family, type_))
            if family != first_family:
                raise ConfigError(f'The column "{name}" is {first_type} in one input and {type_} in another.')
        distinct_names(dict.fromkeys(families, ""))
        return db.columns(self.query([nothing(columns) for columns in inputs])) | tight_decimals(inputs)

    def query(self, inputs: Sequence[str]) -> str:
        return " UNION ALL BY NAME ".join(f"({query})" for query in inputs)


@dataclass(frozen=True)
class Stateful(Step):
    per_record = False

    @property
    def isolates(self) -> bool:
        return False

    @property
    def filters(self) -> bool:
        return True


@dataclass(frozen=True)
class GroupBy(Stateful):
    operation = "group_by"

    by: Mapping[str, Sql]
    aggregates: Mapping[str, Sql]

    def __post_init__(self) -> None:
        if not self.by and not self.aggregates:
            raise ConfigError("It needs a key or an aggregate.")
        for name in self.by.keys() & self.aggregates.keys():
            raise ConfigError(f'"{name}" is both a key and an aggregate.')
        check_new_columns(*self.by, *self.aggregates)

    @property
    def purpose(self) -> str:
        return f"Sums up by {', '.join(self.by)}" if self.by else "Sums up all records"

    def shape(self, db: Database, inputs: Sequence[Columns]) -> Columns:
        for key in self.by.values():
            type_of(db, key, inputs[0])
        with explained(", ".join(sql.text for sql in self.aggregates.values()), inputs[0]):
            return storable(db.columns(self.query(db, inputs[0], nothing(inputs[0]), {})))

    def query(self, db: Database, columns: Columns, records: str, lineage: Mapping[str, str]) -> str:
        """Groups come in the order of their keys. No records make no group, even without keys."""
        outputs = {name: sql.exact(db.columns, columns).code for name, sql in {**self.by, **self.aggregates}.items()}
        keys = ", ".join(str(position + 1) for position in range(len(self.by)))
        grouping = f"GROUP BY {keys} ORDER BY {keys}" if keys else "HAVING count(*) > 0"
        return f"SELECT {aliased({**outputs, **lineage})} FROM ({records}) {grouping}"

    def behaviour(self) -> dict[str, Any]:
        return {
            "by": {name: sql.text for name, sql in self.by.items()},
            "sql": {name: sql.text for name, sql in self.aggregates.items()},
        }


@dataclass(frozen=True)
class Query(Stateful):
    operation = "query"
    keeps_lineage = False

    sql: Sql
    tables: tuple[str, ...]

    @property
    def purpose(self) -> str:
        return "Runs a query"

    def shape(self, db: Database, inputs: Sequence[Columns]) -> Columns:
        with explained(self.sql.text, {name: type_ for columns in inputs for name, type_ in columns.items()}):
            return storable(db.columns(self.query(self.code(db, inputs), [nothing(columns) for columns in inputs])))

    def code(self, db: Database, inputs: Sequence[Columns]) -> str:
        """The SQL with exact arithmetic, for inputs with these columns."""
        tables = [nothing(columns) for columns in inputs]
        return f"({exact_query(self.sql.code, lambda sql: db.columns(self.query(f'({sql})', tables)))})"

    def query(self, code: str, inputs: Sequence[str]) -> str:
        tables = ", ".join(f"{quote(name)} AS ({query})" for name, query in zip(self.tables, inputs, strict=True))
        return f"WITH {tables} FROM {code}"

    def behaviour(self) -> dict[str, Any]:
        return {"sql": self.sql.text, "tables": list(self.tables)}
