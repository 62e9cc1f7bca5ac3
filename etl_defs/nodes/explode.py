"""`Flow.explode`: one record for each item of a list."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from etl_defs.contracts.readers.json import is_json
from etl_defs.database import Database
from etl_defs.engine.context import StepContext
from etl_defs.engine.failures.queries import error_sql, failures_of
from etl_defs.engine.handle import Handle
from etl_defs.errors import ConfigError, TransformError
from etl_defs.nodes.options import check_new_columns, extended
from etl_defs.plan.matching import require
from etl_defs.plan.step import ColumnSources, Step, passed_through
from etl_defs.sql import HIDDEN, Columns, aliased, case, literal, quote, rewrite
from etl_defs.sql.types import BIGINT, JSON, NULL_TYPE, TEXT, SqlType

_ITEMS = f"{HIDDEN}items"
_MARK = "\ufdd0"
"""Unicode keeps this code point for a program's own use."""


@dataclass(frozen=True)
class Explode(Step):
    operation = "explode"
    per_record = False
    filters = True

    column: str
    position: str | None
    """The column for each item's place in its list."""

    def __post_init__(self) -> None:
        if not isinstance(self.column, str):
            raise ConfigError("It takes the name of one column.")
        check_new_columns(*self._added)

    @property
    def purpose(self) -> str:
        return f"Makes a record of each item in {self.column}"

    @property
    def _added(self) -> Columns:
        return {} if self.position is None else {self.position: BIGINT}

    def shape(self, db: Database, inputs: Sequence[Columns]) -> Columns:
        require([self.column], inputs[0])
        type_ = inputs[0][self.column]
        if not type_.is_list and type_ not in (TEXT, JSON, NULL_TYPE):
            raise ConfigError(f'"{self.column}" is {type_}, but only a list or a JSON array has items.')
        columns = {**inputs[0], self.column: type_.item if type_.is_list else type_}
        return extended(columns, self._added, "Give the position another name.")

    def column_sources(self, inputs: Sequence[Columns], output: Columns) -> ColumnSources:
        return passed_through(inputs) | {name: {(0, self.column)} for name in self._added}

    def behaviour(self) -> dict[str, Any]:
        return {"column": self.column, "position": self.position}

    def execute(self, context: StepContext, records: Handle) -> Handle:
        db, column = context.db, quote(self.column)
        item_type = self.shape(db, [records.columns])[self.column]
        lists = f"SELECT *, {_as_list(column, records.columns[self.column])} AS {_ITEMS} FROM ({records.query})"
        is_no_list = "false"
        if not records.columns[self.column].is_list:
            lists = db.stage(lists).query
            is_no_list = f"{_ITEMS} IS NULL AND trim({column}::VARCHAR) NOT IN ('', 'null')"
        length = f"coalesce(len({_ITEMS}), 0)"
        failed, empty, items = db.row(
            f"SELECT count(*) FILTER ({is_no_list}), count(*) FILTER ({length} = 0), sum({length}) FROM ({lists})"
        )
        if failed:
            summary = literal(f'Column "{self.column}" is not a list')
            message = f"{summary} || ': ' || left({column}::VARCHAR, 200)"
            error = error_sql(TransformError, literal(f"{self.column}:list"), message, summary)
            context.failures.append(db.stage(failures_of(records, error, f"({lists}) WHERE {is_no_list}")).query)
        context.outcome.filtered = empty - failed

        outputs = {name: quote(name) for name in records.columns}
        outputs[self.column] = f"unnest({_ITEMS})::{item_type}"
        outputs |= dict.fromkeys(self._added, f"generate_subscripts({_ITEMS}, 1)")
        outputs |= {name: quote(name) for name in records.hidden}
        proven = {name: facts for name, facts in records.proven.items() if name != self.column}
        query = f"SELECT {aliased(outputs)} FROM ({lists})"
        return Handle.view(db, query, items or 0, records, schemaless=records.schemaless, proven=proven)


def _as_list(column: str, type_: SqlType) -> str:
    """Null for text that is no JSON array. The items of text are text, as a JSON file's own values are."""
    if type_.is_list:
        return column
    if type_ == NULL_TYPE:
        return "NULL::VARCHAR[]"
    # DuckDB's parser passes numbers through doubles. As marked strings, they keep every digit.
    text = f"{column}::VARCHAR"
    marked = rewrite(text, r'"((?:[^"\\]|\\.)*)"|(-?\d[\d.eE+-]*)', rf'"\1{_MARK}\2{_MARK}"', "g")
    numbers_restored = rewrite("__item::VARCHAR", rf'"{_MARK}([-+.\deE]+){_MARK}"', r"\1", "g")
    item = f"replace({numbers_restored}, {literal(_MARK * 2)}, '')"
    branches = {"json_type(__item) = 'NULL'": "NULL"}
    if type_ == TEXT:
        branches["json_type(__item) = 'VARCHAR'"] = f"replace(__item ->> '$', {literal(_MARK)}, '')"
    items = f"list_transform(json_extract({marked}, '$[*]'), lambda __item: {case(branches, item)})"
    return case({f"{is_json(text)} AND regexp_matches({text}, '^\\s*\\[')": items})
