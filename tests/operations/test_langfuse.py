from datetime import date
from urllib.parse import unquote, urlsplit

import duckdb
import pytest

from etl_defs import ConfigError, report_of, run
from pipelines.langfuse_sessions_daily.pipeline import langfuse_sessions_daily

psycopg = pytest.importorskip("psycopg")

SESSIONS = """
    CREATE TABLE trace_sessions (
        id text, project_id text, created_at timestamp(3), bookmarked boolean, public boolean
    );
    INSERT INTO trace_sessions VALUES
        ('before', 'a', '2026-03-01 23:59:59.999', false, false),
        ('first', 'a', '2026-03-02 00:00', true, false),
        ('last', 'a', '2026-03-02 23:59:59.999', true, true),
        ('other', 'b', '2026-03-02 12:00', false, false),
        ('after', 'a', '2026-03-03 00:00', false, false)
"""
FACTS = "SELECT * FROM fact_session_daily ORDER BY day, project_id"


@pytest.fixture
def langfuse(postgres_url, monkeypatch):
    url = urlsplit(postgres_url)
    settings = {"HOST": url.hostname, "PORT": url.port, "USER": url.username, "PASSWORD": unquote(url.password)}
    for name, value in {**settings, "DATABASE": url.path[1:], "TZ": "Pacific/Auckland"}.items():
        monkeypatch.setenv(f"PG{name}", str(value))
    with psycopg.connect(autocommit=True) as db:
        db.execute(SESSIONS)
        yield db


@pytest.mark.parametrize("system", ["postgresql", "duckdb"])
def test_a_day_is_counted_and_can_be_counted_again(langfuse, system, tmp_path, monkeypatch):
    file = tmp_path / "warehouse.duckdb"
    monkeypatch.setenv("WAREHOUSE_URL", f"duckdb:///{file}" if system == "duckdb" else "postgresql://")

    def facts_after(day):
        assert run(langfuse_sessions_daily, {"day": day}).status == "success"
        with duckdb.connect(file) as warehouse:
            return (warehouse if system == "duckdb" else langfuse).execute(FACTS).fetchall()

    day = date(2026, 3, 2)
    assert facts_after(day) == [(day, "a", 2, 2, 1), (day, "b", 1, 0, 0)]
    langfuse.execute("INSERT INTO trace_sessions VALUES ('late', 'b', '2026-03-02 13:00', false, true)")
    assert facts_after(day) == facts_after(date(2026, 4, 1)) == [(day, "a", 2, 2, 1), (day, "b", 2, 0, 1)]


def test_without_pghost_the_graph_does_not_start(monkeypatch):
    monkeypatch.delenv("PGHOST", raising=False)
    with pytest.raises(ConfigError, match="PGHOST") as raised:
        run(langfuse_sessions_daily, {"day": "2026-03-02"})
    report = report_of(raised.value)
    assert (report.nodes, report.edges, report.error.node_id) == ([], [], None)
