"""A load that succeeds has left in the database exactly what its report says, and has changed nothing else."""

import shutil
import subprocess
import time
from datetime import UTC, datetime, timedelta
from datetime import time as clock
from decimal import Decimal
from uuid import UUID

import pytest

import etl_defs as etl
from tests.connectors.systems import System, copy, ids_and_reasons, load, on, read, write
from tests.servers import Postgres, running

TABLE = "CREATE TABLE t (id INTEGER PRIMARY KEY, v INTEGER)"
CHILD = "CREATE TABLE child (id INTEGER, FOREIGN KEY (id) REFERENCES {} (id) ON DELETE CASCADE)"
UPSERT = {"mode": "upsert", "key": "id"}


def records(*pairs):
    return [{"id": id, "v": v} for id, v in pairs]


def content(db, table="t"):
    return db.rows(f"SELECT * FROM {table} ORDER BY 1")


def trigger(when, body, name="f", kind="TRIGGER", each="FOR EACH ROW"):
    """For PostgreSQL."""
    return f"""CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN {body}; END$$;
        CREATE {kind} {name} {when} {each} EXECUTE FUNCTION {name}()"""


# Each drops the rows whose v is negative, without an error. `w` is the table or a view of it.
DROPPING = {
    "before": ("postgresql", trigger("BEFORE INSERT OR UPDATE ON t", "RETURN CASE WHEN new.v > 0 THEN new END")),
    "after": ("postgresql", trigger("AFTER INSERT OR UPDATE ON t", "DELETE FROM t WHERE v < 0; RETURN new")),
    "rule": (
        "postgresql",
        "CREATE RULE i AS ON INSERT TO t WHERE new.v < 0 DO INSTEAD NOTHING;"
        "CREATE RULE u AS ON UPDATE TO t WHERE new.v < 0 DO INSTEAD NOTHING",
    ),
    "view": (
        "postgresql",
        "ALTER TABLE t RENAME TO base; CREATE VIEW t AS TABLE base;"
        + trigger(
            "INSTEAD OF INSERT OR UPDATE ON t",
            "INSERT INTO base SELECT new.* WHERE new.v > 0 ON CONFLICT (id) DO UPDATE SET v = new.v; RETURN new",
        ),
    ),
    "ignore": (
        "sqlite",
        "CREATE TRIGGER i BEFORE INSERT ON t WHEN new.v < 0 BEGIN SELECT RAISE(IGNORE); END",
        "CREATE TRIGGER u BEFORE UPDATE ON t WHEN new.v < 0 BEGIN SELECT RAISE(IGNORE); END",
    ),
    "instead": (
        "sqlite",
        "ALTER TABLE t RENAME TO base",
        "CREATE VIEW t AS SELECT * FROM base",
        "CREATE TRIGGER i INSTEAD OF INSERT ON t WHEN new.v > 0 BEGIN INSERT INTO base VALUES (new.id, new.v); END",
        "CREATE TRIGGER u INSTEAD OF UPDATE ON t WHEN new.v > 0 BEGIN UPDATE base SET v = new.v WHERE id = new.id; END",
    ),
}


@pytest.mark.parametrize(
    ("db", "setup"), [(name, setup) for name, *setup in DROPPING.values()], indirect=["db"], ids=list(DROPPING)
)
def test_a_record_that_the_table_drops_fails(db, setup):
    db.execute(TABLE, *setup)
    assert ids_and_reasons(load(records((1, 1), (2, -1), (3, 3)), db.sink("t"))) == [(2, "not stored")]
    envelopes = load(records((1, -1), (3, 4), (5, -1), (6, 6)), db.sink("t", **UPSERT))
    assert ids_and_reasons(envelopes) == [(1, "not stored"), (5, "not stored")]
    assert content(db) == [(1, 1), (3, 4), (6, 6)]


UNDOING = {
    "postgresql": trigger("BEFORE UPDATE ON t", "RETURN CASE WHEN new.v < 0 THEN old ELSE new END"),
    "mariadb": "CREATE TRIGGER f BEFORE UPDATE ON t FOR EACH ROW SET new.v = if(new.v < 0, old.v, new.v)",
    "sqlite": "CREATE TRIGGER f AFTER UPDATE ON t WHEN new.v < 0 BEGIN UPDATE t SET v = old.v WHERE id = old.id; END",
}


@on("postgresql", "mariadb", "sqlite")
def test_an_update_that_a_trigger_undoes_fails(db):
    db.execute(TABLE, "INSERT INTO t VALUES (1, 1), (2, 2), (3, 3)", UNDOING.get(db.name, UNDOING["mariadb"]))
    account = db if db.name == "sqlite" else db.account("SELECT, INSERT, UPDATE ON t")
    assert ids_and_reasons(load(records((1, 1), (2, -2), (3, 4)), account.sink("t", **UPSERT))) == [(2, "not stored")]
    assert content(db) == [(1, 1), (2, 2), (3, 4)]


@on("postgresql")
@pytest.mark.parametrize("options", [{}, {"delete_when": "v = 2"}], ids=["closed", "deleted"])
def test_a_version_that_a_trigger_keeps_open_gets_no_successor(db, options):
    sink = db.sink("t", mode="scd2", key="id", create=True, **options)
    write(records((1, 1)), sink)
    db.execute(trigger("BEFORE UPDATE ON t", "RETURN old"))
    assert ids_and_reasons(load(records((1, 2), (2, 3)), sink)) == [(1, "not stored")]
    assert db.rows("SELECT id, v, valid_to FROM t ORDER BY id") == [(1, 1, None), (2, 3, None)]


@on("postgresql")
def test_a_replace_leaves_no_hidden_rows_and_empties_no_heir(db):
    db.execute(f"{TABLE}; INSERT INTO t VALUES (1, 1), (2, 2); ALTER TABLE t ENABLE ROW LEVEL SECURITY")
    db.execute("CREATE POLICY own ON t USING (id > 1)")
    account = db.account("ALL ON t")
    with pytest.raises(etl.LoadError, match="row-level security may hide"):
        write(records((3, 3)), account.sink("t", mode="replace"))
    write(records((3, 3)), account.sink("t", mode="replace", trust_triggers=True))
    db.execute("ALTER TABLE t DISABLE ROW LEVEL SECURITY; CREATE TABLE heir () INHERITS (t)")
    db.execute("INSERT INTO heir VALUES (9, 9)")
    with pytest.raises(etl.LoadError, match="would also empty heir"):
        write(records((4, 4)), db.sink("t", mode="replace", trust_triggers=True))
    assert content(db) == [(1, 1), (3, 3), (9, 9)]


@on("postgresql")
def test_a_policy_neither_drops_an_update_nor_keeps_a_row_unseen(db):
    db.execute(
        f"{TABLE}; INSERT INTO t VALUES (1, 1), (2, 2); ALTER TABLE t ENABLE ROW LEVEL SECURITY",
        "CREATE POLICY s ON t FOR SELECT USING (true); CREATE POLICY i ON t FOR INSERT WITH CHECK (true)",
        "CREATE POLICY u ON t FOR UPDATE USING (id > 1); CREATE POLICY d ON t FOR DELETE USING (id > 1)",
    )
    account = db.account("ALL ON t")
    assert ids_and_reasons(load(records((1, 9), (2, 9)), account.sink("t", **UPSERT))) == [(1, "not stored")]
    with pytest.raises(etl.LoadError, match="keeps some from being deleted"):
        write(records((3, 3)), account.sink("t", mode="replace"))
    assert content(db) == [(1, 1), (2, 9)]


@on("postgresql")
@pytest.mark.parametrize(
    "routing",
    [
        trigger("BEFORE INSERT ON t", "INSERT INTO other SELECT new.*; RETURN NULL"),
        "CREATE RULE r AS ON INSERT TO t DO INSTEAD INSERT INTO other SELECT new.*",
    ],
    ids=["trigger", "rule"],
)
def test_a_table_that_routes_its_rows_is_loaded_by_saying_so(db, routing):
    db.execute(TABLE, "CREATE TABLE other (LIKE t)", routing)
    with pytest.raises(etl.LoadError, match="trust_triggers"):
        copy(records((1, 1)), db.sink("t"))
    write(records((2, 2)), db.sink("t", trust_triggers=True))
    db.execute("ALTER TABLE other INHERIT t")  # Now they are in the table.
    write(records((3, 3)), db.sink("t"))
    assert content(db, "other") == [(2, 2), (3, 3)]


@on("postgresql")
def test_triggers_that_keep_their_rows_need_no_option(db):
    db.execute(TABLE, "CREATE TABLE log (id int)")
    db.execute(trigger("BEFORE INSERT OR UPDATE ON t", "INSERT INTO log VALUES (1); new.v = abs(new.v); RETURN new"))
    for _ in range(2):
        write(records((1, -1)), db.sink("t", **UPSERT))
    write(records((2, -2)), db.sink("t", mode="replace"))
    assert content(db) == [(2, 2)]


@on("mariadb")
def test_a_view_is_written_only_over_tables_with_transactions(db):
    db.execute(f"{TABLE} ENGINE = MyISAM", "CREATE VIEW v AS SELECT * FROM t AS x", "CREATE VIEW w AS SELECT * FROM v")
    with pytest.raises(etl.LoadError, match="MyISAM, has no transactions"):
        write(records((1, 1)), db.sink("w"))
    with pytest.raises(etl.LoadError, match="Grant it SHOW VIEW"):
        write(records((1, 1)), db.account("SELECT, INSERT ON w").sink("w"))
    db.execute("ALTER TABLE t ENGINE = InnoDB")
    write(records((1, 1)), db.sink("w"))
    assert content(db) == [(1, 1)]


@on("mariadb")
def test_halving_never_repeats_what_a_trigger_cannot_undo(db):
    db.execute(TABLE, "CREATE TABLE log (id INTEGER) ENGINE = MyISAM")
    db.execute("CREATE TRIGGER f AFTER INSERT ON t FOR EACH ROW INSERT INTO log VALUES (new.id)")
    with pytest.raises(etl.LoadError, match="cannot be undone"):
        load(records((1, 1), (1, 2)), db.sink("t"))
    assert content(db) == []


PARTITIONED = (
    "CREATE TABLE t (id int PRIMARY KEY, v int) PARTITION BY RANGE (id); CREATE TABLE p PARTITION OF t DEFAULT"
)
VIEWS = ["CREATE VIEW v AS SELECT * FROM t", "CREATE VIEW w AS SELECT * FROM v"]


@pytest.mark.parametrize(
    ("db", "setup", "target"),
    [
        *((name, [TABLE, *VIEWS, CHILD.format("t")], "w") for name in ("postgresql", "mariadb", "mysql")),
        ("postgresql", [PARTITIONED, CHILD.format("p")], "t"),
        ("postgresql", [PARTITIONED, CHILD.format("t")], "p"),
    ],
    indirect=["db"],
)
def test_a_replace_finds_a_cascade_behind_views_and_partitions(db, setup, target):
    db.execute(*setup, "INSERT INTO t VALUES (1, 1)", "INSERT INTO child VALUES (1)")
    with pytest.raises(etl.LoadError, match="would change child"):
        write(records((1, 2)), db.sink(target, mode="replace"))
    db.execute("DROP TABLE child")
    write(records((1, 2)), db.sink(target, mode="replace"))
    assert content(db) == [(1, 2)]


@on("postgresql", "mariadb", "sqlite")
def test_a_replace_runs_a_delete_trigger_only_when_told(db):
    delete = "DELETE FROM child WHERE id = old.id"
    definition = f"CREATE TRIGGER f AFTER DELETE ON t FOR EACH ROW BEGIN {delete}; END"
    db.execute(TABLE, "CREATE TABLE child (id INTEGER)", "INSERT INTO t VALUES (1, 1)", "INSERT INTO child VALUES (1)")
    db.execute(trigger("AFTER DELETE ON t", f"{delete}; RETURN old") if db.name == "postgresql" else definition)
    with pytest.raises(etl.LoadError, match="would run the trigger f"):
        write(records((1, 2)), db.sink("t", mode="replace"))
    assert content(db, "child") == [(1,)]
    write(records((1, 2)), db.sink("t", mode="replace", trust_triggers=True))
    assert content(db, "child") == []


@on("mariadb")
def test_an_account_that_cannot_see_every_key_and_trigger_deletes_nothing(db):
    db.execute(TABLE, CHILD.format("t"), "INSERT INTO t VALUES (1, 1)", "INSERT INTO child VALUES (1)")
    own, keys = "SELECT, INSERT, DELETE ON t", "REFERENCES ON *.*"

    def replace(*grants, table="t"):
        write(records((1, 2)), db.account(*grants).sink(table, mode="replace"))

    with pytest.raises(etl.LoadError, match="Grant it REFERENCES"):
        replace(own, "TRIGGER ON t")
    with pytest.raises(etl.LoadError, match="would change child"):
        replace(own, keys)
    db.execute("DROP TABLE child", "CREATE TABLE plain (id INTEGER, v INTEGER)")
    with pytest.raises(etl.LoadError, match="TRIGGER privilege"):
        replace(own, keys)
    replace(own, keys, "TRIGGER ON t")
    replace(f"ALL ON {db.url.rpartition('/')[2]}.*", table="plain")
    assert content(db) == content(db, "plain") == [(1, 2)]


@on("postgresql", "mariadb", "sqlite")
def test_a_partial_replace_never_cascades_into_the_rows_that_it_keeps(db):
    db.execute("CREATE TABLE t (id INT PRIMARY KEY, v INT, FOREIGN KEY (v) REFERENCES t (id) ON DELETE CASCADE)")
    with pytest.raises(etl.LoadError, match="would change t"):
        write(records((1, None)), db.sink("t", mode="replace", replace_where="id = 1"))


@on("duckdb")
def test_duckdb_replaces_a_table_that_refers_to_itself(db):
    db.execute("CREATE TABLE t (id INT PRIMARY KEY, v INT REFERENCES t (id))", "COMMENT ON COLUMN t.v IS 'boss'")
    db.execute("CREATE INDEX by_boss ON t (v)")
    for last in (5, 3):
        write(records(*((id, id - 1 or None) for id in range(last, 0, -1))), db.sink("t", mode="replace"))
    assert content(db) == [(1, None), (2, 1), (3, 2)]
    assert db.rows("SELECT comment FROM duckdb_columns() WHERE column_name = 'v'") == [("boss",)]
    assert db.rows("SELECT index_name FROM duckdb_indexes()") == [("by_boss",)]


@on("mariadb")
def test_a_time_may_be_negative_or_longer_than_a_day(db):
    times = ["-01:30:00.5", "838:59:59", "10:00:00", "-00:00:01"]
    db.execute("CREATE TABLE t (id INT, v TIME(1))", "CREATE TABLE u LIKE t")
    db.execute(*(f"INSERT INTO t VALUES ({id}, '{v}')" for id, v in enumerate(times)))
    write(db.source("t"), db.sink("u"))
    assert content(db, "u") == content(db)
    write(records(*content(db)), db.sink("u", mode="replace"))
    assert content(db, "u") == content(db)
    for unfit in (["839:00:00", "-01:00:00.25"], [timedelta(days=40), timedelta(milliseconds=-1)]):
        assert len(load(records(*enumerate(unfit)), db.sink("u"))) == 2


@on("postgresql", "mariadb", "sqlite")
@pytest.mark.parametrize("rule", ["NO ACTION", "RESTRICT", "CASCADE"])
def test_a_table_that_refers_to_itself_is_replaced_again(db, rule):
    db.execute(
        f"CREATE TABLE t (id INT PRIMARY KEY, v INT NOT NULL, FOREIGN KEY (v) REFERENCES t (id) ON DELETE {rule})",
        "CREATE TABLE child (id INTEGER, FOREIGN KEY (id) REFERENCES t (id))",
    )
    chain = records(*((id, max(1, id - 1)) for id in range(1, 30)))
    for _ in range(2):
        write(chain, db.sink("t", mode="replace"))
    db.execute("INSERT INTO child VALUES (9)")
    with pytest.raises(etl.LoadError, match="constraint is broken"):
        write(chain[:1], db.sink("t", mode="replace"))
    assert len(content(db)) == 29


@on("postgresql")
@pytest.mark.parametrize(
    ("kind", "timing"), [("CONSTRAINT TRIGGER", "INITIALLY DEFERRED"), ("CONSTRAINT TRIGGER", ""), ("TRIGGER", "")]
)
def test_rows_that_a_trigger_judges_together_are_never_parted(db, kind, timing):
    balance = "IF (SELECT sum(v) FROM t WHERE id = new.id) <> 0 THEN RAISE 'unbalanced'; END IF; RETURN new"
    db.execute(
        "CREATE TABLE t (id int, v int CHECK (v <> 0))", trigger(f"AFTER INSERT ON t {timing}", balance, kind=kind)
    )
    entries = records(*((id, v) for id in range(5) for v in (1, 2, -3)))
    with pytest.raises(etl.LoadError, match=r"deferred constraint|judges rows together"):
        load([*entries, *records((9, 1))], db.sink("t"))
    assert content(db) == []
    refused = records((9, 0)) if timing else []
    assert len(load(entries + refused, db.sink("t"))) == len(refused)
    assert len(content(db)) == 15


@on("postgresql")
@pytest.mark.parametrize("column", ["serial", "bigint GENERATED ALWAYS AS IDENTITY"])
def test_generated_ids_go_on_after_the_loaded_ones(db, column):
    db.execute(f"CREATE TABLE t (id {column} PRIMARY KEY, v int)")
    write(records((1, 0), (7, 0)), db.sink("t"))
    assert db.rows("INSERT INTO t (v) VALUES (0) RETURNING id") == [(8,)]
    write(records((2, 0)), db.sink("t", mode="replace"))
    assert db.rows("INSERT INTO t (v) VALUES (0) RETURNING id") == [(9,)]
    account = db.account("SELECT, INSERT, UPDATE ON t")
    write(records((2, 1)), account.sink("t", **UPSERT))
    with pytest.raises(etl.LoadError, match="UPDATE ON SEQUENCE t_id_seq"):
        write(records((50, 1)), account.sink("t", **UPSERT))


@pytest.fixture(scope="module")
def abroad(tmp_path_factory):
    """A server that has locales whose money has another decimal mark, or another number of places."""
    if not shutil.which("localedef"):
        pytest.skip("localedef is not installed")

    class Abroad(Postgres):
        def command(self):
            for name in ("de_DE", "ja_JP"):
                if subprocess.run(["localedef", "-i", name, "-f", "UTF-8", self.folder / f"{name}.utf8"]).returncode:
                    pytest.skip("the sources of the locales are not installed")
            return ["env", f"LOCPATH={self.folder}", *super().command()]

    yield from running(Abroad())


@pytest.mark.slow
@pytest.mark.parametrize(("locale", "good", "odd"), [("de_DE", "-1234.56", "1.255"), ("ja_JP", "-1234", "1.25")])
def test_money_is_the_same_in_every_locale(abroad, locale, good, odd):
    db = System("postgresql", abroad.new_database())
    db.execute(f"ALTER DATABASE {db.url.rpartition('/')[2]} SET lc_monetary = '{locale}.utf8'")
    db.execute("CREATE TABLE t (id int, v money, vs money[])")
    given = [{"id": id, "v": Decimal(amount), "vs": [Decimal(good)]} for id, amount in enumerate([good, odd])]
    assert ids_and_reasons(load(given, db.sink("t"))) == [(1, "v: does not fit")]
    assert db.rows("SELECT id, v::numeric, vs::numeric[] FROM t") == [tuple(given[0].values())]
    assert read(db.source("t")) == given[:1]


@on("postgresql")
@pytest.mark.parametrize("type_", ["int", "text", "numeric", "numeric(4,1)"])
@pytest.mark.parametrize(
    "values", [["{{1,2},{3,NULL}}", "{}"], ["{1}", "{{1},{2}}", "{{{1}}}", "[0:1]={1,2}"]], ids=["alike", "mixed"]
)
def test_arrays_of_several_dimensions_are_copied(db, type_, values):
    rows = ", ".join(f"({id}, '{value}')" for id, value in enumerate(values))
    db.execute(f"CREATE TABLE t (id int, v {type_}[]); INSERT INTO t VALUES {rows}, (9, NULL); CREATE TABLE u (LIKE t)")
    write(db.source("t"), db.sink("u"))
    assert db.rows("SELECT v::text FROM u ORDER BY id") == db.rows("SELECT v::text FROM t ORDER BY id")


@on("postgresql")
def test_a_created_table_keeps_arrays_and_documents(db):
    db.execute("""CREATE TABLE t AS SELECT ARRAY['a'] AS a, '{"k": 1}'::jsonb AS j, ARRAY[1] AS i, 1.5 AS n""")
    copy(db.source("t"), db.sink("u", create=True))
    assert db.rows("SELECT pg_typeof(a)::text, pg_typeof(j)::text, pg_typeof(i)::text, pg_typeof(n)::text FROM u") == [
        ("text[]", "jsonb", "integer[]", "numeric")
    ]


@pytest.mark.parametrize("checked", [True, False], ids=["a contract", "python"])
def test_a_created_decimal_takes_the_values_of_later_runs(db, checked):
    class Row(etl.Contract):
        amount: Decimal

    amounts = [Decimal("1.5"), Decimal("123456789.123456")]
    for amount in amounts:

        def declare(g, amount=amount):
            flow = g.source("in", etl.MemorySource([{"amount": amount}]))
            (flow.validate("v", Row) if checked else flow).sink("out", db.sink("t", create=True))

        etl.run(etl.Pipeline("p", declare))
    assert sorted(record["amount"] for record in read(db.source("t"))) == amounts


@on("postgresql", "mariadb")
def test_padded_text_is_read_as_the_database_compares_it(db):
    db.execute("CREATE TABLE t (dept char(6))", "INSERT INTO t VALUES ('TOYS')")
    assert read(db.source("t")) == [{"dept": "TOYS"}]


@on("postgresql", "mariadb")
def test_a_timeout_stops_the_query(db):
    is_postgresql = db.name == "postgresql"
    query = "SELECT pg_sleep(40)::text AS slept" if is_postgresql else "SELECT benchmark(1e10, md5('slept')) AS slept"
    with pytest.raises(etl.ExtractError, match="did not answer in time"):
        read(db.source(query=query, timeout=0.5, retries=0))
    at_work = (
        "pg_stat_activity WHERE state = 'active' AND query"
        if is_postgresql
        else "information_schema.processlist WHERE info"
    )
    deadline = time.monotonic() + 10
    while db.rows(f"SELECT 1 FROM {at_work} LIKE concat('%sle', 'pt%')"):
        assert time.monotonic() < deadline
        time.sleep(0.1)


@on("sqlite")
@pytest.mark.parametrize(
    ("type_", "stored", "given"),
    [
        ("DATETIME", "2026-03-01 10:00:00.000000", datetime(2026, 3, 1, 10, tzinfo=UTC)),
        ("TEXT", "2026-03-01T11:00+01:00", datetime(2026, 3, 1, 10, tzinfo=UTC)),
        ("DATE", "2026-03-01 00:00:00", "2026-03-01"),
        ("TIME", "10:00:00.000000", clock(10)),
        ("UUID", "A" * 32, str(UUID("a" * 32))),
        ("DECIMAL_TEXT", "12345678901234567890.50", Decimal("12345678901234567890.5")),
    ],
)
def test_sqlite_finds_a_key_however_it_is_spelt(db, type_, stored, given):
    db.execute(f"CREATE TABLE t (id {type_}, part INT, v INT)", f"INSERT INTO t VALUES ('{stored}', 1, 1)")
    write([{"id": given, "part": 1, "v": 2}], db.sink("t", mode="upsert", key=["id", "part"]))
    assert content(db) == [(stored, 1, 2)]


@pytest.mark.parametrize("type_", ["TEXT", "VARCHAR(700)", None], ids=["text", "long", "created"])
def test_a_key_can_have_many_parts_of_text(db, type_):
    key = list("abcde")
    if type_:
        db.execute(f"CREATE TABLE t ({', '.join(f'{name} {type_}' for name in key)}, v INTEGER)")
    for v in (1, 2):
        write([dict.fromkeys(key, "k") | {"v": v}], db.sink("t", mode="upsert", key=key, create=True))
    assert db.rows("SELECT v FROM t") == [(2,)]


def test_a_row_that_others_refer_to_is_upserted(db):
    db.execute(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, code VARCHAR(9) UNIQUE, v INTEGER)",
        "CREATE TABLE child (id INTEGER, FOREIGN KEY (id) REFERENCES t (id))",
        "INSERT INTO t VALUES (1, 'a', 1), (2, 'b', 1)",
        "INSERT INTO child VALUES (1)",
    )
    write([{"id": 1, "code": "a", "v": 2}, {"id": 2, "code": "c", "v": 2}], db.sink("t", version="v", **UPSERT))
    assert content(db) == [(1, "a", 2), (2, "c", 2)]
