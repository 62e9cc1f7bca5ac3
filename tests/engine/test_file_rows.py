"""Records from files: their lines, their malformed rows, and files that change."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from etl_defs import Contract, FileSource
from tests.engine.support import catching, guarded, refusing, run_graph, through


class Row(Contract):
    n: int
    note: str | None


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text('n,note\n1,"two\nlines"\n2,a,surplus\n\nx,b\n4,c\n5,d\n')
    return path


def places(result, sink="caught"):
    return sorted((envelope["line"], envelope["error"]["nodeId"]) for envelope in result[sink])


def test_a_malformed_row_fails_in_the_first_contract_and_each_error_has_its_line(file):
    def nodes(flow, sinks):
        tidy = flow.map("tidy", {"note": "upper(note)"}).filter("keep", "note <> 'A'")
        return tidy.validate("check", Row).apply("own", refusing(4))

    result = guarded(FileSource(file), nodes)

    assert (result.column("out"), result.counts("in")) == ([1, 5], (5, 5, 0, 0, 0))
    assert places(result) == [(4, "check"), (6, "check"), (7, "own")]
    assert {envelope["source"] for envelope in result["caught"]} == {str(file)}
    assert "2,a,surplus" in [raw.get("_unparsed") for raw in result.raws("caught")]


@pytest.mark.parametrize("note", ["a", '"a"', "a ", "\ta", "a\u00a0", '" a"'])
@pytest.mark.parametrize("pattern", ["plain.csv", "*.csv"])
def test_text_is_trimmed_wherever_its_only_space_stands(tmp_path, note, pattern):
    (tmp_path / "plain.csv").write_text(f'n,note\n1,""\n2,\n3,{note}\n')
    (tmp_path / "spaceless.csv").write_text("n,note\n4,a\n")

    result = through(FileSource(tmp_path / pattern), lambda flow, _: flow.validate("check", Row))

    assert [record["note"] for record in result["out"]][:3] == [None, None, "a"]


def test_text_that_a_map_pads_is_trimmed_although_its_file_has_no_space(tmp_path):
    (tmp_path / "rows.csv").write_text("n,note\n1,a\n")

    def nodes(flow, sinks):
        return flow.map("pad", {"note": "note || ' '"}).validate("check", Row)

    assert through(FileSource(tmp_path / "rows.csv"), nodes)["out"] == [{"n": 1, "note": "a"}]


def test_without_a_contract_it_fails_in_the_source(file):
    def declare(g, sinks):
        g.source("in", FileSource(file), dead_letter=sinks["rejects"]).sink("out", sinks["out"])

    result = run_graph(declare)

    assert (places(result, "rejects"), result.column("out")) == ([(4, "in")], ["1", "x", "4", "5"])


def test_a_malformed_row_is_never_restored_as_if_it_were_sound(file):
    def nodes(flow, sinks):
        flow, caught = flow.guard("guard")
        flow.validate("check", Row).discard()
        return caught.restore("restore", Row, dead_letter=sinks["rejects"])

    result = through(FileSource(file), nodes)

    assert (result["out"], places(result, "rejects")) == ([], [(4, "restore"), (6, "restore")])


def test_a_fatal_error_gives_the_first_line_with_its_column_and_rule(tmp_path):
    (tmp_path / "rows.csv").write_text("n,note\n1,a\nx,b\n2,c,d\n")
    message = through(FileSource(tmp_path / "rows.csv"), lambda f, s: f.validate("check", Row)).report.error.message

    assert all(words in message for words in ('Column "n"', "line 3 of", "n:type", "first of 2"))


def test_a_file_that_changes_during_the_run_is_fatal_under_any_guard(tmp_path):
    path = tmp_path / "rows.parquet"  # It is read in place, where a text file is read once.
    pq.write_table(pa.table({"n": [1]}), path)

    def rewrite(ctx, stats):
        pq.write_table(pa.table({"n": [2, 3]}), path)

    result = through(FileSource(path), lambda f, s: catching(f.map("map", {}, write_report=rewrite), "g", s["caught"]))

    assert (result.report.error.type, result["out"], result["caught"]) == ("ExtractError", [], [])
    assert "changed" in result.report.error.message
