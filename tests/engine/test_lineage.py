"""From an error back to the records that led to it."""

import json
from decimal import Decimal

from etl_defs import MemorySource
from pipelines.orders_enriched_daily.graph import Customer, Order
from sub_pipelines.riepilogo_ordini.pipeline import summary
from tests.engine.support import Number, catching, guarded, numbers, refusing, run_graph, through


def snapshots(envelope):
    return [json.loads(text) for text in envelope["guardSnapshots"]]


def test_a_refused_group_total_leads_back_to_exactly_that_groups_original_orders():
    huge = "9999999999999999.99"
    amounts = [("gold", huge), ("silver", "5.00"), ("gold", "-1.00"), ("gold", huge), (None, "7.00"), ("gold", "0.01")]
    orders = [
        {"order_id": f"o{n}", "customer_id": f"c-{tier}", "amount": amount, "created_at": "2026-03-02"}
        for n, (tier, amount) in enumerate(amounts, 1)
    ]
    customers = [{"customer_id": f"c-{tier}", "name": "A", "tier": tier} for tier in ("gold", "silver")]

    def declare(g, sinks):
        flow = catching(g.source("orders", MemorySource(orders)), "guard", sinks["caught"], guard_snapshots=True)
        known = g.source("customers", MemorySource(customers)).validate("check-customers", Customer)
        take = {"customer_name": "name", "tier": "tier"}
        ports = summary(flow.validate("check", Order).join("enrich", known, on="customer_id", take=take))
        ports.fatti.discard()
        ports.per_tier.sink("tiers", sinks["tiers"])

    result = run_graph(declare, record_ids=True)

    negative, total = result["caught"]
    assert (snapshots(negative), negative["error"]["context"]["recordId"]) == ([orders[2]], "orders:3")
    assert total["error"]["nodeId"] == "riepilogo-ordini/per-tier"
    assert snapshots(total) == [orders[0], orders[3], orders[5]]
    assert total["error"]["context"]["derivedFrom"] == ["orders:1", "orders:4", "orders:6"]
    assert result.column("tiers", "total_amount") == [Decimal("5.00"), Decimal("7.00")]
    assert "9999" not in result.report.to_json()


def test_lineage_reaches_through_a_group_of_groups_and_a_report_lists_the_first_100_ids():
    def nodes(flow, sinks):
        tens = flow.group_by("tens", by={"n": "n // 10"}, aggregates={})
        return tens.group_by("halves", by={"n": "n // 15"}, aggregates={}).apply("check", refusing(1))

    result = guarded(numbers(*range(300)), nodes, record_ids=True, guard_snapshots=True)

    [envelope], [listed] = result["caught"], result.report.node("guard").caught_errors
    assert snapshots(envelope) == numbers(*range(150, 300))
    assert envelope["error"]["context"]["derivedFrom"] == [f"in:{n}" for n in range(151, 301)]
    assert listed.context.derived_from == [f"in:{n}" for n in range(151, 251)]


def test_a_node_that_cannot_go_on_still_names_the_record_to_blame():
    def nodes(flow, sinks):
        return flow.map("shift", {"n": "n - 2"}).group_by("total", by={}, aggregates={"n": "sum(6 // n)"})

    result = guarded(numbers(1, 2, 3), nodes, record_ids=True, guard_snapshots=True)

    [envelope] = result["caught"]
    assert (envelope["lastConsumed"], snapshots(envelope)) == ('{"n":0}', numbers(2))
    assert result.report.error.context.record_id == "in:2"


def test_a_restored_record_keeps_its_id_and_its_original_for_the_next_guard():
    def nodes(flow, sinks):
        inner, caught = flow.map("double", {"n": "2 * n"}).guard("inner")
        caught.restore("restore", Number).apply("again", refusing(4)).sink("fallback", sinks["fallback"])
        caught.sink("inner-errors", sinks["inner"])
        return inner.apply("check", refusing(4))

    [envelope] = guarded(numbers(1, 2), nodes, record_ids=True, guard_snapshots=True)["caught"]

    assert (envelope["raw"], snapshots(envelope)) == ('{"n":4}', numbers(2))
    assert envelope["error"]["context"]["recordId"] == "in:2"


def test_no_function_or_sink_sees_the_lineage():
    result = through(numbers(1), lambda f, s: f.apply("keys", lambda record: {"keys": list(record)}), record_ids=True)

    assert result["out"] == [{"keys": ["n"]}]
