"""`explode` makes a record of each item of a list."""

from decimal import Decimal

import pytest

from etl_defs import ConfigError, Contract, FileSource
from tests.engine.support import Number, guarded, through


class Item(Contract):
    sku: str
    price: Decimal


class Line(Contract):
    id: int
    place: int
    items: Item


def test_items_keep_their_order_and_empty_lists_are_filtered():
    records = [{"id": 1, "n": [7, None, 8]}, {"id": 2, "n": []}, {"id": 3, "n": None}, {"id": 4, "n": [9]}]
    result = through(records, lambda flow, _: flow.explode("e", "n", position="place"))
    assert [tuple(each.values()) for each in result["out"]] == [(1, 7, 1), (1, None, 2), (1, 8, 3), (4, 9, 1)]
    assert result.counts("e") == (4, 4, 0, 0, 2)


def test_the_items_of_a_file_keep_their_digits_line_and_lineage(tmp_path):
    (tmp_path / "in.jsonl").write_text(
        '{"id": 1, "items": [{"sku": "a\\"1", "price": 12345678901234567.10}]}\n'
        '{"id": 2, "items": [{"sku": "b", "price": 1}, {"sku": "c", "price": "free"}]}\n'
        '{"id": 3, "items": "none"}\n'
        '{"id": 4, "items": []}\n'
    )
    source = FileSource(tmp_path / "in.jsonl")
    result = guarded(
        source, lambda f, _: f.explode("e", "items", position="place").validate("v", Line), record_ids=True
    )
    items = [{"sku": 'a"1', "price": Decimal("12345678901234567.10")}, {"sku": "b", "price": 1}]
    assert result.column("out", "items") == items
    failed = {
        (each["line"], each["error"]["context"]["recordId"], each["error"]["reason"]) for each in result["caught"]
    }
    assert failed == {(2, "in:2", "items:type"), (3, "in:3", "items:list")}
    assert result.counts("e") == (4, 3, 0, 1, 1)


def test_json_gives_json_and_text_gives_text():
    class Tagged(Contract):
        tags: list

    array = '[1.10, "2", null, "null", {"a": 1e3, "b": "7"}]'
    texts = through([{"tags": array}], lambda flow, _: flow.explode("e", "tags"))
    assert texts.column("out", "tags") == ["1.10", "2", None, "null", '{"a":1e3,"b":"7"}']
    documents = through([{"tags": array}], lambda flow, _: flow.validate("v", Tagged).explode("e", "tags"))
    assert documents.column("out", "tags") == ["1.10", '"2"', None, '"null"', '{"a":1e3,"b":"7"}']


def test_a_column_that_is_no_list_is_refused_when_building():
    with pytest.raises(ConfigError, match='"n" is BIGINT, but only a list'):
        through([], lambda flow, _: flow.validate("v", Number).explode("e", "n"))
