"""The drawn graph, in a browser."""

from itertools import combinations

import pytest
from playwright.sync_api import expect

from tests.pages.project import Project

INSTANCE = '[data-closed="riepilogo-ordini"]'
INNER = '[data-node="riepilogo-ordini/tier-summary"]'


@pytest.fixture
def page(tab, reference):
    tab.goto(reference.url("orders-enriched-daily"))
    return tab


def holders(page):
    return page.locator(".card[data-record]").evaluate_all("all => all.map(c => c.dataset.node ?? c.dataset.closed)")


def journey(page):
    """The boxes that hold the record after each press of the right arrow key."""
    page.keyboard.press("ArrowRight")
    steps = [holders(page)]
    for _ in range(int(page.locator("#caption b").inner_text().split()[-1]) - 1):
        page.keyboard.press("ArrowRight")
        steps.append(holders(page))
    return [" ".join(step) for step in steps]


def test_an_instance_is_one_closed_box_with_its_parameters_and_ports(page):
    expect(page.locator(INNER)).to_be_hidden()
    expect(page.locator(INSTANCE)).to_contain_text('tier_mancante = "unknown"')
    expect(page.locator(f"{INSTANCE} .ports .badge")).to_have_text(["fatti", "per-tier"])
    page.locator(INSTANCE).get_by_role("link").click()
    expect(page.locator("header")).to_contain_text("sub-pipeline")
    expect(page.locator(INNER)).to_be_visible()

    page.get_by_role("link", name="orders-from-files").click()
    expect(page.locator("h1")).to_have_text("orders-from-files")
    expect(page.locator(INNER)).to_be_visible()


def test_an_instance_opens_by_double_click_and_the_address_keeps_that(page):
    page.locator(INSTANCE).dblclick(position={"x": 60, "y": 15})
    expect(page.locator(INNER)).to_be_visible()
    expect(page.locator(INSTANCE)).to_be_hidden()
    assert page.url.endswith("?instance=riepilogo-ordini")


def test_an_instance_opens_and_closes_by_keyboard(page):
    page.locator(f"{INSTANCE} .title").focus()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator(INNER)).to_be_visible()
    page.keyboard.press("Shift+Tab")
    page.keyboard.press("Enter")
    expect(page.locator(INNER)).to_be_hidden()
    expect(page.locator(f"{INSTANCE} .title")).to_be_focused()


def test_a_link_opens_a_nested_instance_and_those_around_it(tab, reference):
    tab.goto(reference.url("nightly-sales") + "?instance=figures/refund-totals")
    expect(tab.locator('[data-node="figures/refund-totals/sum"]')).to_be_visible()
    expect(tab.locator('[data-closed="figures/revenue-totals"]')).to_be_visible()


def test_error_edges_and_no_others_are_dashed(page):
    dashed = page.locator(".edge").evaluate_all(
        "all => all.filter(e => getComputedStyle(e.firstChild).strokeDasharray != 'none').map(e => e.dataset.to)"
    )
    assert dashed == ["orders_dead_letter", "log-errors"]
    expect(page.locator(".edge")).to_have_count(14)


def test_the_right_arrow_key_moves_a_record_one_step(page):
    assert journey(page) == [
        "orders",
        "validate-orders",
        "enrich",
        "guard",
        "riepilogo-ordini",
        "enriched_orders tier_summary",
    ]
    page.keyboard.press("ArrowLeft")
    assert holders(page) == ["riepilogo-ordini"]


def test_play_moves_a_record_to_the_sinks_and_stops(page):
    page.clock.install()
    page.get_by_role("button", name="Play").click()
    assert holders(page) == ["orders"]
    expect(page.get_by_role("button", name="Pause")).to_be_visible()
    page.clock.run_for(20_000)
    assert holders(page) == ["enriched_orders", "tier_summary"]
    expect(page.locator(".token")).to_have_count(2)
    expect(page.get_by_role("button", name="Play")).to_be_visible()


@pytest.mark.parametrize(
    ("node", "after"),
    [
        ("validate-orders", ["orders_dead_letter"]),
        ("validate-customers", []),
        ("riepilogo-ordini/per-tier", ["guard", "log-errors", "caught_errors recover-orders"]),
        (
            "enriched_orders",
            ["guard", "log-errors", "caught_errors recover-orders", "restore-order", "orders-fallback"],
        ),
    ],
)
def test_a_failing_record_takes_its_own_route(page, node, after):
    page.select_option("#journey", label=f"A record that fails in {node}")
    assert journey(page)[-len(after) - 2 :] == [node, node, *after]


def test_finding_a_node_opens_its_instance_and_shows_its_sql(page):
    page.get_by_label("Find a node").fill("tier-sum")
    page.keyboard.press("Enter")
    expect(page.locator(INNER)).to_be_visible()
    expect(page.locator(".panel")).to_contain_text("coalesce(tier, $tier_mancante)")
    page.keyboard.press("Escape")
    expect(page.locator(".panel .help")).to_be_visible()


def test_a_graph_of_100_nodes_fits_and_no_cards_overlap(tab, reference):
    def boxes():
        return tab.locator(".card:visible").evaluate_all("all => all.map(c => c.getBoundingClientRect().toJSON())")

    tab.goto(reference.url("nightly-sales"))
    assert tab.locator(".viewport").evaluate("v => v.scrollWidth <= v.clientWidth && v.scrollHeight <= v.clientHeight")
    tab.goto(reference.url("nightly-sales") + "?instance=figures/refund-totals&instance=figures/revenue-totals")
    assert len(boxes()) == 100
    for a, b in combinations(boxes(), 2):
        assert a["right"] < b["left"] or b["right"] < a["left"] or a["bottom"] < b["top"] or b["bottom"] < a["top"]


def test_zooming_and_dragging_keep_the_selection(page):
    guard = page.locator('[data-node="guard"]')
    guard.click()
    fitted = guard.bounding_box()
    page.get_by_label("Zoom in").click(click_count=3)
    zoomed = guard.bounding_box()
    assert zoomed["width"] > 1.9 * fitted["width"]

    page.mouse.move(zoomed["x"] - 20, zoomed["y"])
    page.mouse.down()
    page.mouse.move(zoomed["x"] - 20, zoomed["y"] - 100, steps=4)
    page.mouse.up()
    assert guard.bounding_box()["y"] == pytest.approx(zoomed["y"] - 100, abs=2)
    expect(page.locator(".panel h3").first).to_have_text("guard")
    page.get_by_label("Fit the whole graph").click()
    assert guard.bounding_box() == fitted


def test_a_phone_needs_no_sideways_scrolling(page):
    page.set_viewport_size({"width": 390, "height": 800})
    page.wait_for_function("() => document.documentElement.scrollWidth <= innerWidth")
    page.locator('[data-node="guard"]').click()
    expect(page.locator(".panel")).to_contain_text("Protects")


def test_a_path_too_long_for_the_layout_library_is_drawn_in_a_line(tab, tmp_path):
    project = Project(tmp_path, "chain")
    project.write(
        "chain.py",
        """
        from etl_defs import MemorySink, MemorySource, pipeline

        @pipeline("chain")
        def chain(g):
            flow = g.source("in", MemorySource([]))
            for number in range(2000):
                flow = flow.filter(f"step{number}", "true")
            flow.sink("out", MemorySink())
        """,
    )
    project.etl("docs", "--out", "site")

    tab.goto(project.url("chain"), timeout=120_000)
    tab.fill("#find", "step1999")
    tab.keyboard.press("Enter")

    expect(tab.locator('[data-node="step1999"]')).to_be_in_viewport()
    expect(tab.locator("#details h3")).to_have_text("step1999")
    expect(tab.locator(".edge")).to_have_count(2001)
