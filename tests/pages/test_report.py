import json

import pytest


@pytest.fixture
def report(reference):
    return json.loads((reference.root / "report.json").read_text())


def rows(text):
    _, table, _ = text.split("\n\n")
    return {node: cells for node, *cells in map(str.split, table.splitlines())}


def test_the_table_has_each_node_and_marks_the_slowest(reference, report):
    next(node for node in report["nodes"] if node["id"] == "enrich")["durationMs"] = 61_500
    text = reference.etl("report", "-", input=json.dumps(report))
    table = rows(text)
    assert text.startswith("orders-enriched-daily: partial in ")
    assert {node["id"] for node in report["nodes"]} <= table.keys()
    assert table["validate-orders"][:3] == ["8", "7", "1"]
    assert table["enrich"][-4:] == ["61.5", "s", "<-", "slowest"]
    assert text.count("slowest") == 1
    assert "guard caught 2 from riepilogo-ordini" in text


def test_a_failed_run_tells_its_error(reference):
    failed = reference.etl("run", "orders-from-files", "-porders=o.csv", "-pcustomers=[red]", "-pout=o", code=1)
    text = reference.etl("report", "-", input=json.dumps(json.JSONDecoder().raw_decode(failed)[0]))
    assert "failed" in " ".join(rows(text)["customers"])
    assert rows(text)["enrich"][-2:] == ["not", "completed"]
    assert "ExtractError in customers: No file matches [red]" in text


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_report_that_windows_saved_is_read(reference, report, tmp_path, encoding):
    (tmp_path / "report.json").write_text(json.dumps(report), encoding=encoding)
    assert "11 extracted, 12 written, 1 rejected, 3 caught" in reference.etl("report", tmp_path / "report.json")


@pytest.mark.parametrize(
    ("text", "cause"),
    [("", "not JSON"), ('{"runId": "1"}', "pipeline: Field required"), ('{"runningNodes": []}', "not ended")],
)
def test_another_file_is_refused(reference, text, cause):
    assert cause in reference.etl("report", "-", input=text, code=1)
