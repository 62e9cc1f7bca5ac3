"""An incremental source misses no row, and an appending sink gets none twice."""

import json
import time
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest

import etl_defs as etl
from etl_defs.connectors.databases import increments
from etl_defs.plan.params import checked_value
from tests.connectors.systems import System, context, on, write
from tests.servers import Postgres, program, running

URL = "postgresql://"
NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)
RISING = [
    (int, [2**53, 2**53 + 1, 2**53 + 2]),
    (datetime, [NOON + timedelta(microseconds=step) for step in range(3)]),
    (date, [date(2026, 3, day) for day in (1, 2, 3)]),
    (Decimal, [Decimal("9.50"), Decimal("10.25"), Decimal("10.26")]),
    (str, ["a", "b", "c"]),
    (str, [9, 10, 11]),
]


class Reader:
    """Each call is a run that goes on from the one before, and gives the ids that it has read."""

    def __init__(self, db, type_, mark=None, query=None, **options):
        self.since, self.mark = etl.Param("since", type_, required=False), mark
        table = None if query else "t"
        self.source = db.source(table, query=query, watermark=etl.Watermark("mark", self.since, **options))

    def __call__(self):
        with context({"since": checked_value(self.since, self.mark)}) as ctx:
            ids = ctx.db.rows(f"SELECT id FROM ({self.source.read(ctx, ()).query}) ORDER BY id")
            self.mark = json.loads(json.dumps(ctx.metrics.get("watermark")))
            return [id for (id,) in ids]


def insert(db, marks):
    write([{"id": id, "mark": mark} for id, mark in marks.items()], db.sink("t", create=True))


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(increments, "_WRITER_WAIT_SECONDS", 0.3)


@pytest.mark.parametrize(("type_", "values"), RISING)
def test_a_strictly_increasing_column_gives_each_row_once(db, type_, values):
    run = Reader(db, type_, strictly_increasing=True)
    insert(db, {0: values[0], 1: values[1]})
    assert [run(), run()] == [[0, 1], []]
    insert(db, {2: values[2]})
    assert [run(), run()] == [[2], []]
    insert(db, {3: None})
    with pytest.raises(etl.ExtractError, match="has nulls"):
        run()


@pytest.mark.parametrize(("type_", "values"), RISING)
def test_ties_and_nulls_are_read_again(db, type_, values):
    run = Reader(db, type_, lookback=timedelta() if type_ in (date, datetime) else None)
    insert(db, {0: values[0], 1: values[1]})
    assert run() == [0, 1]
    insert(db, {2: values[1], 3: None, 4: values[2]})
    assert [run(), run()] == [[1, 2, 3, 4], [3, 4]]


def test_times_look_back_and_a_row_from_the_future_stalls_nothing(db):
    run = Reader(db, datetime)
    insert(db, {0: NOON - timedelta(hours=14), 1: NOON, 2: NOON.replace(year=2962)})
    assert (run(), run.mark) == ([0, 1, 2], NOON.isoformat())
    insert(db, {3: NOON - timedelta(minutes=59), 4: NOON + timedelta(days=1)})
    assert run() == [1, 2, 3, 4]
    assert Reader(db, datetime, "2962-03-01")() == [0, 1, 2, 3, 4]

    once = Reader(db, datetime, strictly_increasing=True)
    assert [once(), once()] == [[0, 1, 3, 4], []]


@on("postgresql", "mariadb")
@pytest.mark.parametrize("options", [{"strictly_increasing": True}, {}], ids=["strict", "default"])
@pytest.mark.parametrize("type_", [int, datetime])
@pytest.mark.parametrize("may_only_select", [False, True])
def test_a_row_that_is_committed_late_is_read(db, type_, options, may_only_select):
    column, now = ("timestamptz", "now()") if db.name == "postgresql" else ("DATETIME(6)", "UTC_TIMESTAMP(6)")
    column, values = (column, [now, now]) if type_ is datetime else ("INTEGER", [1, 2])
    db.execute(f"CREATE TABLE t (id INTEGER, mark {column})")
    account = db.account("SELECT ON t") if may_only_select else db
    run = Reader(account, type_, **(options or {"lookback": timedelta() if type_ is datetime else 0}))
    with db.cursor() as slow:
        slow.execute("BEGIN")
        slow.execute(f"INSERT INTO t VALUES (1, {values[0]})")
        db.execute(f"INSERT INTO t VALUES (2, {values[1]})", "DO sleep(0.2)" if db.name != "postgresql" else "SELECT 1")
        first = run()
        slow.execute("COMMIT")
    db.execute("DO sleep(0.2)" if db.name != "postgresql" else "SELECT 1")
    assert [first, run()] == [[] if options else [2], [1, 2]]


SPELLINGS = {
    "iso": (str, lambda moment: moment.isoformat()),
    "space": (str, lambda moment: f"{moment:%Y-%m-%d %H:%M:%S}"),
    "seconds": (int, lambda moment: int(moment.timestamp())),
    "milliseconds": (int, lambda moment: int(moment.timestamp() * 1000)),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_time_in_the_future_stalls_nothing_as_text_or_as_a_number(db, spelling):
    type_, spell = SPELLINGS[spelling]
    future, run, once = spell(NOON.replace(year=2962)), Reader(db, type_), Reader(db, type_, strictly_increasing=True)
    insert(db, {0: spell(NOON - timedelta(days=3)), 1: spell(NOON), 2: future})
    assert (run(), once(), run.mark) == ([0, 1, 2], [0, 1], spell(NOON))
    insert(db, {3: spell(NOON + timedelta(days=1))})
    assert (run(), once()) == ([1, 2, 3], [3])
    assert Reader(db, type_, future)() == [0, 1, 2, 3]


@on("sqlite")
def test_a_counter_may_pass_the_number_of_seconds_since_1970(db):
    insert(db, {0: 10**9, **{id: 10**11 + id for id in range(1, 1001)}})
    run = Reader(db, int, strictly_increasing=True)
    assert (len(run()), run()) == (1001, [])


@on("postgresql")
def test_a_writer_in_the_west_is_not_missed_in_a_column_without_a_zone(db):
    db.execute(
        "CREATE TABLE t (id int, mark timestamp DEFAULT now())", "SET TimeZone = 'UTC'", "INSERT INTO t VALUES (1)"
    )
    run = Reader(db, datetime)
    assert run() == [1]
    db.execute("SET TimeZone = 'Pacific/Pago_Pago'", "INSERT INTO t VALUES (2)")
    assert run() == [1, 2]


@pytest.fixture
def replica(postgres):
    class Replica(Postgres):
        def set_up(self):
            command = program("pg_basebackup"), "-d", postgres.url(), "-D", "data", "-R", "-N", "--checkpoint=fast"
            assert self.spawn(*command).wait() == 0, self.log()

    yield from running(Replica())


@on("postgresql")
def test_a_replica_waits_for_the_primarys_writers(db, replica):
    copy = System(db.name, replica.url(db.url.rpartition("/")[2]))

    def catch_up():
        [(position,)] = db.rows("SELECT pg_current_wal_lsn()::text")
        while System(db.name, replica.url()).rows(f"SELECT pg_last_wal_replay_lsn() < '{position}'") == [(True,)]:
            time.sleep(0.05)

    db.execute("CREATE TABLE t (id int, mark int)")
    run = Reader(copy, int)
    with db.cursor() as slow:
        slow.execute("BEGIN; INSERT INTO t VALUES (1, 1)")
        db.execute("INSERT INTO t VALUES (2, 2)")
        catch_up()
        assert run() == [2]
        slow.execute("COMMIT")
    catch_up()
    assert (run(), run.mark) == ([1, 2], 2)


@on("postgresql")
def test_a_writer_whose_start_is_hidden_keeps_the_watermark(db):
    db.execute("CREATE TABLE t (id int, mark timestamptz)", "INSERT INTO t VALUES (1, now())")
    run = Reader(db.account("SELECT ON t"), datetime, NOON.isoformat())
    with db.cursor() as slow:
        slow.execute("BEGIN; INSERT INTO t VALUES (2, now())")
        assert (run(), run.mark) == ([1], NOON.isoformat())
    assert run() == [1]
    assert run.mark > NOON.isoformat()


@on("sqlite")
def test_odd_values_never_carry_the_watermark_past_a_row(db):
    db.execute("CREATE TABLE t (id INTEGER, mark REAL)", "INSERT INTO t VALUES (1, 1.6), (2, 'word')")
    run = Reader(db, int)
    assert (run(), run.mark) == ([1, 2], 1)
    for type_ in (int, str):
        with pytest.raises(etl.ConfigError, match="numbers as text"):
            db.execute("DROP TABLE t", "CREATE TABLE t (id INT, mark TEXT)", "INSERT INTO t VALUES (1, 9), (2, 10)")
            Reader(db, type_)()


@on("sqlite")
def test_sqlite_compares_times_however_they_are_spelt(db):
    marks = "(1, '2026-03-01T07:00:00Z'), (2, '2026-03-01 07:00-03:00'), (3, '')"
    db.execute("CREATE TABLE t (id INTEGER, mark TEXT)", f"INSERT INTO t VALUES {marks}")
    assert Reader(db, datetime, "2026-03-01T09:00Z", lookback=timedelta(hours=1))() == [2, 3]


def test_a_query_that_names_the_parameter_does_its_own_filtering(db):
    insert(db, {id: id for id in range(5)})
    assert Reader(db, int, 3, "SELECT * FROM t")() == [3, 4]
    run = Reader(db, int, 3, "SELECT * FROM t WHERE mark > $since", lookback=2)
    assert (run(), run.mark) == ([2, 3, 4], 4)


@pytest.mark.parametrize(
    "sink", [etl.DatabaseSink(URL, "t"), etl.FileSink("t.csv", mode="per-run"), etl.MemorySink()], ids=type
)
def test_building_refuses_repeats_above_an_appending_sink(sink):
    def copy(sink, **options):
        def declare(g):
            source = etl.DatabaseSource(URL, "t", watermark=etl.Watermark("id", g.param("since", int), **options))
            g.source("in", source).filter("some", "id > 0").sink("out", sink)

        return etl.Pipeline("copy", declare)

    with pytest.raises(etl.ConfigError, match=r'"out": it appends.*"in".*strictly_increasing=True'):
        copy(sink).plan()
    assert copy(sink, strictly_increasing=True).plan().nodes["out"]
    assert copy(sink, accept_repeats=True).plan().nodes["out"]
    assert copy(etl.DatabaseSink(URL, "t", mode="upsert", key="id")).plan({"out": sink}).nodes["out"]


@pytest.mark.parametrize(
    ("sink", "loses_rows"),
    [
        (etl.FileSink("out", partition_by="country"), True),
        (etl.FileSink("out", partition_by=["country", "day"]), False),
        (etl.FileSink("out", partition_by="country", mode="per-run"), False),
        (etl.DatabaseSink(URL, "t", mode="replace", replace_where="country = 'CH'"), True),
        (etl.DatabaseSink(URL, "t", mode="replace", replace_where="day >= $since"), False),
    ],
)
def test_building_refuses_changes_alone_for_a_part_that_is_replaced(sink, loses_rows):
    def declare(g):
        watermark = etl.Watermark("day", g.param("since", date), accept_repeats=True)
        g.source("in", etl.DatabaseSource(URL, "t", watermark=watermark)).filter("some", "id > 0").sink("out", sink)

    if loses_rows:
        with pytest.raises(etl.ConfigError, match=r'"out": it replaces whole.*"in"'):
            etl.Pipeline("copy", declare).plan()
    else:
        assert etl.Pipeline("copy", declare).plan().nodes["out"]


@pytest.mark.parametrize(
    ("type_", "options"),
    [
        (int, {"lookback": timedelta(1)}),
        (date, {"lookback": 1}),
        (int, {"lookback": -1}),
        (int, {"lookback": 1, "strictly_increasing": True}),
        (bool, {}),
    ],
)
def test_options_that_make_no_sense_are_refused(type_, options):
    with pytest.raises(etl.ConfigError):
        etl.Watermark("mark", etl.Param("since", type_), **options)
