"""A sink needs no privilege beyond those of the statements that it stands for."""

from datetime import datetime
from decimal import Decimal

import pytest

import etl_defs as etl
from tests.connectors.systems import ids_and_reasons, load, on, write
from tests.servers import fresh_name


def database_of(db):
    return db.url.rpartition("/")[2]


@on("postgresql", "mariadb")
def test_an_account_that_may_only_insert_appends(db):
    db.execute("CREATE TABLE t (id SERIAL, amount DECIMAL(4,2) CHECK (amount > 0), note VARCHAR(3))")
    account = db.account("INSERT ON t", *(["ALL ON t_id_seq"] if db.name == "postgresql" else []))
    given = [(5, "1.5", "a"), (6, "-1", "b"), (7, "1.255", "c"), (8, "2", "long")]
    envelopes = load([dict(zip(("id", "amount", "note"), row, strict=True)) for row in given], account.sink("t"))
    assert ids_and_reasons(envelopes) == [(6, "constraint"), (7, "amount: does not fit"), (8, "note: does not fit")]
    db.execute("INSERT INTO t (amount) VALUES (2)")
    assert db.rows("SELECT amount FROM t WHERE id >= 5 ORDER BY id") == [(Decimal("1.5"),), (2,)]


@on("postgresql", "mariadb")
def test_an_upsert_needs_no_temporary_table(db):
    is_postgresql = db.name == "postgresql"
    binary, moment = ("bytea", "timestamp") if is_postgresql else ("BLOB", "DATETIME(6)")
    db.execute(
        f"""CREATE TABLE t (id VARCHAR(9) PRIMARY KEY, amount DECIMAL(30,2) CHECK (amount > 0), note TEXT,
            raw {binary}, seen {moment}, ratio FLOAT4, doc JSON, flag BOOLEAN)""",
        "CREATE TABLE u (LIKE t INCLUDING ALL)" if is_postgresql else "CREATE TABLE u LIKE t",
        f"REVOKE TEMPORARY ON DATABASE {database_of(db)} FROM PUBLIC" if is_postgresql else "SELECT 1",
    )
    account = db.account("SELECT, INSERT, UPDATE, DELETE ON t")
    fixed = {"note": "%s ? \\ ' é😀", "raw": b"\0\xff'", "seen": datetime(2026, 3, 1, 0, 0, 0, 1), "ratio": 0.1}
    fixed |= {"doc": '{"a": "x"}', "flag": True}

    def upsert(sink, **amounts):
        given = [{"id": id, "amount": Decimal(amount), **fixed} for id, amount in amounts.items()]

        def declare(g):
            g.source("in", etl.MemorySource(given)).sink("out", sink, dead_letter=etl.MemorySink())

        report = etl.run(etl.Pipeline("p", declare))
        return [report.metrics[f"out:{name}"] for name in ("inserted", "updated", "unchanged", "deleted")]

    options = {"mode": "upsert", "key": "id", "delete_when": "amount = 0"}
    for sink in (account.sink("t", **options), db.sink("u", **options)):
        assert upsert(sink, a=10**25, b=1, c=1, d=-1) == [3, 0, 0, 0]
        assert upsert(sink, a=10**25 + 1, b=1, c=0, e=1) == [1, 1, 1, 1]
    assert db.rows("SELECT * FROM t ORDER BY id") == db.rows("SELECT * FROM u ORDER BY id")


@on("mariadb")
@pytest.mark.parametrize("columns", ["id INT PRIMARY KEY, v INT", "id INT AUTO_INCREMENT PRIMARY KEY, v INT UNIQUE"])
def test_the_owner_of_one_database_replaces_a_table_unless_a_hidden_key_leads_to_it(db, columns):
    db.execute(f"CREATE TABLE t ({columns})", "INSERT INTO t VALUES (1, 1), (2, 2)")
    sink, other = db.account(f"ALL ON {database_of(db)}.*").sink("t", mode="replace"), fresh_name()
    write([{"id": 1, "v": 5}], sink)
    key = f"FOREIGN KEY (id) REFERENCES {database_of(db)}.t (id) ON DELETE CASCADE"
    db.execute(
        f"CREATE DATABASE {other}", f"CREATE TABLE {other}.c (id INT, {key})", f"INSERT INTO {other}.c VALUES (1)"
    )
    with pytest.raises(etl.LoadError, match="Grant it REFERENCES"):
        write([{"id": 1, "v": 6}], sink)
    assert (db.rows("SELECT * FROM t"), db.rows(f"SELECT * FROM {other}.c")) == ([(1, 5)], [(1,)])
