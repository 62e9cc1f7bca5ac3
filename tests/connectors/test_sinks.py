"""Modes, refusals and commits, on every database."""

import json
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pytest

import etl_defs as etl
from etl_defs.connectors import DatabaseSink
from etl_defs.connectors.databases.session import Session
from tests.connectors.systems import copy, ids_and_reasons, load, on, read, write

TABLE = "CREATE TABLE t (id INTEGER PRIMARY KEY, amount INTEGER, CONSTRAINT amount_sign CHECK (amount >= 0))"
OLD = "INSERT INTO t VALUES (1, 10), (2, 20)"
MODES = [{"mode": "append"}, {"mode": "replace"}, {"mode": "upsert", "key": "id"}]


def records(*pairs):
    return [{"id": id, "amount": amount} for id, amount in pairs]


def content(db):
    return db.rows("SELECT * FROM t ORDER BY 1")


def test_append_and_replace(db):
    db.execute(TABLE, OLD)
    assert copy(records((3, 30)), db.sink("t")).metrics["written"] == 1
    assert content(db) == [(1, 10), (2, 20), (3, 30)]
    write(records((2, 5)), db.sink("t", mode="replace"))
    assert content(db) == [(2, 5)]
    copy([], db.sink("t", mode="replace"))
    assert content(db) == []


@pytest.mark.parametrize("key", ["PRIMARY KEY", ""])
def test_an_upsert_run_twice_changes_nothing(db, key):
    db.execute(
        f"CREATE TABLE t (id INTEGER {key}, amount INTEGER, note VARCHAR(9) DEFAULT 'new')",
        "INSERT INTO t VALUES (1, 10, 'old'), (2, 20, 'old')",
    )
    for _ in range(2):
        write(records((2, None), (3, 30)), db.sink("t", mode="upsert", key="id"))
        assert content(db) == [(1, 10, "old"), (2, None, "old"), (3, 30, "new")]


@on("postgresql")
def test_an_upsert_leaves_equal_rows_untouched(db):
    db.execute(TABLE, OLD)
    before = db.rows("SELECT xmin::text FROM t")
    copy(records((1, 10), (2, 20)), db.sink("t", mode="upsert", key="id"))
    assert db.rows("SELECT xmin::text FROM t") == before


def test_an_upsert_with_a_version_takes_only_what_is_newer(db):
    def version(id, hour, note):
        return {"id": id, "changed": hour and datetime(2026, 3, 1, hour, tzinfo=UTC), "note": note}

    sink = db.sink("t", mode="upsert", key="id", version="changed", create=True)
    write([version(id, 9, "old") for id in range(4)], sink)
    report = copy([version(0, 8, "new"), version(1, 9, "new"), version(2, 10, "new")], sink)
    assert ids_and_reasons(load([version(3, None, "new")], sink)) == [(3, "null version")]
    assert db.rows("SELECT note FROM t ORDER BY id") == [("old",), ("old",), ("new",), ("old",)]
    assert report.metrics["out:stale"] == 2


def test_null_and_repeated_keys_fail_their_records(db):
    db.execute(TABLE, OLD)
    envelopes = load(records((None, 1), (2, 1), (3, 30), (2, 2), (None, 1)), db.sink("t", mode="upsert", key="id"))
    null, twice = (None, "null key"), (2, "duplicate key")
    assert ids_and_reasons(envelopes) == [null, twice, twice, null]
    assert content(db) == [(1, 10), (2, 20), (3, 30)]


@pytest.mark.parametrize(
    ("db", "type_"),
    [("mariadb", "VARCHAR(9)"), ("sqlite", "TEXT COLLATE NOCASE"), ("duckdb", "TEXT COLLATE NOCASE")],
    indirect=["db"],
)
def test_keys_are_repeated_if_the_table_takes_them_for_one(db, type_):
    db.execute(f"CREATE TABLE t (id {type_}, amount INTEGER)")
    envelopes = load(records(("a", 1), ("b", 2), ("A", 3)), db.sink("t", mode="upsert", key="id"))
    assert ids_and_reasons(envelopes) == [("a", "duplicate key"), ("A", "duplicate key")]
    assert content(db) == [("b", 2)]


def test_an_upsert_never_overwrites_a_row_that_shares_another_unique_value(db):
    db.execute("CREATE TABLE t (id INTEGER PRIMARY KEY, amount INTEGER UNIQUE)", OLD)
    envelopes = load(records((3, 10), (4, 40), (5, 40)), db.sink("t", mode="upsert", key="id"))
    assert ids_and_reasons(envelopes) == [(3, "constraint"), (5, "constraint")]
    assert content(db) == [(1, 10), (2, 20), (4, 40)]


def test_a_constraint_can_refuse_a_record_for_a_column_that_it_lacks(db):
    db.execute("CREATE TABLE t (id INTEGER, amount INTEGER, cap INTEGER DEFAULT 10, CHECK (amount <= cap))")
    assert ids_and_reasons(load(records((1, 10), (2, 11), (3, 9)), db.sink("t"))) == [(2, "constraint")]
    assert content(db) == [(1, 10, 10), (3, 9, 10)]


def test_an_append_is_held_to_every_constraint(db):
    db.execute(
        "CREATE TABLE parent (id INTEGER PRIMARY KEY)",
        "INSERT INTO parent VALUES (10), (20)",
        "CREATE TABLE t (id INTEGER, amount INTEGER NOT NULL, FOREIGN KEY (amount) REFERENCES parent (id))",
        "CREATE UNIQUE INDEX once ON t (id)",
        OLD,
    )
    envelopes = load(records((1, 10), (3, None), (4, 99), (5, 10), (5, 20), (6, 20)), db.sink("t"))
    assert ids_and_reasons(envelopes) == [(id, "constraint") for id in (1, 3, 4, 5)]
    assert content(db) == [(1, 10), (2, 20), (5, 10), (6, 20)]


@pytest.mark.parametrize("mode", MODES, ids=lambda mode: mode["mode"])
def test_exactly_the_refused_records_go_down_the_catch_branch(db, mode, monkeypatch):
    class Payment(etl.Contract):
        id: int
        amount: int

    size = 100_000 if mode["mode"] == "append" else 10_000
    bad = [0, 1, 777, *range(size // 5 - 1, size - 1, size // 6), size - 2, size - 1]
    amounts = pa.array([-1 if id in bad else id for id in range(size)])
    db.execute(TABLE)
    attempts, refusal = [], Session.refusal
    monkeypatch.setattr(Session, "refusal", lambda *given: attempts.append(1) or refusal(*given))

    @etl.pipeline("payments")
    def payments(g):
        guarded, caught = g.source("in", etl.MemorySource(pa.table({"id": range(size), "amount": amounts}))).guard("g")
        guarded.sink("out", db.sink("t", **mode))
        caught.restore("restore", Payment).sink("fallback", db.sink("fallback", create=True))

    report = etl.run(payments)
    assert (report.status, report.metrics["out:caught"], len(bad)) == ("partial", 10, 10)
    assert db.rows("SELECT id FROM fallback ORDER BY id") == [(id,) for id in bad]
    assert db.rows("SELECT count(*), min(amount) FROM t") == [(size - 10, 2)]
    assert len(attempts) <= 10 * size.bit_length()


@pytest.mark.parametrize("mode", MODES, ids=lambda mode: mode["mode"])
def test_a_refusal_that_nothing_catches_leaves_the_old_rows_and_quotes_no_value(db, mode):
    db.execute(TABLE, OLD)
    with pytest.raises(etl.LoadError, match=r"which breaks .*amount.*The rule is constraint") as failure:
        copy(records((3, 30), (4, -987654)), db.sink("t", **mode))
    assert "987654" not in etl.report_of(failure.value).model_dump_json()
    assert content(db) == [(1, 10), (2, 20)]


@pytest.mark.parametrize(
    ("record", "names"),
    [((1, 987654), "unique|key"), ((2, None), r"NOT NULL \((t\.)?amount\)"), ((2, 987653), "foreign key|known")],
)
def test_the_report_names_the_constraint_and_no_value(db, record, names):
    db.execute(
        "CREATE TABLE parent (id INTEGER PRIMARY KEY)",
        "INSERT INTO parent VALUES (987654)",
        "CREATE TABLE t (id INTEGER PRIMARY KEY, amount INTEGER NOT NULL, "
        "CONSTRAINT known FOREIGN KEY (amount) REFERENCES parent (id))",
    )
    with pytest.raises(etl.LoadError, match=rf"(?i)which breaks [^.]*({names})") as failure:
        copy(records((1, 987654), record), db.sink("t"))
    assert "98765" not in failure.value.message


def test_a_fatal_refusal_ends_the_search_for_others(db, monkeypatch):
    db.execute(TABLE)
    attempts, refusal = [], Session.refusal
    monkeypatch.setattr(Session, "refusal", lambda *given: attempts.append(1) or refusal(*given))
    with pytest.raises(etl.LoadError):
        copy(records(*((id, -1) for id in range(1024))), db.sink("t"))
    assert len(attempts) <= 12


def test_a_replace_that_is_left_with_nothing_keeps_the_old_rows(db):
    db.execute(TABLE, OLD)
    with pytest.raises(etl.LoadError, match="old content"):
        load(records((3, -1)), db.sink("t", mode="replace"))
    assert content(db) == [(1, 10), (2, 20)]


@pytest.mark.parametrize("amount", [-1, 1])
def test_dead_letters_can_go_to_the_same_database(db, amount):
    db.execute(TABLE)

    @etl.pipeline("payments")
    def payments(g):
        source = g.source("in", etl.MemorySource(records((1, 10), (2, amount))))
        source.sink("out", db.sink("t", timeout=5), dead_letter=db.sink("rejects", create=True, timeout=5))

    etl.run(payments)
    envelopes = read(db.source("rejects"))
    assert [json.loads(envelope["raw"]) for envelope in envelopes] == records((2, -1))[: amount < 0]
    assert all("refused" in str(envelope["error"]) for envelope in envelopes)
    assert content(db) == [(1, 10), (2, 1)][: 1 + (amount > 0)]


def test_a_missing_table_or_column_is_no_records_fault(db):
    with pytest.raises(etl.LoadError, match=r"no table t in .*create=True"):
        load(records((1, 10)), db.sink("t"))
    db.execute(TABLE)
    with pytest.raises(etl.ConfigError, match=r'no column "amonut". Did you mean "amount"'):
        load([{"id": 1, "amonut": 1}], db.sink("t"))
    with pytest.raises(etl.ConfigError, match='no column "id"'):
        load([{"amount": 1}], db.sink("t", mode="upsert", key="id"))


@on("postgresql", "duckdb")
def test_a_table_can_be_in_a_schema(db):
    db.execute("CREATE SCHEMA sales")
    write(records((1, 10)), db.sink("sales.t", create=True))
    assert read(db.source("sales.t")) == records((1, 10))


@on("postgresql", "mariadb", "sqlite")
def test_a_replace_never_cascades_into_another_table(db):
    db.execute(
        TABLE,
        OLD,
        "CREATE TABLE child (id INTEGER, FOREIGN KEY (id) REFERENCES t (id) ON DELETE CASCADE)",
        "INSERT INTO child VALUES (1)",
    )
    with pytest.raises(etl.LoadError, match="would change child"):
        copy(records((1, 11)), db.sink("t", mode="replace"))
    assert db.rows("SELECT * FROM child") == [(1,)]


def test_old_rows_that_cannot_be_deleted_are_no_records_fault(db):
    db.execute(TABLE, OLD, "CREATE TABLE child (id INTEGER, FOREIGN KEY (id) REFERENCES t (id))")
    db.execute("INSERT INTO child VALUES (1)")
    with pytest.raises(etl.LoadError, match="a constraint is broken"):
        load(records((3, 30)), db.sink("t", mode="replace"))
    assert content(db) == [(1, 10), (2, 20)]


@on("postgresql")
def test_a_view_can_be_written(db):
    db.execute(TABLE, "CREATE VIEW small AS SELECT * FROM t WHERE amount < 100 WITH CHECK OPTION")
    assert ids_and_reasons(load(records((1, 10), (2, 200)), db.sink("small"))) == [(2, "constraint")]
    assert content(db) == [(1, 10)]


@on("postgresql")
def test_deferred_constraints_and_triggers_refuse_single_records(db):
    db.execute(
        "CREATE TABLE t (id int UNIQUE DEFERRABLE INITIALLY DEFERRED, amount int)",
        "CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'unlucky'; END $$",
        "CREATE TRIGGER f BEFORE INSERT ON t FOR EACH ROW WHEN (NEW.amount = 13) EXECUTE FUNCTION f()",
    )
    envelopes = load(records((1, 1), (1, 2), (2, 13)), db.sink("t"))
    assert ids_and_reasons(envelopes) == [(1, "constraint"), (2, "constraint")]


@on("sqlite")
def test_a_table_that_ignores_conflicts_drops_no_record_unseen(db):
    db.execute("CREATE TABLE t (id INTEGER UNIQUE ON CONFLICT IGNORE, amount INTEGER)", OLD)
    assert ids_and_reasons(load(records((1, 11), (3, 30)), db.sink("t"))) == [(1, "constraint")]


@on("sqlite")
def test_a_constraint_that_waits_for_the_commit_fails_the_whole_load(db):
    db.execute("CREATE TABLE t (id INTEGER PRIMARY KEY, amount INTEGER REFERENCES t DEFERRABLE INITIALLY DEFERRED)")
    with pytest.raises(etl.LoadError, match="deferred constraint"):
        copy(records((1, 1), (2, 99)), db.sink("t"))
    assert content(db) == []


@on("mariadb")
def test_a_table_without_transactions_is_refused(db):
    db.execute(f"{TABLE} ENGINE = MyISAM")
    with pytest.raises(etl.LoadError, match="MyISAM, has no transactions"):
        copy(records((1, 10)), db.sink("t"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mode": "merge"}, "mode is"),
        ({"mode": "upsert"}, "needs a key"),
        ({"key": "id"}, 'need mode="upsert"'),
        ({"mode": "upsert", "key": "id", "version": "id"}, "part of the key"),
        ({"mode": "scd2"}, "needs a key"),
        ({"delete_when": "gone"}, 'need mode="upsert"'),
        ({"replace_where": "day = 1"}, 'needs mode="replace"'),
        ({"mode": "replace", "replace_where": ""}, "is empty"),
        ({"mode": "replace", "replace_where": f"day = '{etl.Param('day', str)}'"}, "Nothing is pasted"),
        ({"mode": "upsert", "key": "id", "update_equal_versions": True}, "and a version"),
        ({"new_columns": "drop"}, "new_columns is"),
        ({"timeout": 0}, "timeout"),
    ],
)
def test_options_that_make_no_sense_are_refused(options, message):
    with pytest.raises(etl.ConfigError, match=message):
        DatabaseSink("postgresql://", "t", **options)


def test_a_number_kept_as_text_is_no_version(db):
    sink = db.sink("t", mode="upsert", key="id", version="v", create=True)
    assert ids_and_reasons(load([{"id": 1, "v": "9"}, {"id": 2, "v": "2026-03-01"}], sink)) == [(1, "version as text")]


def test_an_orphan_takes_no_child_of_a_later_row_with_it(db):
    db.execute("CREATE TABLE t (id INTEGER PRIMARY KEY, amount INTEGER, FOREIGN KEY (amount) REFERENCES t (id))")
    family = records((1, 2), (2, 3), (3, 6), (4, 99), (5, 1), (6, None))
    assert ids_and_reasons(load(family, db.sink("t"))) == [(4, "constraint")]
    assert [id for id, _ in content(db)] == [1, 2, 3, 5, 6]


@on("postgresql")
def test_identities_durations_and_documents_arrive_as_given(db):
    db.execute("CREATE TABLE t (id INTEGER GENERATED ALWAYS AS IDENTITY PRIMARY KEY, took INTERVAL, doc JSONB)")
    rows = [(7, timedelta(seconds=1), {"a": 1}), (8, timedelta(days=-2, microseconds=1), {"a": 2})]
    write([dict(zip(("id", "took", "doc"), row, strict=True)) for row in rows], db.sink("t", mode="upsert", key="id"))
    assert content(db) == rows


@on("postgresql")
def test_arrays_of_documents_are_copied_exactly(db):
    db.execute("""CREATE TABLE s AS SELECT ARRAY['{"a": 1}', '1', '"x"', 'null', NULL]::jsonb[] AS docs""")
    db.execute("CREATE TABLE t (LIKE s)")
    etl.run(etl.Pipeline("p", lambda g: g.source("in", db.source("s")).sink("out", db.sink("t"))))
    assert db.rows("SELECT docs::text FROM t") == db.rows("SELECT docs::text FROM s")


@on("postgresql")
def test_a_word_that_an_enum_lacks_is_a_lookups_miss(db):
    db.execute("CREATE TYPE tier AS ENUM ('gold')", "CREATE TABLE t AS SELECT 'gold'::tier AS tier, 1 AS rank")
    sink, returns = etl.MemorySink(), {"fields": [{"name": "rank", "type": "integer"}]}

    def declare(g):
        tiers = g.source("in", etl.MemorySource([{"tier": "gold"}, {"tier": "tin"}]))
        tiers.lookup("rank", db.source("t"), on="tier", returns=returns).sink("out", sink)

    etl.run(etl.Pipeline("p", declare))
    assert {record["tier"]: record["rank"] for record in sink.records} == {"gold": 1, "tin": None}
