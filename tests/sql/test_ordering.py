"""SQL may not order a file's numbers or dates while they are text."""

import json

import pytest

from etl_defs import Contract, FileSource, FunctionSource
from tests.engine.support import through

CSV = """amount,name,day,booked,zip,price,count
9.50,Zoe,31.01.2026,2026-01-31,08001,CHF 9.50,5
100,Ann,01.02.2026,2026-02-01,10115,CHF 100.00,10
n/a,42,,,,,
"""


@pytest.fixture
def file(tmp_path):
    (tmp_path / "in.csv").write_text(CSV)
    return FileSource(tmp_path / "in.csv")


def query(file, sql):
    return through(file, lambda flow, _: flow.graph.query("q", sql, {"t": flow}))


def is_refused(result):
    return result.error and "is still text" in result.report.error.message and not result["out"]


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT max(amount) FROM t",
        "SELECT min(price) FROM t",
        "SELECT max(day) FROM t",
        "SELECT max(COLUMNS(*)) FROM t",
        "SELECT max(split_part(price, ' ', 2)) FROM t",
        "WITH u AS (SELECT replace(amount, ',', '.') AS a FROM t) SELECT median(a) FROM u",
        "FROM t ORDER BY 1 DESC LIMIT 1",
        "FROM t ORDER BY ALL",
        "FROM t WHERE amount > '50'",
        "FROM t WHERE zip >= '9000'",
        "FROM t WHERE zip > count",
        "FROM t WHERE count BETWEEN '1' AND '7'",
        "FROM t WHERE amount = 10",
        "FROM t WHERE amount IN (10, 11)",
        "FROM t WHERE count >= ALL (SELECT count FROM t)",
        "FROM t QUALIFY row_number() OVER (ORDER BY day) = 1",
        "SELECT max(amount) OVER () FROM t",
        "SELECT arg_max(name, amount) FROM t",
        "SELECT first(name ORDER BY count) FROM t",
        "SELECT greatest(count, '7') FROM t",
        "SELECT list_sort(list(count)) FROM t",
        "SELECT list_max(list(count)) FROM t",
        "SELECT t.name FROM t ASOF JOIN t AS u ON t.day >= u.day",
    ],
)
def test_numbers_and_dates_are_not_ordered_as_text(file, sql):
    assert is_refused(query(file, sql))


@pytest.mark.parametrize(
    "sql",
    [
        "FROM t ORDER BY name, zip, booked",
        "FROM t WHERE name > 'M' AND booked >= '2026-01' AND zip BETWEEN '08000' AND '08999'",
        "FROM t WHERE amount = '100' OR count = 5 ORDER BY length(amount)",
        "SELECT max(TRY_CAST(amount AS DECIMAL(9, 2))), arg_max(amount, name), max(count::INTEGER) FROM t",
        "SELECT amount, count(*) FROM t GROUP BY amount ORDER BY amount::VARCHAR",
        "SELECT DISTINCT t.amount FROM t JOIN t AS u USING (amount)",
        "SELECT row_number() OVER (PARTITION BY amount ORDER BY name COLLATE nocase) FROM t",
    ],
)
def test_text_is_used_as_text(file, sql):
    assert query(file, sql)["out"]


@pytest.mark.parametrize(
    "nodes",
    [
        lambda flow: flow.filter("f", "amount > '50'"),
        lambda flow: flow.map("m", {"a": "trim(amount)"}).filter("f", "a < '50'"),
        lambda flow: flow.apply("a", lambda record: {"a": record["count"]}).map("m", {"b": "least(a, '7')"}),
        lambda flow: flow.group_by("g", by="name", aggregates={"most": "max(count)"}),
    ],
)
def test_text_stays_unconverted_until_a_contract(file, nodes):
    assert is_refused(through(file, lambda flow, _: nodes(flow)))


def test_a_contract_can_say_that_it_is_text(file):
    class Row(Contract):
        amount: str

    assert through(file, lambda flow, _: flow.validate("v", Row).filter("f", "amount < '2'")).column(
        "out", "amount"
    ) == ["100"]


def test_a_sum_of_text_advises_a_contract(file):
    assert "validate it against a contract" in query(file, "SELECT sum(amount) FROM t").report.error.message


ORDERS = [
    {"amount": "9.50", "items": [1, 2], "codes": ["9", "10"], "total": {"net": "9.5", "payer": "Zoe"}},
    {"amount": "100", "items": [30], "codes": ["7"], "total": {"net": "100", "payer": "Ann"}},
]


class Order(Contract):
    total: dict


@pytest.fixture
def lines(tmp_path):
    (tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, ORDERS)))
    return FileSource(tmp_path / "in.jsonl")


@pytest.mark.parametrize("sql", ["len(items)", "items[1]", "'3' IN items", "max(total ->> 'net')", "len(total)"])
def test_lists_and_objects_in_a_file_are_not_taken_for_text(lines, sql):
    assert is_refused(query(lines, f"SELECT {sql} FROM t"))


def test_a_cast_to_json_is_enough(lines):
    sql = "SELECT len(items::JSON) AS n, len(total ->> 'payer') AS m FROM t ORDER BY total ->> 'payer'"
    assert query(lines, sql)["out"] == [{"n": 1, "m": 3}, {"n": 2, "m": 3}]


@pytest.mark.parametrize("sql", ["max(amount)", "max(total.net)", "list_max(codes)", "min(codes[-1])"])
def test_text_from_python_is_unconverted_too(sql):
    assert is_refused(query(FunctionSource(lambda: ORDERS), f"SELECT {sql} FROM t"))


def test_the_other_fields_of_a_struct_are_free():
    sql = "SELECT max(total.payer) AS payer, max(len(codes)) AS n FROM t"
    assert query(FunctionSource(lambda: ORDERS), sql)["out"] == [{"payer": "Zoe", "n": 2}]


@pytest.mark.parametrize(
    ("sql", "refused"),
    [
        ("SELECT max(total ->> 'net') FROM t", True),
        ("SELECT max(t.total.net) FROM t", True),
        ("SELECT unnest(total ->> '$.*') FROM t", False),
        ("SELECT total -> 'net' AS net FROM t ORDER BY net", True),
        ("SELECT max(x ->> 'net') FROM (SELECT total AS x FROM t)", True),
        ("FROM t WHERE json_extract_string(total, '$.net') > '50'", True),
        ("SELECT max((total ->> 'net')::DECIMAL(9, 2)), max(total ->> 'payer'), max(len(total.net)) FROM t", False),
    ],
)
def test_text_out_of_json_is_unconverted(sql, refused):
    result = through(ORDERS, lambda flow, _: flow.graph.query("q", sql, {"t": flow.validate("v", Order)}))
    assert is_refused(result) if refused else result["out"]


def test_text_out_of_json_stays_unconverted():
    def nodes(flow, _):
        return flow.validate("v", Order).map("m", {"net": "total ->> 'net'"}).filter("f", "net > '50'")

    assert is_refused(through(ORDERS, nodes))
