"""What is never a record's error, and what is never shown."""

import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager

import pytest

import etl_defs as etl
from etl_defs.connectors import DatabaseSink, DatabaseSource
from etl_defs.connectors.databases.address import Address
from etl_defs.connectors.databases.loading import Loading
from etl_defs.connectors.databases.systems.postgresql.session import PostgreSQL
from etl_defs.connectors.databases.systems.sqlite import SQLite
from etl_defs.connectors.secrets import without_passwords
from tests.connectors.systems import copy, load, on, read, write, writing
from tests.servers import HOST, PASSWORD, free_port

TABLE = "CREATE TABLE t (id INTEGER PRIMARY KEY)"


def disconnect_others(db):
    if db.name == "postgresql":
        others = "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
        db.execute(f"SELECT pg_terminate_backend(pid, 5000) {others}")
    else:
        others = "SELECT id FROM information_schema.processlist WHERE db = database() AND id <> connection_id()"
        for (id,) in db.rows(others):
            db.execute(f"KILL {id}")


@pytest.fixture
def outages(db, monkeypatch):
    """Cuts a load's connection after its rows were sent, once for each item."""
    pending, insert = [], Loading._insert

    def insert_then_disconnect(*given):
        yield from insert(*given)
        if pending:
            pending.pop()
            disconnect_others(db)
            yield from insert(*given)

    monkeypatch.setattr(Loading, "_insert", insert_then_disconnect)
    return pending


@on("postgresql", "mariadb")
def test_a_load_starts_over_after_a_lost_connection(db, outages):
    db.execute(TABLE)
    outages += [1, 2]
    write([{"id": 1}, {"id": 2}], db.sink("t"))
    assert (outages, db.rows("SELECT * FROM t")) == ([], [(1,), (2,)])


@on("postgresql", "mariadb")
def test_a_connection_that_stays_lost_is_fatal(db, outages):
    db.execute(TABLE, "INSERT INTO t VALUES (7)")
    outages += [1, 2]
    with pytest.raises(etl.LoadError, match="connection was lost"):
        load([{"id": 1}], db.sink("t", mode="replace", retries=1))
    assert db.rows("SELECT * FROM t") == [(7,)]


@on("postgresql", "mariadb")
def test_a_commit_without_an_answer_is_not_repeated(db):
    db.execute(TABLE)
    with pytest.raises(etl.LoadError, match="during the commit"), writing([{"id": 1}], db.sink("t")):
        disconnect_others(db)
    assert db.rows("SELECT * FROM t") == []


@pytest.mark.parametrize(
    ("db", "query"),
    [
        ("postgresql", "SELECT repeat('x', 999), pg_sleep((i = 50)::int * 9)::text FROM generate_series(1, 50) AS i"),
        ("mariadb", "SELECT repeat('x', 999) AS x, sleep((seq = 50) * 9) AS pause FROM seq_1_to_50"),
    ],
    indirect=["db"],
)
def test_a_read_that_stalls_or_is_cut_off_gives_no_rows(db, query):
    with pytest.raises(etl.ExtractError, match="did not answer in time"):
        read(db.source(query=query, timeout=0.5, retries=0))
    cut = threading.Timer(1.5, disconnect_others, [db])
    cut.start()
    with pytest.raises(etl.ExtractError, match="connection was lost"):
        read(db.source(query=query, retries=0))
    cut.join()


@on("postgresql")
def test_a_frozen_server_times_out(db, monkeypatch):
    db.execute(TABLE)
    frozen, insert = [], PostgreSQL.insert

    def freeze(session, *given):
        frozen.append(session.connection.info.backend_pid)
        os.kill(frozen[0], signal.SIGSTOP)
        insert(session, *given)

    monkeypatch.setattr(PostgreSQL, "insert", freeze)
    try:
        with pytest.raises(etl.LoadError, match="did not answer in time"):
            write([{"id": 1}], db.sink("t", timeout=1, retries=0))
    finally:
        os.kill(frozen[0], signal.SIGCONT)


@contextmanager
def another_run_replacing(db):
    script = """if True:
        import sys
        from tests.connectors.systems import DatabaseSink, writing
        with writing([{"id": 1}], DatabaseSink(sys.argv[1], "t", mode="replace")):
            print(flush=True)
            sys.stdin.read()"""
    with subprocess.Popen([sys.executable, "-c", script, db.url], stdin=-1, stdout=-1) as process:
        assert process.stdout.readline()
        yield process


def test_two_runs_never_mix_their_rows(db):
    db.execute(TABLE)
    with another_run_replacing(db) as other:
        with pytest.raises(etl.LoadError, match=r"holds a lock|in time"):
            write([{"id": 2}], db.sink("t", mode="replace", timeout=0.5, retries=0))
        threading.Timer(0.3, other.stdin.close).start()
        write([{"id": 2}], db.sink("t", mode="replace"))
    assert db.rows("SELECT * FROM t") == [(2,)]


def test_a_killed_run_leaves_the_old_rows(db):
    db.execute(TABLE, "INSERT INTO t VALUES (7)")
    with another_run_replacing(db) as other:
        other.kill()
    assert read(db.source("t")) == [{"id": 7}]


@on("sqlite")
def test_a_full_disk_is_fatal(db, monkeypatch):
    db.execute("CREATE TABLE t (text TEXT)")
    begin = SQLite.begin
    monkeypatch.setattr(SQLite, "begin", lambda self: (self.execute("PRAGMA max_page_count = 4"), begin(self)))
    with pytest.raises(etl.LoadError, match="disk is full"):
        load([{"text": "x" * 9999}] * 9, db.sink("t"))


@on("postgresql")
def test_a_missing_privilege_is_told_in_full(db):
    role = db.url.rpartition("/")[2]
    db.execute(TABLE, f"CREATE ROLE {role} LOGIN PASSWORD 'p@ss/w#rd'", f"GRANT SELECT ON t TO {role}")
    url = db.url.replace(f"etl:{PASSWORD}", f"{role}:p%40ss%2Fw%23rd")
    with pytest.raises(etl.LoadError, match="permission denied for table t"):
        load([{"id": 1}], DatabaseSink(url, "t"))


@pytest.mark.parametrize("system", ["sqlite", "duckdb"])
def test_a_missing_file_is_made_only_when_told(system, tmp_path):
    url = f"{system}:///{tmp_path}/new/data.db"
    with pytest.raises(etl.ExtractError, match="no database file"):
        read(DatabaseSource(url, "t"))
    with pytest.raises(etl.LoadError, match="no database file"):
        write([{"id": 1}], DatabaseSink(url, "t"))
    assert not list(tmp_path.iterdir())
    write([{"id": 1}], DatabaseSink(url, "t", create=True))
    assert read(DatabaseSource(url, "t")) == [{"id": 1}]


@on("postgresql")
def test_a_bare_url_takes_the_usual_variables(db, monkeypatch):
    db.execute(TABLE, "INSERT INTO t VALUES (7)")
    source, address = DatabaseSource("postgresql://", "t"), Address.of_server(db.name, db.url)
    for name in ("PGHOST", "PGHOSTADDR", "PGSERVICE"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(etl.ConfigError, match="PGHOST") as failure:
        copy(source, etl.MemorySink())
    assert etl.report_of(failure.value).nodes == []
    values = (address.host, address.port, address.database, address.user, address.password)
    for name, value in zip(source.environment(), values, strict=True):
        monkeypatch.setenv(name, str(value))
    assert read(source) == [{"id": 7}]


@pytest.mark.parametrize(
    ("url", "module", "package"),
    [
        (f"postgresql://{HOST}", "psycopg", "psycopg"),
        (f"mariadb://{HOST}", "pymysql", "pymysql"),
        (f"sqlserver://{HOST}", "mssql_python", "mssql-python"),
    ],
)
def test_a_missing_driver_gives_the_install_command(url, module, package, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(etl.ConfigError, match=f'pip install "{package}'):
        DatabaseSink(url, "t").check({})


@on("postgresql", "mariadb")
def test_no_password_is_shown(db, capfd, tmp_path, monkeypatch):
    monkeypatch.setenv("DAGSTER_HOME", str(tmp_path))
    (tmp_path / "dagster.yaml").write_text("telemetry: {enabled: false}")
    port = Address.of_server(db.name, db.url).port
    db.execute(TABLE)
    urls = [db.url, db.url.replace(PASSWORD, f"{PASSWORD}x"), db.url.replace(f":{port}/", f":{free_port()}/")]
    shown = []
    for url in [*urls, db.url.replace(PASSWORD, f"{PASSWORD}/#?"), db.url.replace("://", "x://")]:
        sink = DatabaseSink(url, "t", retries=0)
        try:
            report = copy([{"id": 1}], sink)
        except etl.EtlError as error:
            report = etl.report_of(error)
        assert (report.error is None) == (url == db.url)
        shown += [report.model_dump_json(), json.dumps(sink.describe())]
    stored = (path.read_bytes().decode("latin-1") for path in tmp_path.rglob("*") if path.is_file())
    assert not [text for text in (*shown, *capfd.readouterr(), *stored) if PASSWORD in text]


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("postgresql://me@corp:p@ss@host/db", "postgresql://me@corp:***@host/db"),
        ("postgresql://host/db?password=hunter2&sslmode=require", "postgresql://host/db?password=***&sslmode=require"),
        ("mariadb://me:${env:PW:-hunter2}@host", "mariadb://me:***@host"),
        ("mariadb://${env:USER}:${env:PW}@host:3306/db", None),
        ("postgresql://me@host:5432/db", None),
    ],
)
def test_only_passwords_are_masked(text, masked):
    assert without_passwords(text) == (masked or text)


@pytest.mark.parametrize("url", ["oracle://host", "data.db", "sqlite://data.db", "duckdb:///:memory:", "mysql://h:x/d"])
def test_a_malformed_url_is_refused(url):
    with pytest.raises(etl.ConfigError):
        DatabaseSink(url, "t").check({})
