"""Queries, parameters, watermarks and lookups, on every database."""

from datetime import date

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import etl_defs as etl
from etl_defs.connectors import DatabaseSource
from tests.connectors.systems import copy, ids_and_reasons, load, on, read, write

HOSTILE = "x' OR '1'='1' \\' -- %s ? $other"


def reading(declare, params=None):
    """`declare` makes the source from the graph. Returns the records and the report."""
    kept = etl.MemorySink()
    report = etl.run(etl.Pipeline("read", lambda g: g.source("in", declare(g)).sink("out", kept)), params)
    return kept.records, report


def test_parameters_are_values(db):
    rows = [{"id": id, "name": name, "day": date(2026, 3, id)} for id, name in enumerate(["a", HOSTILE, "b"], 1)]
    write(rows, db.sink("t", create=True))
    query = """SELECT id, '$name 100% ?' AS kept FROM t -- it's $not a parameter
        WHERE (name = $name OR name IN $names) AND name NOT IN $none AND day >= $day AND id - $less > 0
        AND $nothing IS NULL ORDER BY id DESC; -- done"""

    def declare(g):
        g.param("name", str), g.param("names", list[str]), g.param("none", list[str], [])
        g.param("day", date), g.param("less", int, -1), g.param("nothing", str, None)
        return db.source(query=query)

    found, _ = reading(declare, {"name": HOSTILE, "names": ["a", "b"], "day": "2026-03-02"})
    assert found == [{"id": id, "kept": "$name 100% ?"} for id in (3, 2)]


@on("mariadb")
def test_mariadb_quotes_are_its_own(db):
    def declare(g):
        g.param("a", str, "1")
        return db.source(query=r"SELECT 'it\'s $b' AS x, $a AS `$c` # isn't $d")

    assert reading(declare)[0] == [{"x": "it's $b", "$c": "1"}]


def test_unknown_and_pasted_parameters_are_refused_at_build():
    def declare(g):
        g.param("day", date)
        g.source("in", DatabaseSource("postgresql://", query="SELECT * FROM t WHERE d = $dya")).discard()

    with pytest.raises(etl.ConfigError, match=r'no parameter "dya". Did you mean "day"'):
        etl.Pipeline("read", declare).plan()
    with pytest.raises(etl.ConfigError, match="Nothing is pasted"):
        DatabaseSource("postgresql://", query=f"SELECT '{etl.Param('day', date)}'")


def test_an_empty_table_keeps_its_types(db, tmp_path):
    db.execute("CREATE TABLE t (id BIGINT, amount DECIMAL(8,2), day DATE)")
    copy(db.source("t"), etl.FileSink(path := tmp_path / "t.parquet"))
    assert pq.read_schema(path).types == [pa.int64(), pa.decimal128(8, 2), pa.date32()]


def test_a_table_of_many_batches_arrives_whole_and_in_order(db):
    table = pa.table({"id": range(45_000), "text": [f"{id}\n{'x' * 200}" for id in range(45_000)]})
    write(table, db.sink("t", create=True))
    assert read(db.source(query="SELECT * FROM t ORDER BY id")) == table.to_pylist()


@pytest.mark.parametrize("key", [["id"], ["id", "day"]])
def test_a_lookup_asks_only_for_its_keys(db, key):
    class Name(etl.Contract):
        name: str

    day, kept = date(2026, 3, 1), etl.MemorySink()
    rows = [{"id": id, "day": day, "name": f"n{id}"} for id in range(3000)]
    # Reading the whole table would find this key twice.
    write([*rows, rows[1] | {"name": "again"}], db.sink("t", create=True))
    ids = [*range(0, 3000, 2), 2, -1, None]

    @etl.pipeline("named")
    def named(g):
        source = g.source("in", etl.MemorySource([{"id": id, "day": day} for id in ids]))
        source.lookup("names", db.source("t"), on=key, returns=Name).sink("out", kept)

    etl.run(named)
    assert {record["id"]: record["name"] for record in kept.records} == {
        id: None if id in (-1, None) else f"n{id}" for id in ids
    }


def test_a_bad_query_is_told_in_full(db):
    with pytest.raises(etl.ExtractError, match=r"Cannot read the table absent from .*absent"):
        read(db.source("absent"))
    db.execute("CREATE TABLE t (id INTEGER)", "INSERT INTO t VALUES (1)")
    with pytest.raises(etl.ExtractError, match="nonsense"):
        read(db.source(query="SELECT nonsense FROM t"))
    with pytest.raises(etl.EtlError, match=r'"id"|Duplicate column name'):
        read(db.source(query="SELECT id, id FROM t"))
    with pytest.raises(etl.ExtractError):
        read(db.source(query="DELETE FROM t RETURNING id"))
    assert db.rows("SELECT * FROM t") == [(1,)]


@on("postgresql", "duckdb")
def test_a_query_that_fails_on_a_row_quotes_no_value(db):
    db.execute("CREATE TABLE t (text TEXT)", "INSERT INTO t VALUES ('1'), ('confidential')")
    with pytest.raises(etl.ExtractError, match="a value is not valid") as failure:
        copy(db.source(query="SELECT text::INTEGER AS number FROM t"), etl.MemorySink())
    assert "confidential" not in etl.report_of(failure.value).model_dump_json()


@on("sqlite")
def test_a_late_odd_value_leaves_the_others_as_they_were_written(db):
    many = "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 20001)"
    db.execute(
        "CREATE TABLE t (flag BOOLEAN, amount DECIMAL(10,2))",
        f"{many} INSERT INTO t SELECT 1, 1.5 FROM n",
        "INSERT INTO t VALUES ('n/a', 'n/a')",
    )
    assert {tuple(record.values()) for record in read(db.source("t"))} == {("1", "1.5"), ("n/a", "n/a")}


@on("postgresql")
def test_infinity_is_copied_beside_a_date_that_no_record_can_hold(db):
    db.execute("CREATE TABLE t (id integer, day date); CREATE TABLE u (LIKE t)")
    db.execute("INSERT INTO t VALUES (1, 'infinity'), (2, '0044-03-15 BC')")
    assert ids_and_reasons(load(db.source("t"), db.sink("u"))) == [(2, "day: does not fit")]
    assert db.rows("SELECT id, day::text FROM u") == [(1, "infinity")]
