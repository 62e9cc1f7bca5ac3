"""Pipelines as assets in somebody's own jobs, under Dagster's stock executors."""

import sqlite3
from contextlib import closing
from datetime import date
from pathlib import Path
from types import ModuleType

import dagster as dg
import pytest

import etl_defs as etl
from etl_defs.deliveries import contract_pipeline
from etl_defs.orchestration.history import events_of, logged_reports
from etl_defs.orchestration.triggers.ended_runs import alert_sensor, housekeeping_sensor
from pipelines.orders_enriched_daily.pipeline import orders_enriched_daily
from tests.orchestration import shop

LEDGER = Path(__file__).parents[2] / "pipelines/monthly_ledger"
NO_TELEMETRY = {"telemetry": {"enabled": False}}
ORDERS = dg.AssetKey(["shop", "orders"])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ETL_STAGING", str(tmp_path / "staging"))
    monkeypatch.setenv("ETL_REPORTS", "reports")
    yield tmp_path
    assert list(tmp_path.glob("staging/*/*")) == []


@pytest.fixture
def instance():
    with dg.DagsterInstance.ephemeral(settings=NO_TELEMETRY) as instance:
        yield instance


@pytest.fixture
def shared_instance(folder):
    (folder / "home").mkdir()
    with dg.DagsterInstance.local_temp(str(folder / "home"), NO_TELEMETRY) as instance:
        yield instance


def materialize(instance, assets, **options):
    return dg.materialize(assets, instance=instance, raise_on_error=False, **options)


def params(pipeline, **values):
    return {"ops": {f"{pipeline}_pipeline": {"config": values}}}


def materialized(result):
    events = (event.materialization for event in result.all_events if event.is_step_materialization)
    return {each.asset_key.to_user_string(): {k: v.value for k, v in each.metadata.items()} for each in events}


def checks(result):
    events = (event for event in result.all_events if event.event_type == dg.DagsterEventType.ASSET_CHECK_EVALUATION)
    return {event.event_specific_data.check_name: event.event_specific_data for event in events}


def red_steps(instance, result):
    return {event.step_key for event in events_of(instance, result.run_id, dg.DagsterEventType.STEP_FAILURE)}


def saved_reports():
    return sorted(path.parent.name for path in Path("reports").glob("*/*.json"))


def tick(instance, sensor, cursor=None):
    with dg.build_sensor_context(instance, cursor) as context:
        return sensor.evaluate_tick(context).cursor


@pytest.mark.parametrize("executor", ["in process", pytest.param("multiprocess", marks=pytest.mark.slow)])
def test_an_asset_two_pipelines_and_a_downstream_asset_run_together(executor, request, capfd):
    if executor == "in process":
        instance = request.getfixturevalue("instance")
        result = materialize(instance, shop.ASSETS)
        assert result.output_for_node("dashboard") == [("eu", 1200)]
    else:
        instance = request.getfixturevalue("shared_instance")
        result = dg.execute_job(dg.reconstructable(shop.everything), instance)

    assert result.success
    assert {name: report.status for name, report in etl.dagster_reports(result).items()} == {
        "clean": "partial",
        "totals": "success",
    }
    assert saved_reports() == ["clean", "totals"]
    assert capfd.readouterr().out.count('"reportSchemaVersion"') == 2
    assert materialized(result).keys() == {
        "raw_orders",
        "shop/orders",
        "clean/rejects",
        "totals/by-region",
        "dashboard",
    }
    tags = instance.get_run_by_id(result.run_id).tags
    assert (tags["etl/status"], tags["etl/health"], tags["etl/status/totals"]) == ("partial", "warning", "success")
    assert "424242" not in "".join(map(dg.serialize_value, instance.all_logs(result.run_id)))


def test_an_asset_has_its_place_counts_columns_and_check(instance):
    result = materialize(instance, shop.ASSETS)
    orders, rejects, totals = map(materialized(result).get, ("shop/orders", "clean/rejects", "totals/by-region"))

    assert [orders[key] for key in ("dagster/uri", "dagster/row_count", "rejected")] == ["clean.parquet", 2, 1]
    assert [column.name for column in orders["dagster/column_schema"].columns] == ["id", "region", "amount"]
    assert (rejects["dagster/row_count"], len(list(Path().glob(rejects["dagster/uri"])))) == (1, 1)
    assert totals["dagster/column_lineage"].deps_by_column == {
        "region": [dg.TableColumnDep(ORDERS, "region")],
        "total": [dg.TableColumnDep(ORDERS, "amount")],
    }
    check = checks(result)["valid"]
    assert (check.asset_key, check.passed, check.severity.name) == (ORDERS, False, "WARN")
    assert [value.value for key, value in check.metadata.items() if key.startswith("reason amount:")] == [1]
    assert check.description == "1 failed: amount:exclusiveMinimum (1)"
    spec = shop.ASSETS[1].get_asset_spec(ORDERS)
    assert (spec.owners, [dep.asset_key for dep in spec.deps]) == (["team:Data_platform"], [shop.raw_orders.key])


@pytest.mark.parametrize("selection", [None, ["raw/raw_orders", "raw/clean/rejects"]])
def test_assets_take_the_prefix_and_group_that_a_loader_gives_them(instance, selection):
    module = ModuleType("module")
    module.raw, module.clean = shop.raw_orders, shop.ASSETS[1]
    loaded = dg.load_assets_from_modules([module], key_prefix="raw", group_name="landing")
    result = materialize(instance, loaded, selection=selection)

    assert result.success
    assert materialized(result).keys() == {"raw/raw_orders", "raw/shop/orders", "raw/clean/rejects"}
    assert checks(result)["valid"].asset_key == ORDERS.with_prefix("raw")
    assert {spec.group_name for assets in loaded for spec in assets.specs} == {"landing"}


def test_an_asset_says_what_it_is_and_a_contract_above_no_sink_checks_the_main_one():
    @etl.pipeline("p")
    def described(g):
        """Keeps the orders."""
        rows = g.source("rows", etl.MemorySource([]))
        valid = rows.validate("valid", shop.Order, dead_letter=etl.DeadLetterSink("rejects", etl.MemorySink()))
        guarded, caught = valid.guard("guard")
        caught.sink("errors", etl.MemorySink())
        guarded.sink("kept", etl.MemorySink())
        guarded.sink("copy", etl.MemorySink(), purpose="For the auditors")
        rows.validate("aside", shop.Order).discard()

    assets = etl.assets(described, group_name="sales")
    assert {spec.key.path[1]: spec.description for spec in assets.specs} == {
        "rejects": "Keeps the rejected records",
        "errors": "Keeps the errors that a guard has caught",
        "kept": "Keeps the orders.",
        "copy": "For the auditors",
    }
    assert {key.name: key.asset_key.path[1] for key in assets.check_keys} == {"valid": "kept", "aside": "kept"}
    assert set(assets.group_names_by_key.values()) == {"sales"}


def test_column_lineage_follows_joins_lookups_and_queries(instance):
    class Rate(etl.Contract):
        rate: int

    @etl.pipeline("p")
    def joined(g):
        orders = g.source("orders", etl.MemorySource([{"customer": 1, "amount": 2, "currency": "EUR"}]))
        customers = g.source("customers", etl.MemorySource([{"id": 1, "name": "A"}]))
        rates = etl.MemorySource([{"currency": "EUR", "rate": 3}])
        rows = orders.join("named", customers, on={"customer": "id"}, take={"who": "name"})
        rows = rows.lookup("rates", rates, on="currency", returns=Rate)
        g.query("worth", "SELECT who, amount * rate AS worth, 1 AS one FROM t", {"t": rows}).sink(
            "out", etl.MemorySink()
        )

    lineage = materialized(materialize(instance, [etl.assets(joined)]))["p/out"]["dagster/column_lineage"]
    found = {
        name: [(dep.asset_key.path[1], dep.column_name) for dep in deps]
        for name, deps in lineage.deps_by_column.items()
    }
    assert found == {"who": [("customers", "name")], "worth": [("orders", "amount"), ("rates", "rate")]}


def test_the_users_io_manager_is_left_alone(instance):
    seen = []

    class Spy(dg.IOManager):
        def handle_output(self, context, obj):
            seen.append(context.asset_key.to_user_string())

        def load_input(self, context):
            raise AssertionError

    assert materialize(instance, shop.ASSETS, resources={"io_manager": Spy()}).success
    assert seen == ["raw_orders", "dashboard"]


@pytest.mark.parametrize("executor", ["in process", pytest.param("multiprocess", marks=pytest.mark.slow)])
def test_a_node_that_fails_is_red_and_stops_what_is_downstream(executor, shared_instance):
    config = params("clean", fault="raise")
    if executor == "in process":
        result = materialize(shared_instance, shop.ASSETS, run_config=config)
    else:
        result = dg.execute_job(dg.reconstructable(shop.everything), shared_instance, config)

    assert red_steps(shared_instance, result) == {"clean_pipeline.sabotage"}
    assert materialized(result).keys() == {"raw_orders", "clean/rejects"}
    assert (etl.dagster_reports(result)["clean"].error.node_id, saved_reports()) == ("sabotage", ["clean"])
    assert shared_instance.get_run_by_id(result.run_id).tags["dagster/retry_strategy"] == "FROM_ASSET_FAILURE"


@pytest.mark.slow
def test_a_sink_that_commits_while_another_fails_is_counted(shared_instance):
    result = dg.execute_job(dg.reconstructable(shop.racing), shared_instance)
    report = etl.dagster_reports(result)["race"]
    assert (report.error.node_id, report.node("slow").written) == ("refusing", 1)
    assert materialized(result).keys() == {"race/first", "race/slow"}


@pytest.mark.slow
def test_sensors_report_a_step_that_was_killed_in_a_users_job(shared_instance):
    told, plans = [], {"clean": shop.clean.plan()}
    alerting = alert_sensor(etl.alert(told.append), plans)
    sensors = [alerting, housekeeping_sensor(plans), alerting]
    cursors = [tick(shared_instance, sensor) for sensor in sensors]
    result = dg.execute_job(dg.reconstructable(shop.everything), shared_instance, params("clean", fault="kill"))
    for sensor, cursor in zip(sensors, cursors, strict=True):
        tick(shared_instance, sensor, cursor)

    before_housekeeping, report = told
    assert before_housekeeping.error == report.error
    assert (report.error.node_id, "SIGKILL" in report.error.message) == ("sabotage", True)
    assert (report.status, report.extracted, saved_reports()) == ("failed", 3, ["clean"])
    assert logged_reports(shared_instance, result.run_id) == {"clean": report}
    assert shared_instance.get_run_by_id(result.run_id).tags["etl/status"] == "failed"


@pytest.mark.parametrize("guarded", [False, True])
def test_a_contract_that_fails_the_run_is_an_error_and_a_red_step(instance, guarded):
    caught = etl.MemorySink()

    @etl.pipeline("strict")
    def strict(g):
        rows = g.source("rows", etl.MemorySource([{"id": 1, "region": "eu", "amount": -1}]))
        if guarded:
            rows, errors = rows.guard("guard", mode="circuit-breaker")
            errors.sink("errors", caught)
        rows.validate("valid", shop.Order).map("twice", {"n": "id * 2"}).sink("kept", etl.MemorySink())

    with pytest.raises(dg.Failure) as raised:
        dg.materialize([etl.assets(strict)], instance=instance)
    assert etl.report_of(raised.value).error.node_id == "valid"

    result = materialize(instance, [etl.assets(strict)])
    assert (checks(result)["valid"].passed, checks(result)["valid"].severity.name) == (False, "ERROR")
    assert "strict_pipeline.valid" in red_steps(instance, result)
    assert materialized(result).keys() == ({"strict/errors"} if guarded else set())
    assert not any(event.is_step_success for event in result.events_for_node("strict_pipeline.kept"))


def test_one_selected_asset_runs_the_whole_pipeline_and_a_check_alone_is_refused(instance):
    assets = etl.assets(orders_enriched_daily)
    result = materialize(instance, [assets], selection=[dg.AssetKey(["orders-enriched-daily", "tier_summary"])])
    assert result.success
    assert materialized(result).keys() == {key.to_user_string() for key in assets.keys}
    assert len(checks(result)) == len(assets.check_keys)

    result = materialize(instance, [assets], selection=dg.AssetSelection.all_asset_checks())
    assert "Materialize the asset" in etl.dagster_reports(result)["orders-enriched-daily"].error.message
    assert not materialized(result)


def test_a_partition_gives_its_day_and_a_range_is_refused(instance):
    @etl.pipeline("daily", partitions=etl.Daily("day", since=date(2026, 3, 1)))
    def daily(g):
        g.source("one", etl.MemorySource([{"n": 1}])).sink("file", etl.FileSink(f"{g.param('day', date)}.csv"))

    result = materialize(instance, [etl.assets(daily)], partition_key="2026-03-02")
    assert materialized(result)["daily/file"]["dagster/uri"] == "2026-03-02.csv"
    assert instance.get_materialized_partitions(dg.AssetKey(["daily", "file"])) == {"2026-03-02"}

    days = {"dagster/asset_partition_range_start": "2026-03-03", "dagster/asset_partition_range_end": "2026-03-04"}
    result = materialize(instance, [etl.assets(daily)], tags=days)
    assert "one partition" in etl.dagster_reports(result)["daily"].error.message


def test_two_sinks_cannot_overwrite_one_file(instance):
    @etl.pipeline("twice")
    def twice(g):
        rows = g.source("rows", etl.MemorySource([{"n": 1}]))
        rows.sink("a", etl.FileSink("x.csv"))
        rows.sink("b", etl.FileSink(g.param("path", str)))

    result = materialize(instance, [etl.assets(twice, params={"path": "x.csv"})])
    assert "both write" in etl.dagster_reports(result)["twice"].error.message
    assert not Path("x.csv").exists()


def test_an_asset_goes_on_from_its_watermark(instance):
    sink = etl.MemorySink()

    @etl.pipeline("incremental")
    def incremental(g):
        mark = etl.Watermark("id", g.param("after", int, None), strictly_increasing=True)
        g.source("events", etl.DatabaseSource("sqlite:///events.db", "events", watermark=mark)).sink("copy", sink)

    for id in (1, 2):
        with closing(sqlite3.connect("events.db")) as db, db:
            db.executescript(f"CREATE TABLE IF NOT EXISTS events (id INTEGER); INSERT INTO events VALUES ({id})")
        materialize(instance, [etl.assets(incremental)])
    materialize(instance, [etl.assets(incremental)], run_config=params("incremental", after=None))
    assert [record["id"] for record in sink.records] == [1, 2, 1, 2]


def test_a_blocked_delivery_fails_its_rules_check_and_stops_what_is_downstream(instance):
    @dg.asset(deps=[["monthly-ledger", "result"]])
    def books():
        raise AssertionError

    told, ledger = [], contract_pipeline(LEDGER / "contract.yaml")
    sensor = alert_sensor(etl.alert(told.append), {ledger.name: ledger.plan()})
    cursor = tick(instance, sensor)
    given = {"files": [str(LEDGER / "journal.csv"), str(LEDGER / "rent_roll.csv")], "period": "2026-04"}
    result = materialize(instance, [etl.assets(ledger, params=given), books])
    tick(instance, sensor, cursor)

    failed = {name: check.severity.name for name, check in checks(result).items() if not check.passed}
    assert failed == {"rule_in_period": "ERROR", "result": "ERROR"}
    assert red_steps(instance, result) == {"monthly_ledger_pipeline.finish"}
    assert not materialized(result)
    assert instance.get_run_by_id(result.run_id).tags["etl/health"] == "blocked"
    assert [report.metrics["result:health"] for report in told] == ["blocked"]
    messages = [entry.user_message for entry in instance.all_logs(result.run_id)]
    assert "error in-period: 6 violations in journal.csv, lines 2, 3, 4, 5, 6, ..." in messages


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keys": {"order": "a"}}, 'no sink of "clean". Did you mean "orders"'),
        ({"deps": {"valid": "a"}}, "no source"),
        ({"keys": {"orders": "a", "rejects": "a"}}, "cannot both be the asset a"),
        ({"deps": {"export": shop.ASSETS[1]}}, "one of their keys: clean/rejects, shop/orders"),
        ({"deps": {"export": [shop.raw_orders, shop.dashboard]}}, '"export" is one asset'),
        ({"params": {"faults": ""}}, 'Did you mean "fault"'),
    ],
)
def test_a_wrong_mapping_is_refused(options, message):
    with pytest.raises(etl.ConfigError, match=message):
        etl.assets(shop.clean, **options)


def test_ids_that_do_not_fit_in_dagsters_names(instance):
    @etl.pipeline("größe.v2")
    def odd(g):
        rows = g.source("input", etl.MemorySource([{"id": 1, "region": "eu", "amount": 1}]))
        for id in ("a-b", "a_b", "start", "type"):
            rows.validate(f"{id}.check", shop.Order).sink(id, etl.MemorySink())

    result = materialize(instance, [etl.assets(odd)])
    assert (len(materialized(result)), len(checks(result))) == (4, 4)
