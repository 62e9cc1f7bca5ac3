"""A large copy into PostgreSQL begins to load while it is read, and ends as one that has waited would."""

import time

import pytest

import etl_defs as etl
from etl_defs.connectors.databases import reading
from etl_defs.connectors.databases.systems.postgresql.session import PostgreSQL
from tests.connectors.systems import copy, ids_and_reasons, load, on

pytestmark = on("postgresql")

ROWS, BATCH = 1000, 100
WRITERS = "FROM pg_stat_activity WHERE datname = current_database() AND backend_xid IS NOT NULL"
DIFFERENCE = "(TABLE origin EXCEPT ALL TABLE t) UNION ALL (TABLE t EXCEPT ALL TABLE origin)"


@pytest.fixture(autouse=True)
def midway(db, monkeypatch):
    """Sources give small batches. Halfway through, and once the load has begun, each of these functions is called."""
    db.execute(f"CREATE TABLE origin AS SELECT id, md5(id::text)::uuid AS v FROM generate_series(1, {ROWS}) AS id")
    actions, stream = [], PostgreSQL.stream

    def in_small_batches(*given):
        for table in stream(*given):
            for start in range(0, len(table), BATCH):
                if start >= ROWS // 2 and actions:
                    wait_until(lambda: db.rows(f"SELECT pid {WRITERS}"))
                    actions.pop(0)()
                yield table.slice(start, BATCH)

    monkeypatch.setattr(PostgreSQL, "stream", in_small_batches)
    monkeypatch.setattr(reading, "FIRST_PART_ROWS", BATCH)
    yield actions
    assert not actions
    wait_until(lambda: not db.rows(f"SELECT pid {WRITERS}"))


def wait_until(condition):
    deadline = time.monotonic() + 10
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def fail(error):
    raise error


def with_an_old_row(db, constraints=""):
    db.execute(f"CREATE TABLE t (id integer {constraints}, v uuid); INSERT INTO t VALUES (0, NULL)")


def test_readers_see_the_old_rows_until_the_commit(db, midway):
    with_an_old_row(db)
    seen = []
    midway.append(lambda: seen.extend(db.rows("TABLE t")))
    report = copy(db.source("origin"), db.sink("t", mode="replace"))
    assert (seen, db.rows(DIFFERENCE)) == ([(0, None)], [])
    assert (report.metrics["out:inserted"], report.metrics["out:deleted"]) == (ROWS, 1)


def test_the_load_that_has_begun_is_the_one_that_commits(db, midway):
    db.execute("CREATE TABLE t (id integer, v uuid, writer integer DEFAULT pg_backend_pid())")
    writers = []
    midway.append(lambda: writers.extend(db.rows(f"SELECT pid {WRITERS}")))
    copy(db.source("origin"), db.sink("t"))
    assert db.rows("SELECT DISTINCT writer FROM t") == writers


def test_a_table_can_replace_itself(db):
    copy(db.source(query="SELECT id + 1 AS id, v FROM origin"), db.sink("origin", mode="replace"))
    assert db.rows("SELECT count(*), min(id), max(id) FROM origin") == [(ROWS, 2, ROWS + 1)]


def test_refusals_name_their_records_in_every_part(db):
    with_an_old_row(db, "CHECK (id % 333 <> 1)")
    refused = ids_and_reasons(load(db.source("origin"), db.sink("t", mode="replace")))
    assert refused == [(id, "constraint") for id in (1, 334, 667, 1000)]
    assert sorted(id for id, _ in db.rows(DIFFERENCE)) == [1, 334, 667, 1000]


def test_a_refusal_without_a_dead_letter_sink_is_fatal(db):
    with_an_old_row(db, "CHECK (id <> 150)")
    with pytest.raises(etl.LoadError, match="t_id_check"):
        copy(db.source("origin"), db.sink("t", mode="replace"))
    assert db.rows("TABLE t") == [(0, None)]


@pytest.mark.parametrize("error", [etl.ExtractError("It is gone."), KeyboardInterrupt()])
def test_a_source_that_stops_leaves_no_table(db, midway, error):
    midway.append(lambda: fail(error))
    with pytest.raises((etl.ExtractError, etl.CancelledError)):
        copy(db.source("origin"), db.sink("t", create=True))
    assert db.rows("SELECT to_regclass('t')") == [(None,)]


def test_a_source_that_starts_over_loads_each_row_once(db, midway):
    import psycopg

    midway.append(lambda: fail(psycopg.errors.AdminShutdown()))
    copy(db.source("origin"), db.sink("t", create=True))
    assert db.rows(DIFFERENCE) == []


def test_a_load_that_loses_its_connection_starts_over(db, midway):
    midway.append(lambda: db.execute(f"SELECT pg_terminate_backend(pid, 5000) {WRITERS}"))
    copy(db.source("origin"), db.sink("t", create=True))
    assert db.rows(DIFFERENCE) == []


def test_a_failed_run_does_not_wait_for_its_loads_lock(db, midway):
    with_an_old_row(db)
    waiting = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
    midway += [lambda: wait_until(lambda: db.rows(waiting)), lambda: fail(etl.ExtractError("It is gone."))]
    with db.cursor() as other:
        other.execute("BEGIN; DELETE FROM t")
        with pytest.raises(etl.ExtractError):
            copy(db.source("origin"), db.sink("t", mode="replace"))
        assert not db.rows(waiting)


@pytest.mark.parametrize("last", ["1.125", "'NaN'"])
def test_a_value_in_the_last_part_decides_its_columns_type(db, last):
    query = f"SELECT id, CASE id WHEN {ROWS} THEN {last} ELSE 1.5 END::numeric AS v FROM origin"
    copy(db.source(query=query), db.sink("t", create=True))
    assert db.rows("SELECT count(*), count(DISTINCT v) FROM t") == [(ROWS, 2)]
    assert db.rows(f"SELECT id FROM t WHERE v::numeric = {last}") == [(ROWS,)]


def test_a_sequence_goes_on_from_the_last_part(db):
    db.execute("CREATE TABLE t (id serial, v uuid)")
    account = db.account("SELECT ON origin", "INSERT ON t", "ALL ON SEQUENCE t_id_seq")
    copy(account.source("origin"), account.sink("t"))
    assert db.rows("SELECT nextval('t_id_seq')") == [(ROWS + 1,)]


def test_a_trigger_runs_once_for_each_row(db):
    db.execute(
        "CREATE TABLE t (id integer, v uuid); CREATE SEQUENCE calls",
        "CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN PERFORM nextval('calls'); RETURN new; END$$",
        "CREATE TRIGGER f BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION f()",
    )
    copy(db.source("origin"), db.sink("t"))
    assert (db.rows("SELECT last_value FROM calls"), db.rows(DIFFERENCE)) == ([(ROWS,)], [])
