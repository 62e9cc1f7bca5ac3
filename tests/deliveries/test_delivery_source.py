import shutil
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import pytest

import etl_defs as etl
from etl_defs.deliveries import PackageId, Period, SignOff, entity_totals, load_contract, read_package, write_package
from tests.deliveries.helpers import check, money, table

APPROVAL = SignOff(action="approved", by="ana", at=datetime(2026, 4, 2, tzinfo=UTC))
CONTRACT = {"sources": [{"role": "costs", "schema": table("id:integer", money("amount"), primaryKey="id")}]}
RELEASED = Path(__file__).parents[1] / "released" / "project" / "costs.zip"


@pytest.fixture(scope="module")
def checked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checked")
    check(folder, CONTRACT, {"costs.csv": "id,amount\n1,10.50\n2,-3\n"})
    return load_contract(folder / "contract.yaml"), folder / "out"


@pytest.fixture
def export(tmp_path, checked):
    def export(name, provider, period="2026-03", **about):
        about = {"provider": provider, "period": Period.parse(period), "sign_offs": [APPROVAL], **about}
        write_package(tmp_path / name, *checked, omissions=[], **about)
        return read_package(tmp_path / name)

    return export


def read(folder, entity="costs", contract="test", **options):
    sink = etl.MemorySink()

    @etl.pipeline("consolidate")
    def consolidate(g):
        g.source("read", etl.DeliverySource(contract, entity, packages=folder, **options)).sink("keep", sink)

    etl.run(consolidate)
    return sink.records


def deliveries_in(records):
    return sorted({(record["_provider"], record["_period"], record["_delivery"]) for record in records}, key=str)


def test_it_reads_each_providers_current_package(tmp_path, export):
    nameless = export("a1", "Alpha")
    export("a2.zip", "Alpha", delivery=2, supersedes=[nameless.id])
    export("late/a3.zip", "Alpha", delivery=3, supersedes=[nameless.id, PackageId(delivery=2)])
    export("b.zip", "Beta", delivery=4)
    export("april.zip", "Beta", "2026-04", delivery=5)
    shutil.copy(tmp_path / "b.zip", tmp_path / "b (copy).zip")
    records = read(tmp_path, period="2026-03")
    assert deliveries_in(records) == [("Alpha", "2026-03", 3), ("Beta", "2026-03", 4)]
    assert sum(record["amount"] for record in records) == Decimal("15.00")
    assert len(read(tmp_path)) == 6


@pytest.mark.parametrize("period", ["2026-03", "2026-Q1"])
def test_two_current_packages_for_the_same_days_are_refused(tmp_path, export, period):
    export("a", "Alpha", delivery=1), export("b", "Alpha", period, delivery=2)
    with pytest.raises(etl.ExtractError, match="neither supersedes the other"):
        read(tmp_path)


def test_a_package_that_rests_on_a_superseded_one_is_counted_as_flagged(tmp_path, export):
    source = etl.DeliverySource("test", "costs", packages=tmp_path, period="2026-04")
    april = etl.pipeline("april")(lambda g: g.source("in", source).sink("out", etl.MemorySink()))
    march = export("march", "Alpha", delivery=1)
    export("april", "Alpha", "2026-04", delivery=2, previous=march.id)
    assert "in:flagged" not in etl.run(april).metrics
    export("corrected", "Alpha", delivery=3, supersedes=[march.id])
    assert etl.run(april).metrics["in:flagged"] == 1


def test_missing_providers_are_named_unless_allowed(tmp_path, export):
    export("a", "Alpha")
    with pytest.raises(etl.ExtractError, match='missing from "Beta" and "Gamma"'):
        read(tmp_path, providers=["Alpha", "Beta", "Gamma"])
    assert len(read(tmp_path, providers=["Alpha", "Beta"], allow_missing=True)) == 2


def test_unapproved_changed_and_absent_data_is_refused(tmp_path, export):
    export("a", "Alpha", sign_offs=[])
    with pytest.raises(etl.ExtractError, match="Nobody has approved"):
        read(tmp_path)
    with pytest.raises(etl.ExtractError, match="no approved delivery"):
        read(tmp_path, period="2026-04")
    with pytest.raises(etl.ExtractError, match='Did you mean "costs"'):
        read(tmp_path, "cost", allow_unapproved=True)
    with (tmp_path / "a/data/costs.parquet").open("ab") as file:
        file.write(b" ")
    with pytest.raises(etl.ExtractError, match="has changed"):
        read(tmp_path, allow_unapproved=True)


def test_a_package_of_format_1_is_read():
    package = read_package(RELEASED)
    records = read(RELEASED, package.resources[0].title, package.contract, allow_unapproved=True)
    assert records and {record["_delivery"] for record in records} == {None}


def test_totals_sum_what_is_no_key(checked):
    assert [totals.model_dump(mode="json") for totals in entity_totals(*checked)] == [
        {"entity": "costs", "rows": 2, "sums": {"amount": {"sum": "7.50", "positive": "10.50", "negative": "-3.00"}}}
    ]
