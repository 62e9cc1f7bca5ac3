"""Envelopes are read from the table that a database sink has filled, and from its export."""

import pytest
from click.testing import CliRunner

import etl_defs as etl
from etl_defs.cli.main import main
from etl_defs.database import Database
from etl_defs.replay.rejects import EnvelopeTable
from etl_defs.replay.replaying import replay_of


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
