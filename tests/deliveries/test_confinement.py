"""A contract's SQL reads its tables and nothing else, writes nothing, and has limits."""

import pytest

from etl_defs.deliveries.compiler.sandbox import Sandbox
from etl_defs.deliveries.compiler.statements import Statement
from etl_defs.errors import ConfigError, EtlError


@pytest.mark.parametrize(
    "query",
    [
        "FROM read_csv('private.csv')",
        "FROM 'private.csv'",
        'WITH "private.csv" AS (FROM "private.csv") FROM "private.csv"',
        "FROM t, LATERAL read_text('private.csv')",
        "SELECT (SELECT content FROM read_text('private.csv')) FROM t",
        "FROM glob('*')",
        "FROM query('SELECT 1')",
        "FROM duckdb_settings",
        "FROM information_schema.tables",
        "SELECT current_setting('temp_directory')",
        "SELECT 'etl_scratch'.getvariable()",
        "FROM (DESCRIBE t)",
        "COPY t TO 'copy.csv'",
        "SELECT 1; DROP VIEW t",
        "SELECT 1) UNION (SELECT 2",
        "WITH gone AS (DELETE FROM t RETURNING *) FROM gone",
        "SELECT * INTO other FROM t",
        "ATTACH 'other.db'",
        "SET threads = 1",
        "-- nothing",
    ],
)
def test_it_is_refused_before_it_runs(query):
    with pytest.raises(ConfigError):
        Statement.query("The rule", query).tables(["t"])


def test_it_finds_the_tables_that_a_query_reads():
    query = "WITH RECURSIVE u AS (FROM T UNION ALL FROM u) FROM u, range(2), unnest([1]) WHERE 1 IN (FROM v)"
    assert sorted(Statement.query("The rule", query).tables(["t", "u", "v", "w"])) == ["t", "v"]


def failure(folder, query):
    (folder / "scratch").mkdir(exist_ok=True)
    with Sandbox(folder / "scratch", {"t": "SELECT 'abc' AS text, 0 AS zero"}, 1) as sandbox:
        with pytest.raises(EtlError) as raised, sandbox.explaining("The rule"):
            sandbox.rows(query)
        return raised.value


def test_the_connection_refuses_what_a_parser_might_miss(tmp_path):
    (tmp_path / "private.csv").write_text("a\n1\n")
    for query in (f"FROM '{tmp_path}/private.csv'", f"COPY t TO '{tmp_path}/scratch/../copy.csv'"):
        assert "may only read" in failure(tmp_path, query).message
    assert "locked" in failure(tmp_path, "SET memory_limit = '100GB'").detail
    assert not (tmp_path / "copy.csv").exists()


def test_time_and_memory_are_limited(tmp_path, monkeypatch):
    monkeypatch.setenv("ETL_MEMORY_LIMIT", "50MB")
    assert "needs more memory" in failure(tmp_path, "SELECT list(range) FROM range(1000000000)").message
    monkeypatch.setenv("ETL_SQL_TIMEOUT", "1")
    endless = "WITH RECURSIVE r AS (SELECT 1 UNION ALL FROM r) SELECT count(*) FROM r"
    assert "takes longer than it may" in failure(tmp_path, endless).message


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ("SELECT t.txt FROM t", 'references an unknown column "txt". Did you mean "text"?'),
        ("FROM t JOIN t AS u USING (id)", 'references an unknown column "id"'),
        ("SELECT u.text FROM t", 'references an unknown table "u"'),
        ("SELECT half(zero) FROM t", 'calls an unknown function "half"'),
        ("SELECT text + 1 FROM t", "combines values whose types do not go together"),
        ("SELECT strptime(text, '%Y') FROM t", "cannot convert a value"),
        ("SELECT 1 / zero FROM t", "divides by zero"),
        ("""SELECT ('Referenced column "' || text || '" not found')::INTEGER FROM t""", "cannot convert a value"),
    ],
)
def test_errors_are_told_in_plain_words(tmp_path, query, words):
    error = failure(tmp_path, query)
    assert error.message.startswith(f"The rule {words}")
    assert "abc" not in error.message and "Error:" in error.detail
