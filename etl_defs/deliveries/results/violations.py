"""Violations as queries, so that none passes through Python however many there are."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TypeAlias

import pyarrow as pa

from etl_defs.database import Database
from etl_defs.deliveries.results.model import Violation
from etl_defs.engine.validation.checks import Broken
from etl_defs.spool import spooled
from etl_defs.sql import HIDDEN, aliased, literal, quote
from etl_defs.sql.types import BIGINT, BOOLEAN, TEXT

COLUMNS = {field.alias or name: BIGINT if name == "line" else TEXT for name, field in Violation.model_fields.items()}
IN_CELL = f"{HIDDEN}in_cell"
"""Whether `value` is still to be replaced by the delivered text at `role`, `file`, `line` and `column`."""

ViolationColumns: TypeAlias = Mapping[str, str]
"""Some columns of a violation, as SQL."""

AT_ROW: ViolationColumns = {"role": "_source", "file": "_file", "line": "_line"}
ROW_ORDER = "_source, _file, _line"


def texts(**values: str | None) -> dict[str, str]:
    """Constant columns. `class_` stands for `class`."""
    return {name.rstrip("_"): literal(value) for name, value in values.items()}


def showing(column: str, *, private: bool) -> ViolationColumns:
    """A column as the violation's value. Providers see that, so a private one goes into the detail."""
    return {"detail" if private else "value": f"{quote(column)}::VARCHAR"}


def select_violations(columns: ViolationColumns, source: str) -> str:
    """One violation for each row of `source`, which is all that follows `FROM`."""
    values = {"severity": "'error'", IN_CELL: "false", **columns}
    types = {**COLUMNS, IN_CELL: BOOLEAN}
    typed = {name: f"CAST({values.get(name, 'NULL')} AS {type_})" for name, type_ in types.items()}
    return f"SELECT {aliased(typed)} FROM {source}"


def broken_checks(
    broken: Broken, place: Callable[[str], ViolationColumns], common: ViolationColumns, private: Collection[str] = ()
) -> str:
    """For each row, in order, a violation for the first broken check of each cell.

    `place` says where a column's violation is, and with what value. No message quotes a `private` column.
    """
    each = []
    for check in broken.checks:
        own = {**(place(check.column) if check.column else {}), "rule": literal(check.rule), "cause": check.cause}
        if check.value:
            own |= {"value": check.value, "message": check.message}
        else:
            own["message"] = literal(check.summary) if check.column in private else check.message
        each.append(own)
    keys = dict.fromkeys(key for own in each for key in own)
    chosen = {key: broken.choose([own.get(key) for own in each], common.get(key)) for key in keys}
    return select_violations({**common, **chosen}, broken.first_in_each_cell())


def as_query(db: Database, violations: Sequence[Violation]) -> str:
    """For the few that are found in Python, such as a missing file."""
    schema = pa.schema({name: pa.int64() if type_ == BIGINT else pa.string() for name, type_ in COLUMNS.items()})
    table = pa.Table.from_pylist([violation.model_dump() for violation in violations], schema)
    return f"SELECT *, false AS {IN_CELL} FROM ({spooled(db, table)})"


def one_after_another(queries: Sequence[str]) -> str:
    return " UNION ALL ".join(f"FROM ({query})" for query in queries) or select_violations({}, "range(0)")
