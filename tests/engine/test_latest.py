"""`latest` keeps each key's newest record."""

from etl_defs import FileSource
from tests.engine.support import through


def test_the_newest_record_of_each_key_stays_in_its_place():
    rows = [
        (1, 5, "old"),
        (2, None, "undated"),
        (1, 7, "tie"),
        (None, 1, "a"),
        (2, 0, "b"),
        (None, 2, "c"),
        (1, 7, "d"),
    ]
    records = [dict(zip(("k", "at", "tag"), row, strict=True)) for row in rows]
    result = through(records, lambda flow, _: flow.latest("l", key="k", by="at"))
    assert (result.column("out", "tag"), result.counts("l")) == (list("abcd"), (7, 4, 0, 0, 3))


def test_numbers_that_are_still_text_do_not_decide(tmp_path):
    (tmp_path / "in.csv").write_text("k,revision\n1,10\n1,9\n")
    result = through(FileSource(tmp_path / "in.csv"), lambda flow, _: flow.latest("l", key="k", by="revision"))
    assert '"revision" is still text' in result.report.error.message


def test_a_source_without_records_has_no_columns_to_miss():
    assert through([], lambda flow, _: flow.latest("l", key="k", by="at")).report.status == "success"
