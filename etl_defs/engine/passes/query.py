"""The SQL of a pass."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from etl_defs.engine.passes.stage import Stage
from etl_defs.engine.passes.writer import carried
from etl_defs.sql import HIDDEN, ROW, Columns, aliased, case, quote
from etl_defs.sql.types import BIGINT, TEXT, SqlType

STOP = f"{HIDDEN}stop"
"""Null for a record that has passed every stage, and otherwise the code of what stopped it first."""
_ORDER = f"{HIDDEN}order"


def failed_at(number: int) -> int:
    return 2 * number


def filtered_at(number: int) -> int:
    return 2 * number + 1


def stop_after(number: int) -> str:
    return f"{STOP}_{number}"


def unmatched_at(number: int) -> str:
    return f"{HIDDEN}unmatched_{number}"


def failing_at(number: int) -> str:
    """For a record that fails at this stage, a list with one struct: the record as it came in, and the evidence.

    A null list costs next to nothing, where a null struct would cost as much for each field as a value does.
    """
    return f"{HIDDEN}failing_{number}"


class PassQuery(NamedTuple):
    sql: str
    failing: Mapping[int, Columns]
    """The fields of each `failing_at` column."""


def hidden_types(hidden: Sequence[str], source: Columns) -> dict[str, SqlType]:
    """Those that a stage adds to the source's are text."""
    return {name: source.get(name, TEXT) for name in hidden}


def pass_query(
    source: str, types: Columns, stages: Sequence[Stage], kept: Columns | None, fed: Sequence[str] = ()
) -> PassQuery:
    """One row for each of `source`, with `STOP` and the stages' own columns.

    It has no `WHERE`, so that each count is one of rows that were seen, and so that DuckDB moves no expression.
    With `kept`, it also has those columns of the last stage, and the failing records.
    The `fed` columns of the source reach each stage until one has computed a column.
    """
    order = [_ORDER] if kept is not None and any(stage.shuffles for stage in stages) else []
    query = f"SELECT *, row_number() OVER () AS {_ORDER} FROM ({source})" if order else source
    stop, notes, failing = None, list[str](), {}
    for number, stage in enumerate(stages):
        if not stage.counts and not stage.changes_columns:
            continue
        query = _judged(query, stage, number, stop)
        stop = stop_after(number)
        fed = () if stage.computed else fed
        outputs = {**stage.outputs, **{name: name for name in (*fed, *order, *notes, stop)}}
        if stage.unmatched:
            notes.append(unmatched_at(number))
            outputs[notes[-1]] = notes[-1]
        if stage.fails and kept is not None:
            entered = stage.records.columns | hidden_types(stage.records.hidden, types) or {ROW: BIGINT}
            failing[number] = entered | dict.fromkeys(stage.evidence, BIGINT)
            record = _packed(failing[number], {ROW: "NULL", **stage.evidence})
            notes.append(failing_at(number))
            outputs[notes[-1]] = case({f"{stop} = {failed_at(number)}": f"[{record}]"})
        query = f"SELECT {aliased(outputs)} FROM ({query})"
    results = {name: _as_carried(quote(name), type_) for name, type_ in (kept or {}).items()}
    results |= {name: name for name in notes} | {STOP: stop or "NULL::SMALLINT"}
    return PassQuery(f"SELECT {aliased(results)} FROM ({query}){f' ORDER BY {_ORDER}' if order else ''}", failing)


def passing_view(query: str, stage: Stage, *, stops_any: bool) -> str:
    """The records that a cheap stage passes on, for running it again."""
    if not stops_any and not stage.changes_columns:
        return query
    stopped = " OR ".join(f"({test})" for test in (stage.fails, stage.filters) if test)
    condition = f" WHERE ({stopped}) IS NOT TRUE" if stops_any else ""
    return f"SELECT {aliased(stage.outputs) or f'NULL AS {ROW}'} FROM {_working(query, stage, stage.values)}{condition}"


def failing_view(query: str, stage: Stage) -> str:
    entered = {name: quote(name) for name in (*stage.records.columns, *stage.records.hidden)} or {ROW: "NULL"}
    rows = _working(query, stage, stage.values)
    return f"SELECT {aliased({**entered, **stage.evidence})} FROM {rows} WHERE {stage.fails}"


def _judged(query: str, stage: Stage, number: int, stop: str | None) -> str:
    """The stage's input, with its working columns and its verdict."""

    def if_going(value: str) -> str:
        return case({f"{stop} IS NULL": value}) if stop else value

    verdicts = {f"{stop} IS NOT NULL": stop} if stop else {}
    for test, code in ((stage.fails, failed_at(number)), (stage.filters, filtered_at(number))):
        if test:
            verdicts[test] = f"{code}::SMALLINT"
    judged = {stop_after(number): case(verdicts, "NULL::SMALLINT")}
    if stage.unmatched:
        judged[unmatched_at(number)] = if_going(stage.unmatched)
    values = {name: if_going(value) for name, value in stage.values.items()} if stage.may_raise else stage.values
    if not stage.counts:  # `timing` knows a stage by its verdict, which DuckDB would otherwise optimise away.
        return f"FROM {_working(query, stage, {**values, **judged})}"
    return f"SELECT *, {aliased(judged)} FROM {_working(query, stage, values)}"


def _working(query: str, stage: Stage, values: Mapping[str, str]) -> str:
    for columns in filter(None, (stage.groundwork, values)):
        query = f"SELECT *, {aliased(columns)} FROM ({query})"
    return f"({query}) {stage.joined}"


def _packed(types: Columns, values: Mapping[str, str]) -> str:
    fields = (f"{quote(name)} := {_as_carried(values.get(name, quote(name)), type_)}" for name, type_ in types.items())
    return f"struct_pack({', '.join(fields)})"


def _as_carried(value: str, type_: SqlType) -> str:
    return f"CAST({value} AS {carried(type_)})"
