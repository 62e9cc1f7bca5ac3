"""Every value comes out as it went in: from Python, through staging, and back from an envelope."""

import itertools
import json
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import Enum
from typing import Annotated

import pyarrow as pa
import pytest
from pydantic import BeforeValidator, Field, create_model

from etl_defs import Contract, MemorySink, MemorySource
from etl_defs.contracts import Column, Schema
from etl_defs.database import Database, storable
from etl_defs.spool import RECORDS_PER_BATCH
from tests.engine.support import Number, catching, guarded, numbers, refusing, run_graph, through

VALUES = [
    "true",
    "(-9223372036854775808)::BIGINT",
    "18446744073709551615::UBIGINT",
    "99999999999999999999999999999999999999::HUGEINT",
    "'12345678901234567890.123456789012345678'::DECIMAL(38,18)",
    "0.1::DOUBLE + 0.2",
    "5e-324::DOUBLE",
    "0.1::FLOAT",
    "'nan'::DOUBLE",
    "'-inf'::DOUBLE",
    "''",
    "' \"null\" \\ ' || chr(0) || chr(10) || '😀'",
    "NULL::VARCHAR",
    "'\\x00\\xFF\\x5C'::BLOB",
    "DATE '0001-01-01'",
    "'infinity'::DATE",
    "TIME '23:59:59.999999'",
    "TIMETZ '12:00:00+02'",
    "TIMESTAMP '2026-03-02 09:15:00.000001'",
    "'2026-03-02 09:15:00.123456789'::TIMESTAMP_NS",
    "TIMESTAMPTZ '2026-03-02 09:15:00.5+01'",
    "-INTERVAL '1 month 2 days 3.000001 seconds'",
    "'8c1b6e2e-6a0f-4a53-9c1b-0e6f0e1b7d11'::UUID",
    """'{"a":1.10,"b":[null]}'::JSON""",
    "[1.10, NULL]",
    "['nan'::DOUBLE, 0.1]",
    "[['a, b', 'NULL'], [], NULL]",
    "{'amount': 0.1234567890123456789, 'at': DATE '2026-01-01', 'b\"lob': '\\xAA'::BLOB}",
    "MAP {1: 1.50, 2: NULL}",
]


@pytest.mark.parametrize("sql", VALUES)
def test_raw_restores_a_value_of_any_type_without_loss(sql):
    with Database() as db:
        [type_] = storable(db.columns(f"SELECT {sql} AS v")).values()
    contract = Schema("Same", (Column("v", type_, trim=False, missing_values=()),))

    def nodes(flow, sinks):
        flow, caught = flow.map("make", {"v": sql}).guard("guard")
        flow.filter("fail", "1 // n = 1").discard()
        caught.sink("errors", sinks["caught"])
        comparison = {"same": f"v IS NOT DISTINCT FROM {sql} AND v::VARCHAR IS NOT DISTINCT FROM ({sql})::VARCHAR"}
        return caught.restore("restore", contract).map("compare", comparison, drop="v")

    result = through(numbers(0), nodes)

    assert (result.report.error, result["out"]) == (None, [{"same": True}])
    json.loads(result["caught"][0]["raw"], parse_constant=lambda word: pytest.fail(f"{word} is not JSON"))


def test_a_decimal_is_restored_with_all_the_places_that_the_data_had():
    class Rate(Contract):
        n: Decimal

    def nodes(flow, sinks):
        flow, caught = flow.validate("check", Rate).guard("guard")
        saved = flow.sink("table", MemorySink(refusing(Decimal("0.123456789012"))))
        caught.sink("errors", sinks["caught"])
        return caught.born_in("refused", saved).restore("restore", Rate)

    assert through(numbers("0.123456789012"), nodes).column("out") == [Decimal("0.123456789012")]


def test_records_from_nodes_with_different_types_are_restored_together():
    def nodes(flow, sinks):
        flow, caught = flow.guard("guard")
        flow.apply("as-text", refusing("1")).validate("check", Number).apply("as-number", refusing(2)).discard()
        return caught.restore("restore", Number)

    assert through(numbers("1", "2", "3"), nodes)["out"] == numbers(1, 2)


class Tier(Enum):
    GOLD = "gold"


@pytest.mark.parametrize("in_batches", [False, True])
@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1, 2.5], [1.0, 2.5]),
        ([1, Decimal("2.50")], [Decimal(1), Decimal("2.5")]),
        ([None, date(2026, 1, 1)], None),
        ([{"a": 1, "b": None}, {"a": None, "b": [2]}], None),
        ([[], [1]], None),
        ([Tier.GOLD, "silver"], ["gold", "silver"]),
        ([datetime(2026, 1, 1), datetime(2026, 1, 1, tzinfo=UTC)], [datetime(2026, 1, 1, tzinfo=UTC)] * 2),
        ([2**53 + 1, 0.5], [Decimal(2**53 + 1), Decimal("0.5")]),
        ([2**70, 1], [Decimal(2**70), Decimal(1)]),
        ([Decimal("0.1"), 0.2], [Decimal("0.1"), Decimal("0.2")]),
        # No type holds both exactly, so a contract gets their text.
        ([Decimal(10**30), Decimal("0.123456789")], [str(10**30), "0.123456789"]),
        ([["a"], "b"], ['["a"]', "b"]),
    ],
)
def test_pythons_values_are_never_rounded_to_fit_one_column(values, expected, in_batches):
    first, second = numbers(*values)
    records = [first, pa.table({"n": pa.nulls(0)}), second] if in_batches else [first, second]

    column = through(records, lambda f, s: f).column("out")

    assert column == (expected or values)
    assert list(map(type, column)) == list(map(type, expected or values))


@pytest.mark.parametrize("between", [[], [pa.table({"n": pa.nulls(0)})]])
def test_documents_with_different_keys_get_them_all(between):
    result = through([{"n": {"a": 1}}, *between, {"n": {"b": [2]}}], lambda f, s: f)

    assert result.column("out") == [{"a": 1, "b": None}, {"a": None, "b": [2]}]


class Priced(Contract):
    n: int
    currency: str | None = Field("EUR", validation_alias="Währung")
    rate: Decimal | None = Decimal("1.5")


@pytest.mark.parametrize("place", [0, RECORDS_PER_BATCH + 1, 2 * RECORDS_PER_BATCH])
@pytest.mark.parametrize("made_by", ["source", "apply", "apply_batch"])
def test_a_key_that_whole_batches_lack_gets_its_default(place, made_by):
    records = numbers(*range(2 * RECORDS_PER_BATCH + 1))
    records[place] |= {"Währung": None, "rate": Decimal("0.25")}

    def nodes(flow, sinks):
        if made_by == "apply":
            flow = flow.apply("make", lambda record: records[record["n"]])
        if made_by == "apply_batch":
            flow = flow.apply_batch(
                "make",
                lambda batch: batch if place in batch["n"].to_pylist() else batch.select(["n"]),
                batch_size=RECORDS_PER_BATCH,
            )
        return flow.validate("check", Priced)

    given = records
    if made_by == "apply_batch":
        given = [{"Währung": "EUR", "rate": Decimal("1.5")} | record for record in records]
    assert through(given, nodes)["out"] == [Priced.model_validate(record).model_dump() for record in records]


GERMAN_DATE = {"type": "date", "format": "%d.%m.%Y"}


@pytest.mark.parametrize("place", [0, 2 * RECORDS_PER_BATCH])
@pytest.mark.parametrize(
    ("field", "usual", "odd"),
    [
        ({"type": "string"}, 1001, 2.5),
        ({"type": "string"}, 1001, float("nan")),
        ({"type": "string"}, Decimal("1.5"), Decimal("2.125")),
        ({"type": "boolean"}, 1, 0.5),
        ({"type": "boolean", "trueValues": ["ja"], "falseValues": ["nein"]}, True, "nein"),
        (GERMAN_DATE, date(2026, 1, 2), "n/a"),
        (GERMAN_DATE, date(2026, 1, 2), "03.01.2026"),
    ],
)
def test_a_value_of_another_type_changes_no_other_record(field, usual, odd, place):
    def checked(values):
        contract = {"fields": [{"name": "x", **field}]}
        records = [{"x": value} for value in values]
        return through(records, lambda f, s: f.validate("check", contract, dead_letter=s["bad"])).column("out", "x")

    [alone], before, after = checked([usual]), place, 2 * RECORDS_PER_BATCH - place

    assert checked([usual] * before + [odd] + [usual] * after) == [alone] * before + checked([odd]) + [alone] * after


def test_a_before_validator_gets_numbers_of_several_types_as_numbers():
    contract = create_model("Shown", n=(Annotated[str, BeforeValidator("{:.2f}".format)], ...))

    assert through(numbers(1, 2.5), lambda f, s: f.validate("check", contract)).column("out") == ["1.00", "2.50"]


def test_a_default_factory_is_called_for_each_record_that_lacks_its_key():
    counter = itertools.count()
    contract = create_model("Counted", n=(int | None, Field(default_factory=lambda: next(counter))))
    records = [{"other": 1}] * (RECORDS_PER_BATCH + 1) + numbers(None, -1)

    *made, null, given = through(records, lambda f, s: f.validate("check", contract)).column("out")

    assert (len(set(made) - {None}), null, given) == (RECORDS_PER_BATCH + 1, None, -1)


def test_half_of_a_character_is_refused_with_its_key():
    assert 'key "n" has half of a character' in through(numbers("\ud83d"), lambda f, s: f).report.error.message


def test_a_whole_number_among_floats_is_still_an_integer_to_a_contract():
    result = guarded(numbers(1, 2.5), lambda f, s: f.validate("check", Number))

    assert (result["out"], result.raws("caught")) == (numbers(1), numbers(2.5))


def test_a_column_of_nulls_fits_any_sql_also_once_it_is_staged():
    def nodes(flow, sinks):
        return flow.map("add", {"sum": "n + 1", "same": "n"}).filter("keep", "same").map("negate", {"n": "-same"})

    assert through(numbers(None), nodes, record_ids=True).counts("keep") == (1, 0, 0, 0, 1)


AWKWARD = ["select", 'a "b"', "it's", "a.b/c~d", "größe €", "l", "r", "f", "raw", "position", "file_row_number", "*"]


@pytest.mark.parametrize("name", AWKWARD)
def test_any_column_name_gets_through_every_kind_of_node(name):
    sql = '"' + name.replace('"', '""') + '"'
    contract = {"fields": [{"name": name, "type": "integer", "constraints": {"unique": True}}], "fieldsMatch": "subset"}

    def halt_at_three(record):
        refusing(3)({"n": record[name]})

    def declare(g, sinks):
        source = g.source("in", MemorySource({name: text} for text in ("1", "x", "0", "3", "1")))
        flow, caught = source.guard("guard", guard_snapshots=True)
        flow = flow.validate("check", contract).map("map", {name: f"{sql} * {sql} // {sql}"})
        flow = flow.filter("filter", f"{sql} > 0").apply("apply", lambda record: record)
        flow = flow.lookup("lookup", lambda keys: {}, on=name, returns=Number)
        totals = flow.group_by("group", by=name, aggregates={"count": "count(*)"})
        sinks["out"] = MemorySink(halt_at_three)
        table = flow.join("join", totals, on=name).sink("out", sinks["out"])
        caught.sink("errors", sinks["caught"])
        caught.born_in("refused", table).restore("restore", contract).sink("fallback", sinks["fallback"])

    result = run_graph(declare, record_ids=True)

    assert result.report.error is None
    assert (result["out"], result["fallback"]) == ([{name: 1, "n": None, "count": 1}], [{name: 3}])
    assert [json.loads(e["guardSnapshots"][0])[name] for e in result["caught"]] == ["x", "1", "0", "3"]


Extra = create_model("Extra", extra=(str, ...))
NODES = {
    "validate": lambda f: f.validate("node", Number),
    "map": lambda f: f.map("constant", {"one": "1"}).map("node", {"n": "n + one"}),
    "filter": lambda f: f.filter("node", "n > 0"),
    "apply": lambda f: f.apply("apply", refusing()).map("node", {"n": "n + 1"}),
    "batch": lambda f: f.apply_batch("batch", lambda batch: batch).validate("node", Number),
    "lookup": lambda f: f.lookup("node", lambda keys: 1 / 0, on="n", returns=Extra),
    "join": lambda f: f.join("node", f, on="n", take={"m": "n"}),
    "union": lambda f: f.graph.union("node", f, f),
    "group_by": lambda f: f.group_by("node", by={}, aggregates={"n": "sum(n)"}),
    "query": lambda f: f.graph.query("node", "SELECT n FROM t", {"t": f}),
}


@pytest.mark.parametrize("typed", [False, True])
@pytest.mark.parametrize("kind", NODES)
def test_no_records_are_no_error(kind, typed):
    def nodes(flow, sinks):
        sinks["out"] = MemorySink(refusing())
        return NODES[kind](flow.validate("check", Number) if typed else flow)

    result = guarded([], nodes)

    assert (result.report.error, result["out"], result["caught"]) == (None, [], [])
    assert result.report.node("node").started_at is None
    assert all(node.finished_at for node in result.report.nodes)


def test_an_empty_input_beside_a_full_one():
    def declare(g, sinks):
        full, empty = g.source("full", MemorySource(numbers(1))), g.source("empty", MemorySource([]))
        sinks["united"] = MemorySink(refusing(0))
        g.union("union", empty, full).sink("united", sinks["united"])
        full.join("join", empty, on="n", take="name").sink("joined", sinks["joined"])
        g.query("count", "SELECT count(*) AS n FROM t", {"t": empty}).sink("counted", sinks["counted"])

    result = run_graph(declare)

    assert (result["united"], result["joined"], result["counted"]) == (numbers(1), [{"n": 1, "name": None}], numbers(0))


def test_a_record_without_any_key_is_still_a_record():
    def nodes(flow, sinks):
        return catching(flow, "guard", sinks["caught"]).apply("same", lambda record: record).validate("check", Number)

    result = through([{}, {}], nodes)

    assert (result.raws("caught"), result.errors("caught", "reason")) == ([{}, {}], ["n:required"] * 2)
