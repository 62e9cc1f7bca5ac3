import json
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow.parquet as pq
import pytest

from etl_defs import LoadError, MemorySink, MemorySource, ValidationError, report_of, run
from pipelines.langfuse_sessions_daily.pipeline import langfuse_sessions_daily
from pipelines.orders_enriched_daily.pipeline import orders_enriched_daily
from pipelines.orders_from_files.pipeline import orders_from_files

GOOD = "o1,c1,10.00,2026-03-01T10:00+02:00"


@pytest.fixture
def launch(tmp_path):
    def launch(*orders, customers=("c1,First,gold", "c2,Second,silver")):
        (tmp_path / "orders.csv").write_text("\n".join(["order_id,customer_id,amount,created_at", *orders]))
        (tmp_path / "customers.csv").write_text("\n".join(["customer_id,name,tier", *customers]))
        files = {name: tmp_path / f"{name}.csv" for name in ("orders", "customers")}
        return run(orders_from_files, {**files, "out": tmp_path})

    return launch


@pytest.fixture
def rows(tmp_path):
    return lambda sink: pq.read_table(tmp_path / f"{sink}.parquet").to_pylist()


def test_the_sample_orders_take_every_path():
    sinks = {id: MemorySink() for id in ("orders_dead_letter", "caught_errors", "orders-fallback", "tier_summary")}
    report = run(orders_enriched_daily, connectors=sinks)

    def ids(sink):
        return [json.loads(envelope["raw"])["order_id"] for envelope in sinks[sink].records]

    assert (ids("orders_dead_letter"), ids("caught_errors")) == (["o4"], ["o6", "o7", "o8"])
    assert [(order["order_id"], order["amount"]) for order in sinks["orders-fallback"].records] == [("o8", 25000)]
    assert {row["tier"]: row["order_count"] for row in sinks["tier_summary"].records} == {
        "bronze": 1, "gold": 2, "silver": 1, "unknown": 1
    }  # fmt: skip
    assert (report.node("enriched_orders").written, report.metrics["enrich:unmatched"]) == (4, 1)


def test_every_order_of_a_file_ends_up_somewhere(launch, rows):
    huge = "big,c2,9999999999999999.99,2026-03-01"
    launch(GOOD, "o2,c1,1.005,2026-03-01", "o3,c1,-1,2026-03-01", huge, huge)

    [first] = (order for order in rows("enriched_orders") if order["order_id"] == "o1")
    assert (first["created_at"], first["customer_name"]) == (datetime(2026, 3, 1, 8, tzinfo=UTC), "First")
    assert [envelope["line"] for envelope in rows("orders_dead_letter")] == [3]
    assert [(envelope["error"]["nodeId"], envelope["line"]) for envelope in rows("caught_errors")] == [
        ("riepilogo-ordini", 4),
        ("riepilogo-ordini/per-tier", None),
    ]
    assert rows("tier_summary") == [{"tier": "gold", "order_count": 1, "total_amount": Decimal(10)}]

    assert launch(GOOD).status == "success"
    assert rows("orders_dead_letter") == rows("caught_errors") == []


def test_a_run_that_fails_keeps_the_old_output(launch, rows):
    launch(GOOD)
    with pytest.raises(ValidationError, match="line 3") as failure:
        launch("o2,c1,1,2026-03-01", customers=["c1,First,gold", "c1,Again,gold"])
    assert report_of(failure.value).error.node_id == "validate-customers"
    with pytest.raises(LoadError, match="keeps its old content"):
        launch("o2,c1,1,01.03.2026")
    assert [order["order_id"] for order in rows("enriched_orders")] == ["o1"]


def test_sessions_are_counted_by_project_with_no_database():
    def session(id, project, bookmarked):
        created = "2026-03-02T09:00:00Z"
        return {"id": id, "project_id": project, "created_at": created, "bookmarked": bookmarked, "public": False}

    sessions = MemorySource([session("s1", "a", True), session("s2", "a", False), session("s3", "b", False)])
    facts, day = MemorySink(), date(2026, 3, 2)
    run(langfuse_sessions_daily, {"day": day}, connectors={"sessions": sessions, "fact_session_daily": facts})
    assert sorted(tuple(fact.values()) for fact in facts.records) == [(day, "a", 2, 1, 0), (day, "b", 1, 0, 0)]
