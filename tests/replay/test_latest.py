"""Records that failed above `latest` go back in where a table's version does its work."""

import sqlite3

import openpyxl
from click.testing import CliRunner

import etl_defs as etl
from etl_defs.cli.main import main
from etl_defs.database import Database
from etl_defs.replay.replaying import replay_of


class Change(etl.Contract):
    id: int
    revision: int
    amount: int


def test_only_the_newer_record_reaches_the_table(tmp_path):
    rows = [(1, 2, "20"), (1, 1, "x"), (2, 1, "10"), (2, 2, "x"), (2, 3, "x")]
    changes = [dict(zip(Change.model_fields, row, strict=True)) for row in rows]

    def table(name, **options):
        return etl.DatabaseSink(f"sqlite:///{tmp_path}/dw.db", name, mode="upsert", key="id", create=True, **options)

    @etl.pipeline("changes")
    def load(g):
        rejects = etl.FileSink(tmp_path / "rejects.parquet", mode="replace")
        valid = g.source("in", etl.MemorySource(changes)).validate("valid", Change, dead_letter=rejects)
        newest = valid.latest("newest", key="id", by="revision")
        newest.sink("versioned", table("versioned", version="revision"))
        newest.sink("plain", table("plain"))
        newest.filter("small", "amount < 15").sink("filtered", table("filtered", version="revision"))

    etl.run(load)
    fix = tmp_path / "fix.xlsx"
    CliRunner().invoke(main, ["rejects", str(tmp_path / "rejects.parquet"), "--workbook", str(fix)])
    book = openpyxl.load_workbook(fix)
    for row, amount in enumerate(["1", "2", "3"], 2):
        book.active.cell(row, 3, amount)
    book.save(fix)
    with Database(tmp_path) as db:
        replay = replay_of(db, load, fix, {})
        etl.run(replay)
    assert sqlite3.connect(tmp_path / "dw.db").execute("SELECT * FROM versioned").fetchall() == [(1, 2, 20), (2, 3, 3)]
    assert replay.notes == [
        'Left out "plain": it is below "newest", so it must upsert on the key id with the version revision.',
        'Left out "filtered": a node below "newest" may have filtered out a newer record.',
    ]
