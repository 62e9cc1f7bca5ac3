from pathlib import Path

import pytest
from pydantic import Field, create_model

from etl_defs import Contract, DeadLetterSink, FileSink, MemorySink, MemorySource, pipeline
from etl_defs.plan.document import document_of
from etl_defs.versions.difference import difference
from pipelines.orders_enriched_daily.graph import Customer, Order
from pipelines.orders_enriched_daily.pipeline import orders_enriched_daily, refuse_large_orders
from sub_pipelines.riepilogo_ordini.pipeline import EnrichedOrder, TierSummary, TierTotal, summary


def document(declared):
    return document_of(declared.plan(), Path.cwd())


@pipeline("orders-enriched-daily")
def orders_without_the_sub_pipeline(g):
    rejects = DeadLetterSink("orders_dead_letter", MemorySink())
    orders = g.source("orders", MemorySource([])).validate("validate-orders", Order, dead_letter=rejects)
    customers = g.source("customers", MemorySource([])).validate("validate-customers", Customer)
    enriched = orders.join("enrich", customers, on="customer_id", take={"customer_name": "name", "tier": "tier"})
    guarded, caught = enriched.guard("guard", include_raw_in_report=True)

    facts = guarded.validate("fact-contract", EnrichedOrder)
    saved = facts.sink("enriched_orders", MemorySink(refuse_large_orders))
    facts.group_by(
        "tier-summary",
        TierTotal,
        by={"tier": "coalesce(tier, 'unknown')"},
        aggregates={"order_count": "count(*)", "total_amount": "sum(amount)"},
    ).validate("tier-summary-contract", TierSummary).sink("tier_summary", MemorySink())

    errors = caught.log("log-errors")
    errors.sink("caught_errors", MemorySink())
    errors.born_in("recover-orders", saved).restore("restore-order", EnrichedOrder).sink(
        "orders-fallback", MemorySink()
    )


def test_extracting_the_sub_pipeline_swaps_three_nodes_for_four():
    changes = difference(document(orders_without_the_sub_pipeline), document(orders_enriched_daily))
    assert sorted(line for _, line in changes.lines()) == sorted(
        [
            "- node fact-contract",
            "- node tier-summary",
            "- node tier-summary-contract",
            "- edge guard -> fact-contract",
            "- edge fact-contract -> enriched_orders",
            "- edge fact-contract -> tier-summary",
            "- edge tier-summary -> tier-summary-contract",
            "- edge tier-summary-contract -> tier_summary",
            "+ node riepilogo-ordini",
            "+ node riepilogo-ordini/fatti",
            "+ node riepilogo-ordini/tier-summary",
            "+ node riepilogo-ordini/per-tier",
            "+ edge guard -> riepilogo-ordini",
            "+ edge riepilogo-ordini -> riepilogo-ordini/fatti",
            "+ edge riepilogo-ordini -> riepilogo-ordini/tier-summary",
            "+ edge riepilogo-ordini/fatti -> enriched_orders",
            "+ edge riepilogo-ordini/tier-summary -> riepilogo-ordini/per-tier",
            "+ edge riepilogo-ordini/per-tier -> tier_summary",
        ]
    )


def variant(
    sql="n > $least AND name <> 'a b'",
    least=0,
    help="",
    words="",
    model="Row",
    field=None,
    swapped=False,
    most=None,
    path="out.csv",
    tier="unknown",
    record_ids=False,
    sides=("left", "right"),
):
    fields = {"n": (int, Field(description=words, **field or {})), "name": (str, ...)}
    contract = create_model(model, __base__=Contract, **dict(reversed(fields.items()) if swapped else fields.items()))

    @pipeline("p", record_ids=record_ids)
    def declared(g):
        g.param("least", int, least, help=help)
        rejects = DeadLetterSink("rejects", MemorySink(), max_count=most, purpose=words)
        rows = g.source("in", MemorySource([]), name=words).validate("check", contract, dead_letter=rejects)
        rows.discard()
        flows = {side: g.source(side, MemorySource([])) for side in ("left", "right")}
        joined = flows[sides[0]].join("join", flows[sides[1]], on="n")
        joined.filter("keep", sql, purpose=words).sink("out", FileSink(path))
        for port in summary(joined, tier):
            port.discard()

    return document(declared)


@pytest.mark.parametrize(
    "edit",
    [
        {"words": "Other words"},
        {"help": "The least that is kept"},
        {"model": "Renamed"},
        {"sql": "n>$least  -- a comment\n    AND name <> 'a b'"},
    ],
)
def test_wording_and_layout_are_no_change(edit):
    assert not difference(variant(), variant(**edit))


@pytest.mark.parametrize(
    ("edit", "change"),
    [
        ({"sql": "n > $least AND name <> 'a  b'"}, ("keep", "sql", "n > $least AND name <> 'a b'")),
        ({"sql": "n >= $least AND name <> 'a b'"}, ("keep", "sql", "n > $least AND name <> 'a b'")),
        ({"least": None}, (None, "parameter least", "int, default 0")),
        ({"field": {"ge": 0}}, ("check", "column n", "BIGINT, required")),
        ({"swapped": True}, ("check", "order of columns", "n, name")),
        ({"most": 0}, ("rejects", "max_count", None)),
        ({"path": "out.parquet"}, ("out", "connector path", "out.csv")),
        ({"tier": "none"}, ("riepilogo-ordini", "parameter tier_mancante", '"unknown"')),
        ({"record_ids": True}, (None, "record ids", "false")),
    ],
)
def test_each_change_of_behaviour_is_named(edit, change):
    assert [found[:3] for found in difference(variant(), variant(**edit)).changes] == [change]


def test_a_rule_of_what_a_lookup_returns_is_a_change():
    def looking_up(least):
        rate = create_model("Rate", __base__=Contract, rate=(int, Field(ge=least)))

        @pipeline("p")
        def declared(g):
            orders = g.source("in", MemorySource([])).validate("check", Order)
            orders.lookup("rates", MemorySource([]), on="customer_id", returns=rate).discard()

        return document(declared)

    assert [change[:2] for change in difference(looking_up(0), looking_up(1)).changes] == [("rates", "column rate")]


def test_swapping_the_sides_of_a_join_is_a_change():
    changes = difference(variant(), variant(sides=("right", "left")))
    assert list(map(str, changes.edges_added)) == ["right -> join (left)", "left -> join (right)"]
