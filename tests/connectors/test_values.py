"""A value comes back as it went in, or its record fails."""

import json
import math
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pytest

import etl_defs as etl
from tests.connectors.systems import copy, ids_and_reasons, load, on, read, write

TEXTS = ["", "NULL", "\\N", "\\.", " a ", 'a,"b"\r\n\t\\', "'; DROP TABLE t; --", "%s ? $1", "\ufeffŽ ß 中 😀", "007"]
EXACT = {
    "big": (pa.int64(), [2**63 - 1, -(2**63), 2**53 + 1, 0]),
    "unsigned": (pa.uint64(), [2**64 - 1, 0]),
    "money": (pa.decimal128(12, 2), [Decimal("9999999999.99"), Decimal("-0.01"), Decimal("0.10"), Decimal(5)]),
    "wide": (pa.decimal128(38, 9), [Decimal("9" * 29 + ".999999999"), Decimal("-0.000000001")]),
    "ratio": (pa.float64(), [0.1 + 0.2, 5e-324, 1.7976931348623157e308, -1.5]),
    "day": (pa.date32(), [date(1, 1, 1), date(9999, 12, 31), date(2024, 2, 29)]),
    "clock": (pa.time64("us"), [time(0), time(23, 59, 59, 999999)]),
    "moment": (pa.timestamp("us"), [datetime(1969, 12, 31, 23, 59, 59, 1), datetime(9999, 12, 31, 23, 59, 59, 999999)]),
    "flag": (pa.bool_(), [True, False]),
    "bytes": (pa.binary(), [bytes(range(256)), b""]),
    "text": (pa.string(), [*TEXTS, "x" * 3_000_000]),
}


def test_values_make_the_round_trip(db):
    size = len(TEXTS) + 2
    columns = {name: pa.array(values + [None] * (size - len(values)), type_) for name, (type_, values) in EXACT.items()}
    table = pa.table({"id": range(size), **columns})
    copy(table, db.sink("first", create=True))
    copy(db.source("first"), db.sink("second", create=True, mode="upsert", key="id"))
    assert sorted(read(db.source("second")), key=lambda record: record["id"]) == table.to_pylist()


@pytest.mark.parametrize("texts", [["\ufeffa", None, ""], [None, None], ["\\."]])
def test_a_single_column_keeps_its_empty_rows(db, texts):
    write(pa.table({"only": pa.array(texts, pa.string())}), db.sink("t", create=True))
    assert [record["only"] for record in read(db.source("t"))] == texts


def test_a_time_with_an_offset_is_stored_in_utc(db, monkeypatch):
    monkeypatch.setenv("PYARROW_IGNORE_TIMEZONE", "1")  # As pandera does.
    db.execute(f"CREATE TABLE t (id INTEGER, seen {'DATETIME' if db.name in ('mariadb', 'mysql') else 'TIMESTAMP'})")
    write([{"id": 1, "seen": datetime.fromisoformat("2026-03-29T02:30:00+02:00")}], db.sink("t"))
    write([{"id": 2, "seen": "2026-03-29T02:30:00+02:00"}], db.sink("t"))
    assert [record["seen"] for record in read(db.source("t"))] == [datetime(2026, 3, 29, 0, 30)] * 2


def test_awkward_names_stay_names(db):
    names = ["select", "Mixed Case", 'a"b', "c`d", "e'f", "[g]", "100% $x ?", "größe", "h.i", "%s", "%(j)s", "{k}"]
    record, table = {name: f"value of {name}" for name in names}, '"Order ""Lines"". 5% ?;--"'
    write([record], db.sink(table, create=True, mode="upsert", key=["select", 'a"b']))
    write([record | {"%s": "new"}], db.sink(table, mode="upsert", key=["select", 'a"b']))
    assert read(db.source(table)) == [record | {"%s": "new"}]


ALTERED = {
    "everywhere": [
        ("DECIMAL(6,2)", Decimal("1.250"), Decimal("1.255")),
        ("DECIMAL(6,2)", 0.1, 0.1 + 0.2),
        ("DECIMAL(6,2)", "1.50", "12345.67"),
        ("INTEGER", 2.0, 2.5),
        ("INTEGER", "7", "007"),
        ("INTEGER", "7", "seven"),
        ("BIGINT", Decimal(2**63 - 1), Decimal(2**63)),
        ("DOUBLE PRECISION", 2**53, 2**53 + 1),
        ("DOUBLE PRECISION", Decimal("0.1"), Decimal("0.1000000000000000001")),
        ("DATE", datetime(2026, 3, 1, tzinfo=UTC), datetime(2026, 3, 1, 8, tzinfo=UTC)),
        ("DATE", "2026-03-01", "01/03/2026"),
        ("DATE", None, 20260301),
    ],
    "postgresql": [
        ("varchar(3)", "äöü", "abc "),
        ("text", "a", "a\0"),
        ("real", 0.1, 0.123456789),
        ("timestamp(0)", "2026-03-01 08:00:01", "2026-03-01 08:00:01.5"),
        ("time(1)", "08:00:01.5", "08:00:01.55"),
        ("numeric(50,2)", "9" * 48 + ".25", "1e-3"),
        ("numeric(5,-2)", 1200, 1250),
        ("money", Decimal("1.25"), Decimal("1.255")),
        ("numeric(4,1)[]", [1.5], [1.55]),
        ("varchar(2)[]", ["ab"], ["ab "]),
        ("name", "a" * 63, "a" * 64),
        ("interval day", "1 year 2 mons 3 days", "1 day 00:00:01"),
        ("interval(0)", "1 day 00:00:01", "1 day 00:00:01.5"),
    ],
    "mariadb": [
        ("VARCHAR(3)", "äöü", "abc "),
        ("CHAR(3)", "a", "a "),
        ("FLOAT", 0.1, 0.123456789),
        ("DOUBLE", 1.0, math.nan),
        ("DOUBLE(6,2)", 1.25, 1.255),
        ("DATETIME", "2026-03-01 08:00:01", "2026-03-01 08:00:01.5"),
        ("TIMESTAMP NOT NULL", "2026-03-01 08:00:01", None),
        ("ENUM('gold', 'it''s')", "it's", "GOLD"),
        ("SET('a', 'b')", "a,b", "3"),
        ("YEAR", 2026, 26),
        ("BINARY(2)", b"ab", b"a"),
        ("DECIMAL(65,2)", "9" * 63 + ".25", "1.255"),
    ],
    "sqlite": [
        ("DECIMAL(20,2)", Decimal("1234567890123.45"), Decimal("12345678901234.56")),
        ("NUMERIC", "1.5", "0.12345678901234567890"),
        ("REAL", math.inf, math.nan),
        ("STRING", "abc", "007"),
    ],
    "duckdb": [
        ("FLOAT", 0.1, 0.123456789),
        ("TIMESTAMP_S", "2026-03-01 08:00:01", "2026-03-01 08:00:01.5"),
        ("HUGEINT", str(2**126), "1.5"),
        ("ENUM('gold')", "gold", "tin"),
        ("INTEGER[]", [1.0], [1.5]),
        ("STRUCT(a INTEGER)", {"a": 1, "b": None}, {"a": 1, "b": 2}),
    ],
}
ALTERED["mysql"] = [
    *ALTERED["mariadb"],
    ("JSON", '[0.1, 9007199254740993, "0.10000000000000000001"]', "[0.1e1, 0.10000000000000000001]"),
]


def test_a_value_that_its_column_would_alter_fails_its_record(db):
    cases = ALTERED["everywhere"] + ALTERED[db.name]
    db.execute(f"CREATE TABLE t (id INTEGER, {', '.join(f'c{n} {case[0]}' for n, case in enumerate(cases))})")
    good = {f"c{n}": case[1] for n, case in enumerate(cases)}
    records = [{"id": n, **good, f"c{n}": case[2]} for n, case in enumerate(cases)]
    envelopes = load([{"id": -1, **good}, *records], db.sink("t"))
    assert ids_and_reasons(envelopes) == [(n, f"c{n}: does not fit") for n in range(len(cases))]
    assert '"1.255"' in envelopes[0]["error"]["message"]
    assert db.rows("SELECT id FROM t") == [(-1,)]


def test_a_csv_file_loads_into_typed_columns(db, tmp_path):
    db.execute("CREATE TABLE t (id INTEGER, amount DECIMAL(8,2), day DATE, note TEXT)")
    (path := tmp_path / "t.csv").write_text("ID,Amount,Day,Note\n1,1.5,2026-03-01,007\n2,,,x\n")
    copy(etl.FileSource(path), db.sink("t"))
    assert read(db.source("t")) == [
        {"id": 1, "amount": Decimal("1.50"), "day": date(2026, 3, 1), "note": "007"},
        {"id": 2, "amount": None, "day": None, "note": "x"},
    ]


@on("postgresql")
def test_postgresql_types_survive_a_copy(db):
    values = {
        "numeric": ["1.5", "-12345678901234567890.123456789"],
        "numeric ": ["NaN", "1e40"],
        "float8": ["NaN", "-Infinity"],
        "real": ["1.2345678", "Infinity"],
        "date": ["infinity", "2026-03-01"],
        "timestamptz": ["-infinity", "2026-03-01 08:00:00.000001+05:30"],
        "uuid": ["a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"] * 2,
        "jsonb": ['{"a": 0.12345678901234567890}', "null"],
        "text[]": [r'{"a,b","\"\\",NULL,"NULL",""}', "{}"],
        "bigint[]": ["{9007199254740993,NULL}", "{}"],
        "numeric[]": ["{1.10,1e-20}", "{}"],
        "bytea[]": [r'{"\\x00ff"}', "{}"],
        "timestamptz[]": ['{"2026-03-01 08:00:00.5+00"}', "{}"],
        "interval": ["1 year -2 mons 3 days 00:00:00.000001", "-5 hours"],
        "inet": ["10.0.0.0/8", "::1"],
        "money": ["-1234.56", "0"],
        "char(4)": ["ab", ""],
        "tstzrange": ["[2026-01-01,)", "empty"],
        "cents": ["1.25", "0"],
    }
    rows = [f"({n}, {', '.join(f'$v${pair[n]}$v$' for pair in values.values())})" for n in range(2)]
    db.execute(
        "CREATE DOMAIN cents AS numeric(6,2)",
        f"CREATE TABLE a (id int, {', '.join(f'c{n} {type_}' for n, type_ in enumerate(values))})",
        f"INSERT INTO a VALUES {', '.join(rows)}, (2{', NULL' * len(values)})",
        "CREATE TABLE b (LIKE a)",
    )
    write(db.source("a"), db.sink("b"))
    assert db.rows("SELECT a.id FROM a JOIN b ON a = b ORDER BY 1") == [(0,), (1,), (2,)]


@on("postgresql")
def test_a_numeric_without_a_scale_gets_that_of_its_values(db):
    [record] = read(db.source(query="SELECT sum(x) AS total FROM (VALUES (1.25), (2.25)) AS v (x)"))
    assert str(record["total"]) == "3.50"


@pytest.mark.parametrize(
    ("db", "type_", "good", "odd"),
    [
        ("postgresql", "timestamp", "2026-03-01 08:00:00", "0044-03-15 10:00:00 BC"),
        ("postgresql", "numeric(6,2)", "1.50", "NaN"),
        ("mariadb", "DATE", "2026-03-01", "0000-00-00"),
        ("mariadb", "TIME", "08:00:00", "838:00:00"),
        ("sqlite", "INTEGER", "1", "1.5"),
        ("sqlite", "DECIMAL(6,2)", "1.5", "1.555"),
    ],
    indirect=["db"],
)
def test_a_column_with_a_value_outside_its_type_arrives_as_text(db, type_, good, odd):
    db.execute(f"CREATE TABLE t (v {type_})", f"INSERT INTO t VALUES ('{good}'), ('{odd}')")
    assert read(db.source("t")) == [{"v": good}, {"v": odd}]


@on("mariadb")
def test_mariadb_floats_and_bits_are_read_exactly(db):
    db.execute("CREATE TABLE t (f FLOAT, b BIT(9))", "INSERT INTO t VALUES (16777216, 257)")
    assert read(db.source("t")) == [{"f": 16777216, "b": 257}]


@on("duckdb")
def test_duckdb_types_survive_a_copy(db):
    select = """SELECT INTERVAL '1 month 1 microsecond' AS i, 170141183460469231731687303715884105727 AS h, uuid() AS u,
        'x'::ENUM('x', 'y') AS e, {'a': [1.10]} AS s, MAP {'k': 1} AS m, '{"a": 1}'::JSON AS j, now() AS n,
        '2026-03-01 08:00:00.123456789'::TIMESTAMP_NS AS ns, '2026-03-01 08:00:00'::TIMESTAMP_S AS whole,
        '08:00:00+02'::TIMETZ AS z, [INTERVAL 1 MICROSECOND] AS li, [1, 2]::INTEGER[2] AS pair"""
    db.execute(f"CREATE TABLE a AS {select}", "CREATE TABLE b AS FROM a LIMIT 0")
    write(db.source("a"), db.sink("b"))
    assert db.rows("SELECT b::VARCHAR FROM b") == db.rows("SELECT a::VARCHAR FROM a")


def test_nested_values_become_json(db):
    write([{"id": 1, "tags": ["a", 'b"'], "at": {"x": Decimal("1.10")}}], db.sink("t", create=True))
    [(tags,)] = db.rows("SELECT tags FROM t")
    assert (json.loads(tags) if isinstance(tags, str) else tags) == ["a", 'b"']


@on("sqlite")
def test_a_column_of_both_bytes_and_text_is_refused(db):
    db.execute("CREATE TABLE t (v BLOB)", "INSERT INTO t VALUES (x'ff'), ('text')")
    with pytest.raises(etl.ExtractError, match='"v" mixes binary'):
        read(db.source("t"))


@on("postgresql")
@pytest.mark.parametrize("other", ["int", "inet"], ids=["binary", "csv"])
def test_both_formats_of_copy_carry_every_value(db, other):
    sizes = [(18, scale) for scale in range(19)] + [(1, 0), (4, 4), (5, 1)]
    # Every number of digits, both signs, zero and null.
    digits = "(CASE WHEN n % 7 > 0 THEN (n % 3 - 1) * left(repeat('9081726354', 2), 1 + n % {p})::numeric END)"
    columns = [f"({digits.format(p=p)} * 1e-{s})::numeric({p},{s})" for p, s in sizes]
    ends = {
        "date": ["infinity", "-infinity", "1999-12-31"],
        "timestamp": ["infinity", "-infinity", "1999-12-31 23:59:59.999999"],
        "timestamptz": ["-infinity", "0001-01-01 00:00+00", "2026-03-01 08:00+05:30"],
        "time": ["00:00", "23:59:59.999999", "12:00"],
        "smallint": ["-32768", "32767", "0"],
        "real": ["NaN", "-0", "1.2345678"],
        "float8": ["-Infinity", "5e-324", "0.1"],
        "bool": ["t", "f", "t"],
        "uuid": ["00000000-0000-0000-0000-000000000001", "ffffffff-0000-4ef8-bb6d-6bb9bd380a11", "8" * 32],
        "jsonb": ['{"a": [1.10]}', "null", '"é"'],
        "json": ['{"b":1, "a":2}', "[]", "1e400"],
        "bytea": ["", r"\x00ff", "a"],
        "char(3)": ["", "é", "abc"],
    }
    columns += [f"(ARRAY{values}::text[])[n % 4]::{type_}".replace("\\\\", "\\") for type_, values in ends.items()]
    select = ", ".join(f"{column} AS c{position}" for position, column in enumerate(columns))
    db.execute(
        f"CREATE TABLE a AS SELECT n, {select}, NULL::{other} AS other FROM generate_series(1, 500) AS n",
        "CREATE TABLE b (LIKE a, CHECK (n % 100 > 0))",
    )
    assert len(load(db.source("a"), db.sink("b"))) == 5
    assert db.rows("SELECT b::text FROM b ORDER BY n") == db.rows("SELECT a::text FROM a WHERE n % 100 > 0 ORDER BY n")
