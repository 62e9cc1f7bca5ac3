"""A pipeline's own functions: over a record, over a batch, and in a contract."""

from decimal import Decimal
from functools import partial, wraps

import pyarrow.compute as pc
import pytest
from pydantic import field_validator

from etl_defs import CancelledError, ConfigError, Contract, EtlError, TransformError
from tests.engine.support import Number, guarded, numbers, refusing, through


def test_a_function_changes_drops_or_fails_each_record():
    def halve(record):
        if record["n"] % 2:
            raise TransformError(f"{record['n']} is odd", reason="odd")
        return {"half": record["n"] // 2} if record["n"] else None

    result = through(numbers(4, 3, 0, 8), lambda f, s: f.apply("halve", halve, dead_letter=s["rejects"]))

    assert result["out"] == [{"half": 2}, {"half": 4}]
    assert result.raws("rejects") == numbers(3)
    assert result.errors("rejects", "message") == ["3 is odd"]
    assert result.counts("halve") == (4, 2, 1, 0, 1)
    assert (result.report.status, result.report.rejected_reasons) == ("partial", {"odd": 1})


def test_raw_is_the_record_as_it_entered_whatever_the_function_did_to_it():
    def spoil(record):
        record["n"] = "x" if record["n"] == 2 else record["n"]
        return record

    result = guarded(numbers(1, 2), lambda f, s: f.apply("spoil", spoil, Number))

    assert (result["out"], result.raws("caught")) == (numbers(1), numbers(2))
    assert result.errors("caught", "reason") == ["n:type"]


@pytest.mark.parametrize("error", [KeyError, ValueError, ConnectionError, MemoryError, SystemExit])
def test_an_exception_that_is_no_etl_error_is_fatal_under_any_guard(error):
    result = guarded(numbers(1, 2), lambda f, s: f.apply("bug", refusing(2, error=error), dead_letter=s["rejects"]))

    assert result.error == ("TransformError", "bug")
    assert result["out"] == result["caught"] == result["rejects"] == []


def test_cancellation_is_never_a_records_error():
    result = guarded(numbers(1, 2), lambda f, s: f.apply("stop", refusing(2, error=CancelledError)))

    assert (result.error, result["caught"]) == (("CancelledError", "stop"), [])


@pytest.mark.parametrize(
    ("returned", "words"),
    [(7, "not a int"), ({1: 2}, "keys name its columns"), ({"a": 1, "A": 2}, "differ only in letter case")],
)
def test_a_result_that_is_no_record_is_named(returned, words):
    result = guarded(numbers(1), lambda f, s: f.apply("wrong", lambda record: returned))

    assert result.error == ("ConfigError", "wrong")
    assert words in result.report.error.message


def test_a_decimal_and_a_column_of_nulls_keep_their_types():
    class Priced(Contract):
        price: Decimal
        count: int | None

    def nodes(flow, sinks):
        same = flow.validate("check", Priced).apply("same", lambda record: record)
        return same.map("types", {"price": "typeof(price)", "count": "typeof(count)"})

    [types] = through([{"price": "1.50", "count": None}], nodes)["out"]

    assert (types["price"][:10], types["count"]) == ("DECIMAL(38", "BIGINT")


def test_a_batch_function_may_change_the_number_of_records():
    sizes = []

    def evens(batch):
        sizes.append(batch.num_rows)
        return batch.filter(pc.equal(pc.bit_wise_and(batch["n"], 1), 0))

    result = through(numbers(*range(5)), lambda f, s: f.apply_batch("evens", evens, batch_size=2))

    assert (result.column("out"), sizes) == ([0, 2, 4], [2, 2, 1])
    assert result.counts("evens") == (5, 3, 0, 0, 2)


def test_halving_finds_the_records_that_a_batch_function_refuses():
    calls = []

    def check(batch):
        calls.append(batch.num_rows)
        for record in batch.to_pylist():
            refusing(17, 900)(record)
        return batch

    result = guarded(numbers(*range(1024)), lambda f, s: f.apply_batch("check", check))

    assert result.raws("caught") == numbers(17, 900)
    assert result.column("out") == [n for n in range(1024) if n not in (17, 900)]
    assert len(calls) <= 2 * 2 * 10


def test_a_batch_function_must_return_a_batch():
    result = guarded(numbers(1), lambda f, s: f.apply_batch("wrong", lambda batch: batch.to_pylist()))

    assert (result.error, result["caught"]) == (("ConfigError", "wrong"), [])
    assert "not a list" in result.report.error.message


class Code(Contract):
    n: int

    @field_validator("n", mode="before")
    @classmethod
    def without_prefix(cls, text):
        if not text.startswith("#"):
            raise ValueError("no prefix")
        return text[1:]

    @field_validator("n")
    @classmethod
    def doubled(cls, n):
        if n == 13:
            raise ValueError("unlucky")
        return 2 * n


def test_validators_that_cannot_compile_run_in_python_around_the_checks_in_sql():
    result = guarded(numbers("#13", "#x", "7", "#4"), lambda f, s: f.validate("check", Code))

    assert result["out"] == numbers(8)
    assert dict(zip((raw["n"] for raw in result.raws("caught")), result.errors("caught", "reason"), strict=True)) == {
        "#13": "n:value_error",
        "#x": "n:type",
        "7": "n:value_error",
    }


def test_the_first_failure_is_the_earliest_record_whichever_part_of_the_contract_it_breaks():
    result = guarded(numbers("#1", "#13", "#x", "7"), lambda f, s: f.validate("check", Code), mode="circuit-breaker")

    assert result.raws("caught") == numbers("#13")


@pytest.mark.parametrize("node", ["apply", "lookup"])
def test_a_value_that_python_cannot_hold_fails_its_record_alone(node):
    def nodes(flow, sinks):
        days = flow.map("days", {"day": "if(n = 1, 'infinity', '2026-03-01')::DATE"}, drop="n")
        if node == "apply":
            return days.apply("python", lambda record: {"n": record["day"].day})
        return days.lookup("python", lambda keys: {key: {"n": key.day} for key in keys}, on="day", returns=Number)

    result = guarded(numbers(1, 2), nodes)

    assert (result.column("out"), result.raws("caught")) == ([1], [{"day": "infinity"}])
    assert result.errors("caught", "reason") == ["day: does not fit"]


def doubled(record, factor=2):
    record["n"] *= factor


class Doubler:
    def __call__(self, record):
        if not record["n"]:
            return
        record["n"] *= 2


@pytest.mark.parametrize(
    "function",
    [doubled, partial(doubled, factor=3), Doubler(), Doubler().__call__, wraps(doubled)(lambda r: doubled(r))],
)
@pytest.mark.parametrize("method", ["apply", "apply_batch", "lookup"])
def test_a_function_that_returns_nothing_is_refused(method, function):
    options = {"on": "n", "returns": Number} if method == "lookup" else {}
    with pytest.raises(ConfigError, match="returns nothing"):
        through(numbers(1), lambda flow, _: getattr(flow, method)("f", function, **options))


def test_a_function_that_only_changes_its_record_writes_nothing():
    result = through(numbers(1, 2), lambda flow, _: flow.apply("f", lambda record: record.update(n=0)))
    assert result.error == ("ConfigError", "f")


def test_a_function_may_filter_every_record():
    def large(record):
        record["n"] *= 2
        return record if record["n"] > 10 else None

    assert through(numbers(1, 2), lambda flow, _: flow.apply("f", large)).counts("f") == (2, 0, 0, 0, 2)


def test_a_batch_that_is_bisected_counts_once():
    def refuse_two(batch, ctx):
        ctx.count("seen", batch.num_rows)
        if 2 in batch["n"].to_pylist():
            raise EtlError("not 2")
        return batch

    result = through(
        numbers(1, 2, 3, 4), lambda flow, sinks: flow.apply_batch("f", refuse_two, dead_letter=sinks["no"])
    )
    assert result.report.metrics["f:seen"] == 3


def test_a_missing_key_is_named_unless_it_could_be_a_value():
    def message(function):
        return through([{"name": "S3CRET"}], lambda flow, _: flow.apply("a", function)).report.error.message

    assert 'There is no key "nmae"' in message(lambda record: {"n": record["nmae"]})
    assert "S3CRET" not in message(lambda record: {"n": {}[record["name"]]})


def test_a_missing_key_is_named_if_the_plan_has_such_a_column():
    def nodes(flow, _):
        renamed = flow.validate("v", Number).map("m", {"nr": "n"}, drop="n")
        return renamed.apply("a", lambda record: {name: record[name] for name in Number.model_fields})

    assert 'There is no column "n". Did you mean "nr"?' in through([{"n": 1}], nodes).report.error.message
