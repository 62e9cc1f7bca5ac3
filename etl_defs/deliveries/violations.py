"""Violations as queries, so that none passes through Python however many there are."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

import pyarrow as pa

from etl_defs.contracts import Check
from etl_defs.database import Database
from etl_defs.deliveries.result import Violation
from etl_defs.spool import Spool
from etl_defs.sql import HIDDEN, aliased, any_of, literal, quote
from etl_defs.sql.expressions import case

COLUMNS = {
    field.alias or name: "BIGINT" if name == "line" else "VARCHAR" for name, field in Violation.model_fields.items()
}
IN_CELL = f"{HIDDEN}in_cell"
"""Whether `value` is still to be replaced by the delivered text at `role`, `file`, `line` and `column`."""

Says: TypeAlias = Mapping[str, str]
"""Some columns of a violation, as SQL."""

AT_ROW: Says = {"role": "_source", "file": "_file", "line": "_line"}
ROW_ORDER = "_source, _file, _line"

_TEST = f"{HIDDEN}test"


class Test(NamedTuple):
    broken: str
    says: Says
    symptom: str | None = None

    @classmethod
    def of(cls, check: Check, place: Says, *, private: bool) -> "Test":
        """The message about a private field quotes no value."""
        message = literal(check.summary) if private else check.message
        says = {**place, "rule": literal(check.rule), "cause": check.cause, "message": message}
        return cls(check.broken, says, check.prefilter)


def texts(**values: str | None) -> dict[str, str]:
    """Constant columns. `class_` stands for `class`."""
    return {name.rstrip("_"): literal(value) for name, value in values.items()}


def showing(column: str, *, private: bool) -> Says:
    """A column as the violation's value. Providers see that, so a private one goes into the detail."""
    return {"detail" if private else "value": f"{quote(column)}::VARCHAR"}


def select_violations(says: Says, source: str) -> str:
    """One violation for each row of `source`, which is all that follows `FROM`."""
    values = {"severity": "'error'", IN_CELL: "false", **says}
    types = {**COLUMNS, IN_CELL: "BOOLEAN"}
    typed = {name: f"CAST({values.get(name, 'NULL')} AS {type_})" for name, type_ in types.items()}
    return f"SELECT {aliased(typed)} FROM {source}"


def any_broken(cells: Sequence[Sequence[Test]]) -> str:
    return f"({any_of(test.symptom or test.broken for tests in cells for test in tests)}) IS TRUE"


def broken_somewhere(db: Database, rows: str, cells: Sequence[Sequence[Test]]) -> list[list[Test]]:
    """The tests that a row breaks. DuckDB would take long to plan the messages of all the others."""
    flags = ", ".join(f"bool_or({test.broken})" for tests in cells for test in tests)
    broken = iter(db.row(f"SELECT {flags} FROM ({rows})") if flags else ())
    return [[test for test in tests if next(broken)] for tests in cells]


def failed_tests(rows: str, cells: Sequence[Sequence[Test]], common: Says) -> str:
    """For each row, in order, a violation for the first broken test of each cell."""
    tests: list[Test] = []
    firsts = []
    for own in filter(None, cells):
        whens = (f"WHEN {test.broken} THEN {number}" for number, test in enumerate(own, len(tests)))
        firsts.append(f"CASE {' '.join(whens)} END")
        tests += own
    says = dict(common)
    for key in dict.fromkeys(key for test in tests for key in test.says):
        choices = {f"{_TEST} = {number}": test.says[key] for number, test in enumerate(tests) if key in test.says}
        says[key] = case(choices, common.get(key))
    broken = f"list_filter([{', '.join(firsts)}]::INTEGER[], lambda {_TEST}: {_TEST} IS NOT NULL)"
    return select_violations(says, f"(SELECT *, unnest({broken}) AS {_TEST} FROM ({rows}) WHERE {any_broken(cells)})")


def as_query(db: Database, violations: Sequence[Violation]) -> str:
    """For the few that are found in Python, such as a missing file."""
    schema = pa.schema({name: pa.int64() if type_ == "BIGINT" else pa.string() for name, type_ in COLUMNS.items()})
    spool = Spool(db)
    spool.add(pa.Table.from_pylist([violation.model_dump() for violation in violations], schema))
    return f"SELECT *, false AS {IN_CELL} FROM ({spool.finish()})"


def one_after_another(queries: Sequence[str]) -> str:
    return " UNION ALL ".join(f"FROM ({query})" for query in queries) or select_violations({}, "range(0)")
