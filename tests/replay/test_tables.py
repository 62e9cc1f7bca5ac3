"""Envelopes are read from the table that a database sink has filled, and from its export."""

from decimal import Decimal

import pytest
from click.testing import CliRunner

import etl_defs as etl
from etl_defs.cli.main import main
from etl_defs.database import Database
from etl_defs.replay.rejects import EnvelopeTable
from etl_defs.replay.replaying import replay_of
from tests.connectors.systems import System


@pytest.mark.parametrize("system", ["sqlite", "duckdb", "postgresql", "mariadb"])
def test_a_table_and_its_export_are_summed_up_and_replayed(system, tmp_path, request):
    fixture = {"postgresql": "postgres_url", "mariadb": "mariadb_url"}.get(system)
    url = request.getfixturevalue(fixture) if fixture else f"{system}:///{tmp_path}/data.db"
    out, export = etl.MemorySink(mode="upsert"), tmp_path / "export.parquet"

    def dividing(name, sql):
        def declare(g):
            records = g.source("in", etl.MemorySource([{"n": 0}, {"n": 0}, {"n": 1}]))
            records.map("m", {"v": sql}, dead_letter=etl.DatabaseSink(url, "bad", create=True)).sink("out", out)

        return etl.Pipeline(name, declare)

    def rejects(*arguments):
        return " ".join(CliRunner().invoke(main, ["rejects", *arguments]).output.split())

    first, _ = (etl.run(dividing("shares", "1 // n")) for _ in range(2))
    copy = etl.Pipeline(
        "copy", lambda g: g.source("in", etl.DatabaseSource(url, "bad")).sink("to", etl.FileSink(export))
    )
    etl.run(copy)
    etl.run(dividing("other", "2 // (n - 1)"))
    assert "m v:sql 2 Cannot compute" in rejects(url, "--table", "bad", "--run", first.run_id)
    assert "m v:sql 4 Cannot compute" in rejects(str(export))
    assert rejects(url) == "Error: A database's URL needs --table NAME."

    for place in (EnvelopeTable(url, "bad"), export):
        out.records = []
        with Database(tmp_path) as db:
            etl.run(replay_of(db, dividing("shares", "n + 7"), place, {}))
        assert out.records == [{"n": 0, "v": 7}] * 2, "twice in one run, but not once more for each run"


def test_a_record_is_replayed_once_although_its_source_has_gained_a_column(tmp_path):
    url, out = f"sqlite:///{tmp_path}/data.db", etl.MemorySink(mode="upsert")

    def dividing(sql, records):
        def declare(g):
            rejects = etl.DatabaseSink(url, "bad", create=True)
            g.source("in", etl.MemorySource(records)).map("m", {"v": sql}, dead_letter=rejects).sink("out", out)

        return etl.Pipeline("shares", declare)

    etl.run(dividing("1 // n", [{"n": 0, "note": "a"}, {"n": 0, "note": 'b,"x":null'}]))
    etl.run(dividing("1 // n", [{"n": 0, "note": "a", "new": None}, {"n": 0, "note": "b", "new": None}]))
    with Database(tmp_path) as db:
        etl.run(replay_of(db, dividing("n", [{"n": 0, "note": "a", "new": "x"}]), EnvelopeTable(url, "bad"), {}))
    assert sorted(record["note"] for record in out.records) == ["a", "b", 'b,"x":null']


@pytest.mark.parametrize("versions", [(9, 10), (Decimal("9.5"), Decimal("10.5")), ("2026-03-01", "2026-03-02")])
def test_an_upsert_gets_the_newest_of_the_versions_that_were_rejected(tmp_path, versions):
    db = System("sqlite", f"sqlite:///{tmp_path}/data.db")
    type_ = "DATE" if isinstance(versions[0], str) else "DECIMAL(9,1)"
    db.execute(f"CREATE TABLE t (id INTEGER, v {type_}, name TEXT CHECK (name = ''))")

    def loading(*records):
        sink, rejects = db.sink("t", mode="upsert", key="id", version="v"), db.sink("bad", create=True)
        source = etl.MemorySource(records)
        return etl.Pipeline("p", lambda g: g.source("in", source).sink("out", sink, dead_letter=rejects))

    for name, version in {"new": versions[1], "old": versions[0]}.items():
        etl.run(loading({"id": 1, "v": version, "name": name}))
    db.execute("DROP TABLE t", f"CREATE TABLE t (id INTEGER, v {type_}, name TEXT)")
    with Database(tmp_path) as local:
        report = etl.run(replay_of(local, loading(), EnvelopeTable(db.url, "bad"), {}))
    assert (report.status, db.rows("SELECT name FROM t")) == ("success", [("new",)])
