"""Integers and decimals give what Python's `decimal` gives, in pipelines and in deliveries."""

import random
import re
from contextlib import suppress
from decimal import ROUND_HALF_UP, Decimal, localcontext
from fractions import Fraction

import pyarrow as pa
import pytest

from etl_defs import Contract, MemorySource
from tests.deliveries import helpers as deliveries
from tests.engine.support import through

SCALES = {"a": 2, "b": 4, "c": 0, "d": 18}
TYPES = {"a": pa.decimal128(18, 2), "b": pa.decimal128(38, 4), "c": pa.int64(), "d": pa.decimal128(38, 18)}


def places(number):
    return -number.as_tuple().exponent


def rounded(number, scale, **how):
    return number.quantize(Decimal(1).scaleb(-scale), **how)


def product(x, y):
    both_are_quotients = min(places(x), places(y)) >= 15
    return rounded(x * y, max(places(x), places(y)), rounding=ROUND_HALF_UP) if both_are_quotients else x * y


def choosing(choose):
    return lambda x, y: rounded(choose(x, y), max(places(x), places(y)))


OPERATIONS = {
    "({} + {})": lambda x, y: x + y,
    "({} - {})": lambda x, y: x - y,
    "({} * {})": product,
    "coalesce({} / {})": lambda x, y: rounded(x / y, max(15, places(x))),  # The call ends the formula.
    "round({} / {}, 2)": lambda x, y: rounded(x / y, 2, rounding=ROUND_HALF_UP),
    "({} // {})": lambda x, y: x // y,
    "({} % {})": lambda x, y: x % y,
    "greatest({}, {})": choosing(max),
    "coalesce({}, {})": choosing(lambda x, y: x),
    "CASE WHEN c > 0 THEN {} ELSE {} END": None,
}


def expression(rng, depth):
    """SQL, and the function that computes it for a record."""
    if not depth:
        leaf = rng.choice([*SCALES, *SCALES, "3", "0.07"])
        return leaf, lambda record: Decimal(record.get(leaf, leaf))
    (left, x), (right, y) = expression(rng, depth - 1), expression(rng, rng.randrange(depth))
    spelling, operation = rng.choice(list(OPERATIONS.items()))

    def compute(record):
        if operation:
            return operation(x(record), y(record))
        scale = max(places(x(ONES)), places(y(ONES)))
        return rounded((x if record["c"] > 0 else y)(record), scale)

    return spelling.format(left, right), compute


ONES = {"a": Decimal("1234.57"), "b": Decimal("7.0131"), "c": 11, "d": rounded(Decimal("0.3719"), 18)}


def records(rng, count):
    def number(scale):
        units = rng.choice([0, *(rng.randint(-(10**digits), 10**digits) for digits in (1, 3, 4, 4, 5, 5))])
        return Decimal(units * 10 ** max(0, scale - 4)).scaleb(-scale) if scale else units

    return [{"id": id, **{name: number(scale) for name, scale in SCALES.items()}} for id in range(count)]


def expected(compute, given):
    """Each record's value by its id. One that divides by zero has none."""
    values = {}
    with localcontext(prec=100):
        for record in given:
            try:
                values[record["id"]] = compute(record)
            except ArithmeticError:
                continue
    return values


def case(seed):
    rng = random.Random(seed)
    while True:
        sql, compute = expression(rng, 2)
        given = records(rng, 25)
        skips_a_divisor = re.search(r"coalesce\(.*,", sql) and any(sign in sql for sign in "/%")
        if not skips_a_divisor and expected(compute, [{**ONES, "id": 0}]):
            return sql, given, expected(compute, given)


def source(given):
    return MemorySource(pa.Table.from_pylist(given, pa.schema({"id": pa.int64(), **TYPES})))


@pytest.mark.parametrize("seed", range(30))
def test_a_pipeline_computes_what_decimal_does(seed):
    sql, given, wanted = case(seed)
    result = through(source(given), lambda flow, sinks: flow.map("m", {"v": sql}, dead_letter=sinks["failed"]))
    assert {record["id"]: record["v"] for record in result["out"]} == wanted, sql
    assert len(result["failed"]) == len(given) - len(wanted)


def test_a_delivery_computes_what_decimal_does(tmp_path):
    rng = random.Random(1)
    given = [{**record, "c": record["c"] or 1} for record in records(rng, 60) if all(record.values())]
    drawn = [expression(rng, 2) for _ in range(40)]
    wanted = {sql: values for sql, compute in drawn if len(values := expected(compute, given)) == len(given)}
    assert len(wanted) > 20
    columns = [deliveries.money(name, **{"etl:scale": scale}) for name, scale in SCALES.items() if scale]
    fields = {f"v{position}": f"({sql})::VARCHAR" for position, sql in enumerate(wanted)}
    contract = {
        "sources": [{"role": "numbers", "schema": deliveries.table("id:integer", "c:integer", *columns)}],
        "entities": [{"name": "facts", "schema": deliveries.table("id:integer", *fields)}],
        "transformers": [{"name": "map", "entity": "facts", "from": "numbers", "map": fields}],
    }
    lines = [",".join(f"{Decimal(value):f}" for value in record.values()) for record in given]
    result = deliveries.check(tmp_path, contract, {"numbers.csv": "\n".join(["id,a,b,c,d", *lines])})
    assert not deliveries.messages(result)
    for field, (sql, values) in zip(fields, wanted.items(), strict=True):
        assert {id: Decimal(v) for id, v in deliveries.rows(tmp_path, "entities/facts", "id", field)} == values, sql


def formula(rng, depth):
    if not depth:
        return rng.choice(["a", "a", "b", "c", "-c", "12", "6", "0.07"])
    return f"({formula(rng, depth - 1)} {rng.choice('+-**///')} {formula(rng, rng.randrange(depth))})"


@pytest.mark.parametrize("seed", range(20))
def test_a_formula_is_rounded_once(seed):
    rng = random.Random(seed)
    sql, given, wanted = f"a / 12 * {formula(rng, 2)}", records(rng, 25), {}
    python = re.sub(r"[\d.]+", r"Fraction('\g<0>')", sql)
    for record in given:
        with suppress(ZeroDivisionError):
            values = {name: Fraction(value) for name, value in record.items()}
            wanted[record["id"]] = round(eval(python, {"Fraction": Fraction}, values), 15)
    result = through(source(given), lambda flow, sinks: flow.map("m", {"v": sql}, dead_letter=sinks["failed"]))
    assert {record["id"]: Fraction(record["v"]) for record in result["out"]} == wanted, sql


def test_averages_are_exact():
    given = records(random.Random(2), 97)
    aggregates = {name: f"avg({name})" for name in SCALES}
    [got] = through(source(given), lambda flow, _: flow.group_by("g", by=(), aggregates=aggregates))["out"]
    with localcontext(prec=100):
        means = {name: Decimal(sum(record[name] for record in given)) / len(given) for name in SCALES}
        assert got == {name: rounded(mean, max(15, SCALES[name])) for name, mean in means.items()}


PAIRS = [{"a": Decimal("2.01"), "b": 2, "f": 1e-20, "s": "x"}, {"a": Decimal("5.00"), "b": 3, "f": 2.0, "s": "y"}]


@pytest.mark.parametrize(
    ("query", "first"),
    [
        ("SELECT round(t.a / b, 2) FROM t GROUP BY a / b ORDER BY a / b", Decimal("1.01")),
        ("SELECT a / b AS q, q / 5 FROM t", Decimal("0.201")),
        ("SELECT avg(a) FILTER (b > 0) OVER (ORDER BY b DESC) FROM t ORDER BY b", Decimal("3.505")),
        ("SELECT (SELECT sum(a) / t.b FROM t AS u) FROM t ORDER BY b", Decimal("3.505")),
        ("SELECT sum(b) FROM t UNION ALL SELECT avg(a) FROM t ORDER BY 1", Decimal("3.505")),
        ("SELECT greatest(avg(a), sum(b) - 2) FROM t", Decimal("3.505")),
        ("SELECT median(a) FROM t", Decimal("3.505")),
        ("SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY a) FROM t", Decimal("3.505")),
        ("FROM (SELECT a, 'x' AS s FROM t) PIVOT (avg(a) FOR s IN ('x'))", Decimal("3.505")),
        ("SELECT [x / 4 FOR x IN [b]] FROM t", [Decimal("0.5")]),
        ("SELECT 1000000000 * (1 - a / 100) * (1 + b / 100) * (b / 4) FROM t", Decimal(499749000)),
        ("SELECT -(b * 1500000000) / (b / 8) FROM t", -12000000000),
        ("SELECT coalesce(z * 2, z / 2, a / b) FROM (SELECT *, NULL AS z FROM t)", Decimal("1.005")),
        ("SELECT round(100.03 / 12 * 6, 2) FROM t", Decimal("50.02")),
        ("SELECT floor(sum(b) / 15 * 3) FROM t", 1),
        ("SELECT a / 3 * 3, b / 3 + b / 6 FROM t GROUP BY a / 3 * 3, b / 3 + b / 6 ORDER BY 1", 1),
        ("SELECT (b * 10000000000000000000) / 10000000000000000000 * 10000000000000000000 FROM t", 2 * 10**19),
        ("SELECT a / b * 1e0 FROM t", 1.005),
        ("SELECT f / b FROM t", 5e-21),
        ("SELECT avg(f) FROM t", 1.0),
        ("SELECT hour(INTERVAL 1 DAY / b) FROM t", 12),
    ],
)
def test_a_query_is_exact_wherever_it_calculates(query, first):
    result = through(PAIRS, lambda flow, _: flow.graph.query("q", query, {"t": flow}))
    assert list(result["out"][0].values())[-1] == first


@pytest.mark.slow
def test_long_sql_is_exact_too():
    terms = " + ".join(f"a * {n} / b" for n in range(120))
    sums = ", ".join(f"sum(a * {n}) / {n} AS s{n}" for n in range(1, 20))
    query = f"SELECT {sums}, s1 / 2 AS half, min({terms}) AS least FROM t"
    [got] = through(PAIRS, lambda flow, _: flow.graph.query("q", query, {"t": flow}))["out"]
    assert list(got.values()) == [*[Decimal("7.01")] * 19, Decimal("3.505"), Decimal("1.005") * sum(range(120))]


def test_a_column_without_an_alias_keeps_its_name():
    result = through(PAIRS, lambda flow, _: flow.graph.query("q", "SELECT avg(a) FROM t", {"t": flow}))
    assert list(result["out"][0]) == ["avg(a)"]


@pytest.mark.parametrize(
    "sql", ["a / {}", "a / (a / {})", "b // {}", "a // {}", "a % {}", "f / {}", "f % {}", "fdiv(f, {})"]
)
def test_dividing_by_zero_fails_the_record(sql):
    columns = {"v": sql.format("(b - 2)")}
    result = through(PAIRS, lambda flow, sinks: flow.map("m", columns, dead_letter=sinks["failed"]))
    assert result.column("out", "b") == [3]
    assert "division by zero" in result.errors("failed", "message")[0].lower()


def test_the_length_of_json_counts_its_items():
    class Order(Contract):
        items: list[dict]
        notes: dict

    given = [{"items": [{"sku": "a"}, {"sku": "b"}], "notes": {"gift": "yes"}}]
    lengths = {"items": "len(items)", "notes": "length(notes)", "word": "len(notes.gift)"}
    result = through(given, lambda flow, _: flow.validate("v", Order).map("m", lengths))
    assert result["out"] == [{"items": 2, "notes": 1, "word": 3}]
