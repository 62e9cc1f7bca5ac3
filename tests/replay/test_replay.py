import json
import os
from datetime import date
from decimal import Decimal
from typing import Annotated

import openpyxl
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner
from pydantic import Field

from etl_defs import (
    ConfigError,
    Contract,
    EtlError,
    FileSink,
    FileSource,
    LoadError,
    MemorySink,
    MemorySource,
    NonEmpty,
    Pipeline,
    Unique,
    run,
)
from etl_defs.cli.main import main
from etl_defs.database import Database
from etl_defs.replay.replaying import replay_of


class Order(Contract):
    id: NonEmpty
    customer: NonEmpty
    amount: Decimal = Field(max_digits=18, decimal_places=2)


class Customer(Contract):
    customer: NonEmpty
    rank: int


class Ranked(Contract):
    id: Annotated[str, Unique]
    rank: int


class Positive(Ranked):
    rank: int = Field(gt=0)


class Shop:
    """Orders and customers from files, into sinks of every mode."""

    def __init__(self, folder, orders, customers="c1,1\nc2,2\n", suffix="parquet"):
        self.folder, self.limit, self.suffix = folder, 1000, suffix
        (folder / "orders.csv").write_text("id,customer,amount\n" + orders)
        (folder / "customers.csv").write_text("customer,rank\n" + customers)
        self.upserted = MemorySink(self.refuse_large, mode="upsert")
        self.appended, self.replaced, self.totals = MemorySink(), MemorySink(mode="replace"), MemorySink(mode="upsert")
        self.pipeline = Pipeline("shop", self.declare)
        run(self.pipeline)

    def refuse_large(self, order):
        if order["amount"] > self.limit:
            raise LoadError("too large")

    def path(self, name):
        return self.folder / f"{name}.{self.suffix}"

    def declare(self, g):
        def failed(name):
            return FileSink(self.path(name), mode="replace")

        orders = g.source("orders", FileSource(self.folder / "orders.csv"))
        customers = g.source("customers", FileSource(self.folder / "customers.csv"))
        guarded, caught = (
            orders.validate("valid", Order, dead_letter=failed("rejected"))
            .join("enrich", customers.validate("known", Customer, dead_letter=failed("unknown")), on="customer")
            .guard("guard", max_share=0.6)
        )
        guarded.sink("upserted", self.upserted)
        guarded.sink("appended", self.appended)
        guarded.sink("replaced", self.replaced)
        guarded.group_by("sums", by="customer", aggregates={"total": "sum(amount)"}).sink("totals", self.totals)
        caught.sink("caught", failed("caught"))

    def replay(self, path, **options):
        for sink in (self.upserted, self.appended, self.totals):
            sink.records = []
        with Database(self.folder) as db:
            replay = replay_of(db, self.pipeline, path, {}, **options)
            return run(replay), replay.notes

    def corrected(self, name, change):
        path = self.folder / "fix.xlsx"
        result = CliRunner().invoke(main, ["rejects", str(self.path(name)), "--workbook", str(path)])
        assert result.exit_code == 0, result.output
        book = openpyxl.load_workbook(path)
        change(book.worksheets[0])
        book.create_sheet("my notes")["A1"] = "asked the shop"
        book.save(path)
        return path


@pytest.mark.parametrize("suffix", ["parquet", "csv", "jsonl"])
def test_a_record_corrected_in_a_workbook_reaches_its_table(tmp_path, suffix):
    shop = Shop(tmp_path, "o1,c1,1.00\n007,c2,=1+1\no3,c1,x\n", suffix=suffix)

    def change(sheet):
        assert [cell.value for cell in sheet[2]][:3] == ["007", "c2", "=1+1"]
        assert sheet["C2"].data_type == "s"
        sheet["C2"] = 2.1

    report, notes = shop.replay(shop.corrected("rejected", change))

    assert shop.upserted.records == [{"id": "007", "customer": "c2", "amount": Decimal("2.10"), "rank": 2}]
    assert (shop.appended.records, shop.totals.records, len(shop.replaced.records)) == ([], [], 1)
    assert [note.split('"')[1] for note in notes] == ["appended", "replaced", "totals", "my notes"]
    assert (report.status, report.rejected) == ("partial", 1)
    [again] = tmp_path.glob("fix-again-*valid*.parquet")
    [envelope] = pq.read_table(again).to_pylist()
    assert (json.loads(envelope["raw"])["id"], envelope["line"]) == ("o3", 4)


def test_envelopes_go_back_in_at_the_sink_that_refused_them_with_their_types(tmp_path):
    shop = Shop(tmp_path, "o1,c1,1.00\no2,c9,9999999999999999.99\n")
    before = shop.path("caught").read_bytes()
    assert shop.replay(shop.path("caught"))[0].caught == 1

    shop.limit = 10**17
    report, notes = shop.replay(shop.path("caught"), append=True)

    assert shop.upserted.records == [
        {"id": "o2", "customer": "c9", "amount": Decimal("9999999999999999.99"), "rank": None}
    ]
    assert (report.status, notes, shop.appended.records) == ("success", [], [])
    assert shop.path("caught").read_bytes() == before


def test_an_appending_sink_is_fed_when_told_to(tmp_path):
    shop = Shop(tmp_path, "o1,c1,1.00\no2,c1,x\n")
    shop.replay(shop.corrected("rejected", lambda sheet: sheet.cell(2, 3, "2")), append=True)
    assert [order["id"] for order in shop.appended.records] == ["o2"]


def test_a_corrected_right_side_reaches_only_the_records_that_match_it(tmp_path):
    shop = Shop(tmp_path, "o1,c1,1.00\no2,c2,2.00\no3,c2,x\n", "c1,1\nc2,two\n")
    report, _ = shop.replay(shop.corrected("unknown", lambda sheet: sheet.cell(2, 2, 2)), append=True)
    assert (report.status, report.rejected, report.metrics["valid:filtered"]) == ("success", 0, 1)
    assert shop.appended.records == []
    assert [(order["id"], order["rank"]) for order in shop.upserted.records] == [("o2", 2)]
    assert pq.read_table(shop.path("rejected")).num_rows == 1


def test_a_malformed_row_stays_out_until_someone_has_looked_at_it(tmp_path):
    shop = Shop(tmp_path, "o1,c1,1.00\no2,c1,1,50\n")
    assert shop.replay(shop.path("rejected"))[0].rejected == 1
    assert shop.upserted.records == []

    def change(sheet):
        assert sheet["D2"].value == "o2,c1,1,50"
        sheet["C2"], sheet["D2"] = "1.50", None

    shop.replay(shop.corrected("rejected", change))
    assert [order["amount"] for order in shop.upserted.records] == [Decimal("1.50")]


def test_a_correction_that_does_not_fit_stops_the_replay(tmp_path):
    shop = Shop(tmp_path, "o1,c1,1.00\no2,c1,5000\n")
    with pytest.raises(EtlError, match='"amount"'):
        shop.replay(shop.corrected("caught", lambda sheet: sheet.cell(2, 3, "fifty")))
    assert shop.upserted.records == []


def test_empty_text_and_null_survive_the_workbook(tmp_path):
    shop, records, refusing = Shop(tmp_path, ""), [{"a": "", "b": None, "c": " x "}], [True]

    def write(record):
        if refusing:
            raise LoadError("not yet")

    def declare(g):
        texts = g.source("in", MemorySource([{"id": "1", "rank": 1}])).validate("ranked", Ranked)
        texts = texts.map("texts", {"a": "''", "b": "NULL::VARCHAR", "c": "' x '"}, drop=["id", "rank"])
        texts.sink("out", sink, dead_letter=FileSink(shop.path("d"), mode="replace"))

    sink, shop.pipeline = MemorySink(write, mode="upsert"), Pipeline("p", declare)
    run(shop.pipeline)
    refusing.clear()
    shop.replay(shop.corrected("d", lambda sheet: None))
    assert sink.records == records


def ranked(shop, *records, then=lambda flow, failed: flow):
    def failed(name):
        return FileSink(shop.path(name), mode="replace")

    def declare(g):
        flow = g.source("in", MemorySource(records)).validate("ranked", Ranked, dead_letter=failed("first"))
        then(flow, failed("second")).sink("out", sink)

    sink, shop.pipeline = MemorySink(mode="upsert"), Pipeline("p", declare)
    run(shop.pipeline)
    sink.records.clear()
    return sink


def test_a_repeated_key_is_held_back_until_someone_releases_it(tmp_path):
    shop = Shop(tmp_path, "")
    sink = ranked(shop, {"id": "a", "rank": 1}, {"id": "a", "rank": 99})
    with pytest.raises(ConfigError, match="Held back 1"):
        shop.replay(shop.path("first"))

    def change(sheet):
        sheet["A2"], sheet["D2"] = "b", None

    shop.replay(shop.corrected("first", change))
    assert sink.records == [{"id": "b", "rank": 99}]


def test_records_of_two_nodes_on_one_path(tmp_path):
    shop, book = Shop(tmp_path, ""), tmp_path / "both.xlsx"
    records = {"id": "a", "rank": "x"}, {"id": "b", "rank": "-1"}, {"id": "c", "rank": "1"}
    sink = ranked(shop, *records, then=lambda flow, failed: flow.validate("positive", Positive, dead_letter=failed))
    CliRunner().invoke(main, ["rejects", str(shop.path("first")), str(shop.path("second")), "--workbook", str(book)])
    sheets = openpyxl.load_workbook(book)
    sheets["ranked"]["B2"], sheets["positive"]["B2"] = 2, 3
    sheets.save(book)

    shop.replay(book)
    assert sink.records == [{"id": "a", "rank": 2}, {"id": "b", "rank": 3}]


def test_refusals(tmp_path):
    shop = Shop(tmp_path, "o1,c1,1.00\no2,c1,x\n")
    with pytest.raises(EtlError, match="does not hold envelopes"):
        shop.replay(tmp_path / "orders.csv")
    with pytest.raises(ConfigError, match="no records"):
        shop.replay(shop.path("caught"))
    with pytest.raises(ConfigError, match='Did you mean "valid"'):
        shop.replay(shop.path("rejected"), only=["valids"])
    shop.upserted.mode = "replace"
    with pytest.raises(ConfigError, match=r'Left out "upserted": it replaces.*run the pipeline again'):
        shop.replay(shop.path("rejected"))
    shop.pipeline = Pipeline("another", shop.declare)
    with pytest.raises(ConfigError, match='failed in the pipeline "shop"'):
        shop.replay(shop.path("rejected"))


def test_rejects_sums_up_by_node_and_reason(tmp_path):
    shop = Shop(tmp_path, "o1,c1,1.00\no2,c1,x\no3,c1,y\n,c1,1\no5,c1,5000\n")
    result = CliRunner().invoke(main, ["rejects", str(shop.path("rejected")), str(shop.path("caught"))])
    assert [line.split()[:3] for line in result.output.splitlines()[1:]] == [
        ["upserted", "LoadError", "1"],
        ["valid", "amount:type", "2"],
        ["valid", "id:required", "1"],
        ["4", "in", "all"],
    ]


def test_the_records_of_rejects_are_staged_where_a_run_stages(tmp_path, monkeypatch):
    Shop(tmp_path, "o1,c1,x\no2,c1,2\n")
    abandoned = tmp_path / "staging" / f"etl-staging-{os.getuid()}" / ".killed.etl-scratch"
    abandoned.parent.mkdir(mode=0o700, parents=True)
    abandoned.mkdir()
    abandoned.with_suffix(".etl-scratch.lock").touch()
    monkeypatch.setenv("ETL_STAGING", str(tmp_path / "staging"))

    result = CliRunner().invoke(main, ["rejects", *map(str, tmp_path.glob("*.parquet"))])

    assert "1 in all" in result.output
    assert not list(abandoned.parent.iterdir())


def test_a_malformed_row_is_not_replayed_past_the_sql_that_skipped_it(tmp_path):
    (tmp_path / "in.csv").write_text("customer,rank\nc1,1\nc2,2,too many\n,3\n")
    table, rejected = MemorySink(mode="upsert"), FileSink(tmp_path / "rejected.parquet", mode="replace")

    def declare(g):
        scaled = g.source("in", FileSource(tmp_path / "in.csv")).map("scale", {"rank": "rank::INT * 100"})
        scaled.validate("valid", Customer, dead_letter=rejected).sink("table", table)

    run(scaling := Pipeline("scaling", declare))
    CliRunner().invoke(main, ["rejects", rejected.path, "--workbook", str(tmp_path / "fix.xlsx")])
    book = openpyxl.load_workbook(tmp_path / "fix.xlsx")
    for customer, rank, unparsed, *_ in book["valid"].iter_rows(min_row=2):
        customer.value, rank.value, unparsed.value = customer.value or "c3", rank.value or "2", None
    book.save(tmp_path / "fix.xlsx")

    with Database(tmp_path) as db:
        run(replay := replay_of(db, scaling, tmp_path / "fix.xlsx", {}))

    assert table.records == [{"customer": "c1", "rank": 100}, {"customer": "c3", "rank": 300}]
    assert replay.notes[0].startswith("Left out 1 that the file's reader could not read")


def test_a_cell_of_the_wrong_kind_is_not_replayed_past_the_filter_that_skipped_it(tmp_path):
    class Visit(Contract):
        customer: str
        day: date

    book = openpyxl.Workbook()
    for row in [("customer", "day"), ("c1", "2026-01-02"), ("test", 46000), ("c2", "soon")]:
        book.active.append(row)
    book.save(tmp_path / "in.xlsx")
    rejected = FileSink(tmp_path / "rejected.parquet", mode="replace")

    def declare(g):
        real = g.source("in", FileSource(tmp_path / "in.xlsx")).filter("real", "customer <> 'test'")
        real.validate("valid", Visit, dead_letter=rejected).sink("table", MemorySink(mode="upsert"))

    visits = Pipeline("visits", declare)
    assert run(visits).rejected_reasons == {"day:type": 2}
    with Database(tmp_path) as db:
        replay = replay_of(db, visits, tmp_path / "rejected.parquet", {})
        assert run(replay).extracted == 1

    assert replay.notes[0].startswith("Left out 1 that the file's reader could not read")
