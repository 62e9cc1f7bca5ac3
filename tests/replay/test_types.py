"""A replayed record is the one that failed, in its types too, whether or not a contract declares them."""

import sqlite3
from datetime import UTC, date, datetime
from decimal import Decimal

import openpyxl
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import etl_defs as etl
from etl_defs.database import Database
from etl_defs.replay.rejects import read_envelopes
from etl_defs.replay.replaying import replay_of
from etl_defs.replay.workbook import write_for_correcting
from tests.connectors.systems import System

EVIDENT = {"n": 21, "x": 1.0, "yes": True, "code": "007", "empty": "", "tags": ["a"], "at": {"x": -1}, "no": None}
DOUBTFUL = {"id": "21", "amount": Decimal("12.50"), "day": date(2026, 3, 1), "text": "2026-03-01", "raw": b"\0\xff"}


class Job:
    """Its sink refuses every record in the first run, and none in a replay."""

    def __init__(self, folder, above, sink=None):
        self.folder, self.seen, self.refusing = folder, [], True
        self.sink = sink or etl.MemorySink(self.write, mode="upsert")
        self.envelopes = folder / "failed.parquet"
        self.failed = etl.FileSink(self.envelopes, mode="replace")
        self.pipeline = etl.Pipeline("p", lambda g: above(g).sink("out", self.sink, dead_letter=self.failed))
        assert etl.run(self.pipeline).status == "partial"
        self.refusing = False

    def write(self, record):
        if self.refusing:
            self.seen.append(record)
            raise etl.LoadError("not yet")

    def workbook(self):
        with Database(self.folder) as db:
            write_for_correcting(db, read_envelopes(db, [self.envelopes]), self.folder / "fix.xlsx")
        return self.folder / "fix.xlsx"

    def replay(self, path=None, **options):
        with Database(self.folder) as db:
            return etl.run(replay_of(db, self.pipeline, path or self.envelopes, {}, **options))


def yielding(*records):
    calls = []

    def once():
        assert not calls, "a replay must not read what may be a queue"
        calls.append(1)
        return records

    return lambda g: g.source("in", etl.FunctionSource(once))


@pytest.mark.parametrize("by_workbook", [False, True])
@pytest.mark.parametrize(
    "above",
    [
        lambda: yielding(EVIDENT),
        lambda: (
            lambda g: g.source("in", etl.MemorySource([EVIDENT | DOUBTFUL])).map(
                "more",
                {"twice": "amount * 2", "moment": "day::TIMESTAMPTZ", "pairs": "MAP {'a': amount}", "l": "[raw]"},
            )
        ),
    ],
    ids=["from the envelopes", "from the source"],
)
def test_undeclared_types_are_found_again(tmp_path, above, by_workbook):
    job = Job(tmp_path, above())
    assert job.replay(job.workbook() if by_workbook else None).status == "success"
    assert repr(job.sink.records) == repr(job.seen)


def test_printable_bytes_are_not_taken_for_text(tmp_path):
    job = Job(tmp_path, lambda g: g.source("in", etl.MemorySource([{"code": b"abc"}])))
    job.replay()
    assert job.sink.records == [{"code": b"abc"}]


def test_bytes_from_a_function_do_not_go_back_as_text(tmp_path):
    job = Job(tmp_path, yielding({"code": b"abc"}))
    with pytest.raises(etl.ConfigError, match="whether code held text"):
        job.replay()
    job.replay(types={"code": "blob"})
    assert job.sink.records == [{"code": b"abc"}]


def test_a_type_that_cannot_be_known_is_asked_for(tmp_path):
    job = Job(tmp_path, yielding(DOUBTFUL))
    with pytest.raises(etl.ConfigError, match=r"whether id, amount, day, text, raw held text .* --type id=TEXT"):
        job.replay()
    with pytest.raises(etl.ConfigError, match=r'no type "txt"\. Did you mean "TEXT"'):
        job.replay(types={"id": "txt"})
    job.replay(types={"id": "text", "amount": "decimal(9,2)", "day": "date", "text": "text", "raw": "blob"})
    assert job.sink.records == [DOUBTFUL]


def test_a_table_types_what_goes_back_into_it(tmp_path):
    table = sqlite3.connect(tmp_path / "shop.db", isolation_level=None)
    table.execute("CREATE TABLE t (id TEXT PRIMARY KEY, amount DECIMAL(9,2) CHECK (amount > 0), at TIMESTAMP, n)")
    record = {"id": "21", "amount": Decimal("-12.50"), "at": datetime(2026, 3, 1, 8, tzinfo=UTC), "n": 3}
    job = Job(
        tmp_path, yielding(record), etl.DatabaseSink(f"sqlite:///{tmp_path}/shop.db", "t", mode="upsert", key="id")
    )
    book = openpyxl.load_workbook(path := job.workbook())
    book["out"]["B2"] = "12.50"
    book.save(path)
    job.replay(path)
    assert table.execute("SELECT * FROM t").fetchall() == [("21", 12.5, "2026-03-01 08:00:00", 3)]


def test_a_workbook_without_noted_types_is_still_read(tmp_path):
    job = Job(tmp_path, lambda g: g.source("in", etl.MemorySource([{"n": 21, "yes": True}])))
    book = openpyxl.load_workbook(path := job.workbook())
    book["out"].delete_cols(book["out"].max_column - 1, 2)
    book.save(path)
    job.replay(path)
    assert job.sink.records == [{"n": 21, "yes": True}]


def test_what_a_batch_function_has_made_does_not_go_through_it_again(tmp_path):
    def halve(batch):
        return pa.table({"n": pc.divide(batch["n"], 2)})

    def declare(g):
        numbers = g.source("in", etl.MemorySource([{"n": 4}, {"n": 40}])).validate("n", integer())
        halves = numbers.apply_batch("halve", halve, returns=integer(maximum=10), dead_letter=failed)
        halves.sink("out", etl.MemorySink(mode="upsert"))

    def integer(**constraints):
        return {"fields": [{"name": "n", "type": "integer", "constraints": constraints}]}

    failed = etl.FileSink(path := tmp_path / "failed.parquet", mode="replace")
    etl.run(pipeline := etl.Pipeline("p", declare))
    with Database(tmp_path) as db, pytest.raises(etl.ConfigError, match="Left out 1 that a batch function had made"):
        replay_of(db, pipeline, path, {})


def test_a_copy_between_tables_is_replayed_exactly(tmp_path, postgres_url):
    db = System("postgresql", postgres_url)
    db.execute(
        r"""CREATE TABLE s AS SELECT 1 AS id, '\x00ff5c'::bytea AS raw, 0.10::numeric(9,2) AS amount, '' AS empty,
            '007' AS code, 0.1::real AS ratio, 'NaN'::float8 AS nan, '{1,NULL}'::int[] AS list,
            '1 mon 2 days'::interval AS took, '2026-03-01 08:00:00.5'::timestamp AS at, gen_random_uuid() AS uuid,
            'infinity'::timestamptz AS until, NULL::date AS never, '{"a": 1.10}'::jsonb AS doc""",
        "CREATE TABLE t (LIKE s, CONSTRAINT closed CHECK (false))",
    )
    job = Job(tmp_path, lambda g: g.source("in", db.source("s")), db.sink("t", mode="upsert", key="id"))
    db.execute("ALTER TABLE t DROP CONSTRAINT closed")
    for path in (job.envelopes, job.workbook()):
        db.execute("DELETE FROM t")
        assert job.replay(path).status == "success"
        assert db.rows("SELECT t::text FROM t") == db.rows("SELECT s::text FROM s")


def test_empty_bytes_do_not_make_text_of_the_others(tmp_path):
    records = [{"v": b"\0\xffA"}, {"v": b""}]
    job = Job(tmp_path, lambda g: g.source("in", etl.MemorySource(records)))
    job.replay()
    assert job.sink.records == records
