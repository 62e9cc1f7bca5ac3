import json
from pathlib import Path

import pytest

from etl_defs import Env, FileSink, FileSource, MemorySink, MemorySource, pipeline
from etl_defs.plan.document import document_of
from etl_defs.plan.mermaid import mermaid_of

ORDER = ["order_id", "customer_id", "amount", "created_at"]
ENRICHED = [*ORDER, "customer_name", "tier"]
TOTALS = ["tier", "order_count", "total_amount"]


@pytest.fixture(scope="module")
def plan(reference):
    return json.loads(reference.etl("plan", "orders-enriched-daily"))


def test_columns_are_propagated_where_known_and_left_out_elsewhere(plan):
    columns = {
        node["id"]: [column["name"] for column in node["columns"]] for node in plan["nodes"] if "columns" in node
    }
    assert columns == {
        "validate-orders": ORDER,
        "validate-customers": ["customer_id", "name", "tier"],
        **dict.fromkeys(["enrich", "guard", "riepilogo-ordini", "riepilogo-ordini/fatti", "enriched_orders"], ENRICHED),
        **dict.fromkeys(["riepilogo-ordini/tier-summary", "riepilogo-ordini/per-tier", "tier_summary"], TOTALS),
        **dict.fromkeys(["restore-order", "orders-fallback"], ENRICHED),
    }


def test_nodes_have_a_step_type_and_a_purpose(plan):
    nodes = {node["id"]: node for node in plan["nodes"]}
    assert len(nodes) == 18
    assert all(node["purpose"] for node in nodes.values())
    shown = ["orders", "validate-orders", "orders_dead_letter", "enrich", "guard", "tier_summary"]
    assert [nodes[id]["stepType"] for id in shown] == [
        "source",
        "transform",
        "dead-letter",
        "join",
        "try-catch",
        "sink",
    ]
    assert nodes["orders"]["connector"] == {"system": "memory"}


def test_edges_have_a_kind_and_their_port(plan):
    assert len(plan["edges"]) == 17
    assert [edge for edge in plan["edges"] if edge["kind"] != "data"] == [
        {"from": "validate-orders", "to": "orders_dead_letter", "kind": "dead-letter"},
        {"from": "guard", "to": "log-errors", "kind": "catch"},
    ]
    ports = {edge["to"]: edge["fromPort"] for edge in plan["edges"] if "fromPort" in edge}
    assert ports == {"enriched_orders": "fatti", "tier_summary": "per-tier"}


def test_an_instance_has_its_default_parameters(plan):
    (instance,) = plan["instances"]
    assert (instance["subPipeline"], instance["params"]) == ("riepilogo-ordini", {"tier_mancante": "unknown"})


def test_a_sub_pipeline_has_a_plan_of_its_own_nodes(reference):
    plan = json.loads(reference.etl("plan", "riepilogo-ordini"))
    assert [node["id"].rpartition("/")[2] for node in plan["nodes"]] == [
        "riepilogo-ordini",
        "tier-summary",
        "fatti",
        "per-tier",
    ]
    assert len(plan["edges"]) == 3


def test_an_unknown_name_gets_the_nearest(reference):
    assert 'Did you mean "orders-from-files"?' in reference.etl("plan", "orders-from-file", code=1)


def test_a_plan_holds_no_path_of_the_machine_and_no_secret(monkeypatch):
    monkeypatch.setenv("OUT", "/the/value")
    monkeypatch.setenv("PGPASSWORD", "bucket")

    @pipeline("p")
    def declared(g):
        g.param("rates", Path, Path("/project/rates.csv"))
        g.param("url", str, "postgresql://user:hunter22@db/shop")
        flow = g.source("in", FileSource("/project/data/in.csv"))
        flow.sink("out", FileSink(f"{Env('OUT')}/project/out.csv"))
        flow.sink("far", FileSink("s3://user:hunter22@bucket/project/far.csv"))

    document = document_of(declared.plan(), Path("/project"))
    assert [node["connector"]["path"] for node in document["nodes"]] == [
        "data/in.csv",
        "${env:OUT}/project/out.csv",
        "s3://user:***@bucket/project/far.csv",
    ]
    assert document["params"]["rates"]["default"] == "rates.csv"
    assert "hunter22" not in json.dumps(document)
    assert "OUT" in document["environment"]


def test_mermaid_frames_an_instance_and_dashes_error_edges(reference):
    lines = [
        line.strip() for line in reference.etl("plan", "orders-enriched-daily", "--format", "mermaid").splitlines()
    ]
    assert lines[0] == "flowchart TD"
    frame = lines[lines.index('subgraph n8_instance ["riepilogo-ordini"]') + 1 : lines.index("end")]
    assert frame == ['n8["riepilogo-ordini"]', 'n9["tier-summary"]', 'n10["fatti"]', 'n11["per-tier"]']
    assert [line for line in lines if "-.->" in line] == ['n2 -.->|"dead-letter"| n3', 'n7 -.->|"catch"| n14']
    assert sum("-->" in line for line in lines) == 15


def test_mermaid_keeps_names_as_text():
    @pipeline("p")
    def declared(g):
        g.query("end", "SELECT 1 AS one", {'"]<b>': g.source("in", MemorySource([]))}).sink("out", MemorySink())

    chart = mermaid_of(document_of(declared.plan(), Path()))
    assert 'n1 -->|"#34;#93;#60;b#62;"| n2' in chart
    assert 'n2["end"]' in chart
