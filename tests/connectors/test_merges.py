"""Deletes, history, partial replaces and new columns, judged by what plain SQL computes from the same records."""

import json
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from itertools import pairwise
from random import Random

import duckdb
import pyarrow as pa
import pytest

import etl_defs as etl
from etl_defs.connectors.databases.merging import Append
from tests.connectors.systems import copy, ids_and_reasons, on, read, write, writing

COUNTS = ("inserted", "updated", "unchanged", "deleted")
START = datetime(2026, 3, 1, tzinfo=UTC)
POSITIVE = "amount INTEGER CHECK (amount >= 0)"


def run(records, sink, **params):
    """Returns the sink's four counts, and its envelopes."""
    rejects = etl.MemorySink()

    def declare(g):
        for name, value in params.items():
            g.param(name, type(value))
        g.source("in", etl.MemorySource(records)).sink("out", sink, dead_letter=rejects)

    report = etl.run(etl.Pipeline("load", declare), params)
    counts = tuple(report.metrics[f"out:{name}"] for name in COUNTS)
    assert sum(counts[: 3 if sink.mode == "replace" else 4]) == report.written == len(records) - len(rejects.records)
    return counts, rejects.records


def nights(seed, count=4):
    """Changes to a few keys: some repeat the row, differ only in case, delete it, or break the table's check."""
    random = Random(seed)
    for night in range(count):
        yield [
            {
                "id": id,
                "name": random.choice(["a", "a", "A", "a ", None]),
                "amount": random.choice([1] * 6 + [2, -1]),
                "op": random.choice("UUUD"),
                "night": night,
            }
            for id in random.sample(range(25), 18)
        ]


def oracle(log, query):
    """`accepted` has the records that the table's check lets through."""
    with duckdb.connect() as connection:
        connection.register("log", pa.Table.from_pylist(log))
        return connection.sql(f"WITH accepted AS (FROM log WHERE op = 'D' OR amount >= 0) {query}").fetchall()


def test_an_upsert_with_deletes_leaves_each_keys_last_change(db):
    db.execute(f"CREATE TABLE t (id INTEGER PRIMARY KEY, name VARCHAR(9), {POSITIVE})")
    sink, log, before = db.sink("t", mode="upsert", key="id", delete_when="op = $gone"), [], {}
    for records in nights(0):
        log += records
        counts, envelopes = run([{k: v for k, v in one.items() if k != "night"} for one in records], sink, gone="D")
        last = "FROM accepted QUALIFY night = max(night) OVER (PARTITION BY id)"
        expected = oracle(log, f"SELECT id, name, amount FROM ({last}) WHERE op <> 'D' ORDER BY id")
        assert db.rows("SELECT * FROM t ORDER BY id") == expected
        after = {row[0]: row for row in expected}
        updated = sum(before[id] != after[id] for id in before.keys() & after.keys())
        assert (counts[0], counts[1], counts[3]) == (len(after.keys() - before), updated, len(before.keys() - after))
        assert len(envelopes) == sum(one["amount"] < 0 and one["op"] != "D" for one in records)
        before = after


HISTORY = """
    , states AS (SELECT *, if(op = 'D', NULL, {'name': name, 'amount': amount}) AS state FROM accepted)
    , changes AS (FROM states QUALIFY state IS DISTINCT FROM lag(state) OVER (PARTITION BY id ORDER BY night))
    , periods AS (SELECT *, lead(night) OVER (PARTITION BY id ORDER BY night) AS ended FROM changes)
    SELECT id, name, amount, night, ended FROM periods WHERE op <> 'D' ORDER BY id, night"""


@pytest.mark.parametrize("version", [None, "changed"])
def test_scd2_keeps_each_state_of_a_key_with_its_period(db, version):
    moment = {"postgresql": "timestamptz", "sqlite": "DATETIME", "duckdb": "TIMESTAMPTZ"}.get(db.name, "DATETIME(6)")
    times = ", ".join(f"{name} {moment}" for name in ("changed", "valid_from", "valid_to"))
    db.execute(f"CREATE TABLE t (id INTEGER, name VARCHAR(9), {POSITIVE}, {times})")
    sink, log, sent, starts = db.sink("t", mode="scd2", key="id", version=version, delete_when="op = 'D'"), [], [], []
    for night, records in enumerate(nights(1)):
        log += records
        dated = {"changed": START + timedelta(days=night)} if version else {}
        sent.append([{k: v for k, v in one.items() if k != "night"} | dated for one in records])
        starts.append(dated["changed"] if version else datetime.now(UTC))
        run(sent[-1], sink)

    def night_of(moment):
        return moment and sum(start <= moment.replace(tzinfo=UTC) for start in starts) - 1

    rows = read(db.source(query="SELECT * FROM t ORDER BY id, valid_from"))
    found = [(r["id"], r["name"], r["amount"], night_of(r["valid_from"]), night_of(r["valid_to"])) for r in rows]
    assert found == oracle(log, HISTORY)
    for row, later in pairwise(rows):
        if row["id"] == later["id"] and night_of(row["valid_to"]) == night_of(later["valid_from"]):
            assert row["valid_to"] == later["valid_from"]

    counts, _ = run(sent[-1], sink)
    assert counts[2] == sum(counts)
    assert read(db.source(query="SELECT * FROM t ORDER BY id, valid_from")) == rows


def test_scd2_creates_its_table_and_a_load_that_is_cut_off_changes_nothing(db):
    sink = db.sink("t", mode="scd2", key="id", create=True)
    write([{"id": "k", "tier": "gold"}], sink)
    with pytest.raises(KeyboardInterrupt), writing([{"id": "k", "tier": "tin"}], sink):
        raise KeyboardInterrupt
    assert [run([{"id": "k", "tier": "tin"}], sink)[0] for _ in range(2)] == [(0, 1, 0, 0), (0, 0, 1, 0)]
    assert db.rows("SELECT tier FROM t WHERE valid_to IS NULL") == [("tin",)]
    assert db.rows("SELECT tier FROM t ORDER BY valid_from") == [("gold",), ("tin",)]


def test_a_record_that_is_read_again_neither_undoes_a_change_nor_a_delete(db):
    sink = db.sink("t", mode="scd2", key="id", version="seen", delete_when="tier IS NULL", create=True)

    def change(day, tier):
        return run([{"id": 1, "seen": START + timedelta(day), "tier": tier}], sink)[0]

    assert [change(0, "a"), change(2, "a"), change(1, "b")] == [(1, 0, 0, 0), (0, 0, 1, 0), (0, 0, 1, 0)]
    assert [change(4, None), change(3, "c"), change(5, "d")] == [(0, 0, 0, 1), (0, 0, 1, 0), (1, 0, 0, 0)]
    assert db.rows("SELECT tier FROM t ORDER BY valid_from") == [("a",), ("d",)]


def test_zeros_at_the_end_of_a_decimal_make_no_new_version(db):
    sink = db.sink("t", mode="scd2", key="id", create=True)
    run([{"id": 1, "price": Decimal("1234567890123456.5")}], sink)
    assert run([{"id": 1, "price": Decimal("1234567890123456.500")}], sink)[0] == (0, 0, 1, 0)


def test_scd2_refuses_a_table_with_another_convention(db):
    sink = db.sink("t", mode="scd2", key="id")
    db.execute("CREATE TABLE t (id INTEGER, v INTEGER, valid_from DATE)")
    with pytest.raises(etl.ConfigError, match='no column "valid_to"'):
        write([{"id": 1, "v": 2}], sink)
    db.execute("ALTER TABLE t ADD valid_to DATE", "INSERT INTO t VALUES (1, 1, '2020-01-01', '9999-12-31')")
    with pytest.raises(etl.LoadError, match="year 9999"):
        write([{"id": 1, "v": 2}], sink)
    with pytest.raises(etl.ConfigError, match="fills valid_from and valid_to itself"):
        write([{"id": 1, "valid_from": date(2026, 1, 1)}], sink)
    db.execute("UPDATE t SET valid_to = NULL")
    assert run([{"id": 1, "v": 2}], sink)[0] == (0, 1, 0, 0)


def test_a_delete_needs_only_its_key_and_a_version_that_is_not_older(db):
    db.execute("CREATE TABLE t (id INTEGER PRIMARY KEY, v INTEGER, amount INTEGER NOT NULL)")
    db.execute("INSERT INTO t VALUES (1, 5, 0), (2, 5, 0), (3, 5, 0)")
    given = [(1, 4, None, "1"), (2, 5, "junk", "1"), (3, 6, "1", "maybe"), (4, 1, None, "1")]
    records = [dict(zip(("id", "v", "amount", "gone"), row, strict=True)) for row in given]
    counts, envelopes = run(records, db.sink("t", mode="upsert", key="id", version="v", delete_when="gone::INT = 1"))
    assert (counts, ids_and_reasons(envelopes)) == ((0, 0, 2, 1), [(3, "delete_when")])
    assert db.rows("SELECT id FROM t ORDER BY id") == [(1,), (3,)]


@on("sqlite")
@pytest.mark.parametrize(("sql", "message"), [("gnoe", 'no column "gnoe"'), ("id + 1", "must be true or false")])
def test_a_delete_condition_that_makes_no_sense_is_refused(db, sql, message):
    with pytest.raises(etl.ConfigError, match=message):
        write([{"id": 1, "gone": True}], db.sink("t", mode="upsert", key="id", delete_when=sql, create=True))


def test_a_day_can_be_run_again_and_no_other_days_record_slips_in(db):
    db.execute(f"CREATE TABLE t (id INTEGER, day DATE, {POSITIVE})")
    sink, first, second = db.sink("t", mode="replace", replace_where="day = $day"), date(2026, 3, 1), date(2026, 3, 2)

    def sales(*rows):
        return [dict(zip(("id", "day", "amount"), row, strict=True)) for row in rows]

    run(sales((1, first, 1), (2, first, 1)), sink, day=first)
    run(sales((3, second, 1)), sink, day=second)
    counts, envelopes = run(sales((1, first, 9), (4, second, 1), (5, None, 1), (6, first, -1)), sink, day=first)
    assert counts == (1, 0, 0, 2)
    assert ids_and_reasons(envelopes) == [(4, "outside replace_where"), (5, "outside replace_where"), (6, "constraint")]
    assert db.rows("SELECT id, amount FROM t ORDER BY id") == [(1, 9), (3, 1)]
    with pytest.raises(etl.LoadError, match="old content"):
        run(sales((7, second, 1)), sink, day=first)
    assert run([], sink, day=second)[0] == (0, 0, 0, 1)
    with pytest.raises(etl.LoadError, match="day"):
        run([{"id": 8}], sink, day=first)
    assert db.rows("SELECT id FROM t") == [(1,)]


def test_an_unknown_parameter_in_a_condition_is_refused_when_the_graph_is_built():
    sink = etl.DatabaseSink("sqlite:///x.db", "t", mode="replace", replace_where="day = $dya")
    with pytest.raises(etl.ConfigError, match='no parameter "dya"'):
        etl.Pipeline("p", lambda g: g.source("in", etl.MemorySource([])).sink("out", sink)).plan()


def test_a_new_column_is_added_and_then_backfilled(db):
    db.execute(f"CREATE TABLE t (id INTEGER PRIMARY KEY, v INTEGER, {POSITIVE})", "INSERT INTO t VALUES (1, 1, 1)")
    records = [{"id": id, "v": 1, "amount": 2 - id, "Tier %": f"t{id}", "unknown": None} for id in (1, 2, 3)]
    options = {"mode": "upsert", "key": "id", "version": "v"}
    with pytest.raises(etl.ConfigError, match='new_columns="add"'):
        write(records, db.sink("t", **options))
    assert run(records, db.sink("t", **options, new_columns="add"))[0] == (1, 0, 1, 0)
    assert db.rows("SELECT * FROM t ORDER BY id") == [(1, 1, 1, None), (2, 1, 0, "t2")]
    assert run(records, db.sink("t", **options, new_columns="add", update_equal_versions=True))[0] == (0, 1, 1, 0)
    assert db.rows("SELECT * FROM t ORDER BY id") == [(1, 1, 1, "t1"), (2, 1, 0, "t2")]


@on("postgresql")
@pytest.mark.parametrize("options", [{}, {"mode": "upsert", "key": "id"}, {"mode": "scd2", "key": "id"}], ids=str)
def test_many_refusals_are_told_as_a_few_are(db, options):
    db.execute(
        f"CREATE TABLE t (id int, code int UNIQUE, {POSITIVE} NOT NULL, valid_from date, valid_to date)",
        "INSERT INTO t VALUES (2000, -1, 1), (2001, -2, 1)",
    )
    amounts, codes = [-1, 1, None, 1, 1], {503: 501}
    records = [{"id": id, "code": codes.get(id, id), "amount": amounts[id % 5]} for id in range(2002)]
    counts, envelopes = run(records, db.sink("t", **options))
    failed = {json.loads(one["raw"])["id"]: one["error"]["message"] for one in envelopes}
    assert set(failed) == {id for id in range(2002) if id % 5 in (0, 2) or id == 503}
    assert failed[1000].partition("(1000")[0] == failed[0].partition("(0")[0]
    assert counts[:2] == ((1199, 1) if options else (1200, 0))
    assert db.rows("SELECT count(*), count(*) FILTER (WHERE id = 2000) FROM t WHERE code >= 0") == [(1200, 0)]


@on("mariadb")
def test_an_upsert_finds_its_rows_by_the_index(db):
    def rows_read():
        return sum(int(count) for _, count in db.rows("SHOW GLOBAL STATUS LIKE 'Handler_read%'"))

    sink = db.sink("t", mode="upsert", key="id", create=True)
    write(pa.table({"id": range(30_000), "v": [0] * 30_000}), sink)
    before = rows_read()
    write(pa.table({"id": range(29_500, 30_500), "v": [1] * 1000}), sink)
    assert rows_read() - before < 30_000


def test_only_the_options_that_are_given_show_in_a_plan():
    plain = etl.DatabaseSink("sqlite:///x.db", "t", mode="upsert", key="id").describe()
    assert list(plain) == ["system", "url", "table", "mode", "key"]
    sink = etl.DatabaseSink("sqlite:///x.db", "t", mode="scd2", key="id", delete_when="gone", new_columns="add")
    assert sink.describe() == {**plain, "mode": "scd2", "deleteWhen": "gone", "newColumns": "add"}


@on("postgresql", "mariadb", "sqlite")
@pytest.mark.parametrize("action", ["CASCADE", "SET NULL"])
def test_a_row_that_leaves_its_deleted_parent_stays_with_its_children(db, action):
    db.execute(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, parent INTEGER, "
        f"FOREIGN KEY (parent) REFERENCES t (id) ON DELETE {action})",
        "INSERT INTO t VALUES (1, NULL), (2, NULL), (3, 1), (4, 3)",
    )
    changes = [{"id": 3, "parent": 2, "op": "U"}, {"id": 1, "parent": None, "op": "D"}]
    assert run(changes, db.sink("t", mode="upsert", key="id", delete_when="op = 'D'")) == ((0, 1, 0, 1), [])
    assert db.rows("SELECT * FROM t ORDER BY id") == [(2, None), (3, 2), (4, 3)]


@on("postgresql", "sqlite")
def test_one_refusal_among_rows_that_refer_to_later_ones_costs_few_attempts(db, monkeypatch):
    db.execute("CREATE TABLE t (id INTEGER PRIMARY KEY CHECK (id <> 507), parent INTEGER REFERENCES t)")
    attempts, apply = [], Append.apply
    monkeypatch.setattr(Append, "apply", lambda *given: (attempts.append(1), apply(*given)))
    records = [{"id": id, "parent": id + 500 if id < 500 else None} for id in range(1000)]
    counts, refused = run(records, db.sink("t", mode="upsert", key="id"))
    assert (counts[0], ids_and_reasons(refused)) == (998, [(7, "constraint"), (507, "constraint")])
    assert len(attempts) < 50


@on("postgresql", "mariadb", "sqlite")
def test_deletes_that_cascade_come_last_also_beside_a_refusal(db):
    db.execute(
        "CREATE TABLE t (id INTEGER PRIMARY KEY CHECK (id < 9), parent INTEGER, "
        "FOREIGN KEY (parent) REFERENCES t (id) ON DELETE CASCADE)",
        "INSERT INTO t VALUES (1, NULL), (2, NULL), (3, 1), (4, 3)",
    )
    changes = [{"id": id, "parent": 2, "op": op} for id, op in [(1, "D"), (9, "U"), (3, "U")]]
    assert run(changes, db.sink("t", mode="upsert", key="id", delete_when="op = 'D'"))[0] == (0, 1, 0, 1)
    assert db.rows("SELECT * FROM t ORDER BY id") == [(2, None), (3, 2), (4, 3)]


def test_a_load_that_is_undone_reports_no_changes(db):
    db.execute(f"CREATE TABLE t (id INTEGER, {POSITIVE})")
    with pytest.raises(etl.LoadError) as raised:
        copy([{"id": 1, "amount": 1}, {"id": 2, "amount": -1}], db.sink("t"))
    assert "out:inserted" not in etl.report_of(raised.value).metrics
