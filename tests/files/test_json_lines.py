import pytest

from etl_defs.contracts import Column
from etl_defs.files import blocks


@pytest.fixture
def read_lines(read):
    return lambda text, *columns: read(text, *columns, file="data.jsonl")


def test_numbers_keep_their_digits(read_lines):
    text = '{"a":0.12345678901234567890}\n{"a":12345678901234567890123}\n{"a":[1.10,{"é":1E400}]}\n{"a":NaN}\n'
    assert read_lines(text, "a").rows == [
        ("0.12345678901234567890",),
        ("12345678901234567890123",),
        ('[1.10,{"é":1E400}]',),
        ("NaN",),
    ]


def test_typed_values_take_their_columns_spelling(read_lines):
    columns = (
        Column("n", "DECIMAL", decimal_char=",", group_char="."),
        Column("b", "BOOLEAN", true_values=("ja",)),
        Column("l", "VARCHAR[]", delimiter=";"),
        Column("t", "VARCHAR"),
    )
    text = '{"n":1.250}\n{"n":"1.250","b":true,"l":["x",2],"t":true}\n'
    assert read_lines(text, *columns).rows == [("1,250", None, None, None), ("1.250", "ja", "x;2", "true")]


def test_keys_may_come_late_or_in_any_order(read_lines, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_CELLS", 8)
    result = read_lines('\ufeff{"a":1}\r\n\r\n{}\n{"a":2}\n{"Late Key":"x","A":3}\n{"late_key":"y","b":""}', "a", "b")
    assert (result.names, result.lines) == (["a", "b", "Late Key"], [1, 3, 4, 5, 6])
    assert [row[::2] for row in result.rows] == [("1", None), (None, None), ("2", None), ("3", "x"), (None, "y")]


@pytest.mark.parametrize("line", ["[1]", "7", '{"a":', '{"a":1}{"a":2}', '{"a":1},', '{"a":"\\ud800"}', "[" * 100_000])
def test_a_line_that_is_no_object_is_an_error(read_lines, line):
    result = read_lines(f'{{"a":1}}\n{line}\n{{"a":3}}\n', "a")
    assert (result.faults, result.lines) == ([(2, None, "json", line)], [1, 2, 3])


def test_a_declared_key_twice_is_an_error(read_lines):
    assert read_lines('{"a":1,"A":2}\n', "a").faults == [(1, "a", "duplicate_column", '{"a":1,"A":2}')]


def test_a_number_is_no_date(read_lines):
    assert read_lines('{"a":44377}\n', Column("a", "DATE")).faults == [(1, "a", "type", "44377")]


def test_a_key_that_never_occurs_is_missing(read):
    assert read.refusal('{"a":1}\n', "a", "b", file="data.txt").problem == 'Column "b" is missing.'


def test_a_json_document_that_is_no_array_is_refused(read):
    assert "no JSON records" in read.refusal('{\n  "a": 1\n}\n', "a", file="data.json").problem
