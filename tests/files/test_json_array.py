"""JSON arrays. The oracle is Python's `json`."""

import json
import random

import pytest

from etl_defs.contracts import Column
from etl_defs.files.formats import json_array

PIECES = ['"', "\\", "\\\\", ",", "[", "]", "{", "}", "\n", "é", "😀", "a", '\\"']


@pytest.mark.parametrize("chunk", [3, 7, 1 << 20])
@pytest.mark.parametrize("indent", [None, 2])
def test_an_array_gives_the_records_that_json_does(read, monkeypatch, chunk, indent):
    monkeypatch.setattr(json_array, "BLOCK_BYTES", chunk)
    rng = random.Random(chunk)
    texts = ["".join(rng.choices(PIECES, k=rng.randint(1, 6))) for _ in range(30)]
    records = [{"text": text, "nested": {"list": [text, [n]]}} for n, text in enumerate(texts)]
    result = read(json.dumps(records, indent=indent, ensure_ascii=bool(indent)), "text", "nested", file="a.json")
    assert [{"text": text, "nested": json.loads(nested)} for text, nested in result.rows] == records
    assert result.lines == list(range(1, 31))


@pytest.mark.parametrize("indent", [None, 2])
def test_an_array_may_be_named_like_json_lines(read, indent):
    assert read(json.dumps([{"n": 1}, {"n": 2}], indent=indent) + "\n", "n", file="a.jsonl").rows == [("1",), ("2",)]


def test_an_array_on_the_first_of_several_lines_is_a_bad_record(read):
    result = read('[{"n": 1}]\n{"n": 2}\n', "n", file="a.jsonl")
    assert result.rows == [(None,), ("2",)]
    assert [fault[:3] for fault in result.faults] == [(1, None, "json")]


def test_numbers_keep_their_digits_and_a_bad_item_fails_alone(read):
    result = read('\ufeff [{"n": 12345678901234567890.10}, 7, {"n": 1,}, {"n": null}]\n', "n", file="export")
    assert result.rows == [("12345678901234567890.10",), (None,), (None,), (None,)]
    assert [fault[:3] for fault in result.faults] == [(2, None, "json"), (3, None, "json")]


@pytest.mark.parametrize(
    "text", ['[{"n": 1}, {"n": 2}', '[{"n": 1}] [{"n": 2}]', '[{"n": "1}, {"n": 2}]', '[{"n": "1\n"}]', '[{"n": 1}}']
)
def test_a_damaged_array_is_refused(read, text):
    assert read.refusal(text, "n", file="a.json").rule == "json"


def test_an_empty_array_is_an_empty_table(read):
    result = read(" [ ]\n", "a", "b", file="a.json")
    assert (result.names, result.rows) == (["a", "b"], [])


def test_arrays_of_values_have_a_header(read):
    amount = Column("amount", "DECIMAL", decimal_char=",")
    result = read('[["Amount", "id"],\n [1.50, "a"], [2], {"id": 1}]', "id", amount, file="a.json")
    assert (result.names, result.rows[0]) == (["amount", "id"], ("1,50", "a"))
    assert [fault[:3] for fault in result.faults] == [(3, None, "too_few_fields"), (4, None, "json")]
    assert read("[[1, 2]]", "a", "b", file="a.json", dialect={"header": False}).rows == [("1", "2")]
