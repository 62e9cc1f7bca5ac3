"""The SQL Server dialect without a server: a stand-in answers, and SQLGlot parses what it is sent."""

import json
import re
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import pytest
import sqlglot

import etl_defs as etl
from etl_defs.connectors import DatabaseSink, DatabaseSource, Watermark
from tests.connectors.systems import context, copy, ids_and_reasons, load, read, write
from tests.servers import HOST

mssql = pytest.importorskip("mssql_python")

URL = f"sqlserver://me:p%7D%3Bw@{HOST}:1433/sales?TrustServerCertificate=yes"


class Server:
    """It is the connection and its cursors. It refuses every insert that holds the text "bad"."""

    def __init__(self):
        self.columns, self.data, self.statements, self.inserted = {}, [], [], []
        self.values, self.classes = [], [(name, 1, 0, 0) for name in ("inserted", "updated", "deleted")]
        self.savepoints, self.facts = [], {"compatibility_level": 150, "IsUserTable": 1, "VIEW DEFINITION": 0}

    def connect(self, text, **options):
        self.keywords = mssql.connection_string_parser._ConnectionStringParser(validate_keywords=True)._parse(text)
        return self

    def cursor(self):
        return self

    def close(self):
        pass

    def execute(self, text, values):
        assert text.count("?") == len(values)
        if text != "SAVE TRANSACTION etl":  # SQLGlot does not know it.
            sqlglot.parse(text, dialect="tsql")
        self.statements.append(" ".join(text.split()))
        self.values.append(values)
        self.answer = []
        if text.startswith("CREATE TABLE"):
            self.columns = dict(re.findall(r"\[(\w+)\] ([\w(,)]+?),?(?= |\)$)", text.lower()))
        elif "describe_first_result_set" in text:
            found = [(name, type_, "SQL_Latin1_General_CP1_CI_AS", None, None) for name, type_ in self.columns.items()]
            self.answer = found or [(None, None, None, 11529, "No metadata"), (None, None, None, 208, "Invalid name")]
        elif "sp_getapplock" in text or text.startswith("SELECT OBJECT_ID"):
            self.answer = [(0 if "sp_getapplock" in text else None,)]
        elif "OPENJSON" in text:
            if '"long"' in values[0]:
                mssql.exceptions.raise_exception("42000", "It would be truncated.", native_error=2628)
            if '"bad"' in values[0]:
                mssql.exceptions.raise_exception(
                    "23000", 'It conflicted with the CHECK constraint "nice".', native_error=547
                )
            self.inserted += json.loads(values[0])
            self.answer = [(len(json.loads(values[0])),)]
        elif text == "SAVE TRANSACTION etl":
            self.savepoints.append(len(self.inserted))
        elif text == "ROLLBACK TRANSACTION etl":  # As in Babelfish, it releases the savepoint.
            del self.inserted[self.savepoints.pop() :]
        elif "etl_class" in text:
            self.answer = self.classes
        elif "@@ROWCOUNT" in text:
            self.answer = [(0,)]
        elif asked := [name for name in self.facts if name in text]:
            self.answer = [(self.facts[asked[0]],)]
        elif "OBJECTPROPERTY" in text:
            self.answer = [(0,)]
        elif "SYSUTCDATETIME" in text:
            self.answer = [(datetime.now(UTC), datetime.now())]
        elif text.startswith("SELECT [day] FROM"):
            self.answer = [row[:1] for row in self.data]
        elif text.startswith("SELECT"):
            self.answer = self.data

    def fetchall(self):
        answer, self.answer = self.answer, []
        return answer

    def fetchmany(self, size):
        return self.fetchall()


@pytest.fixture
def server(monkeypatch):
    server = Server()
    monkeypatch.setattr(mssql, "connect", server.connect)
    return server


def test_the_driver_reads_the_connection_string_as_it_is_meant(server):
    server.columns = {"id": "int"}
    read(DatabaseSource(URL, "t"))
    expected = {"server": f"{HOST},1433", "database": "sales", "uid": "me", "pwd": "p};w"}
    assert server.keywords == {**expected, "trustservercertificate": "yes"}


def test_the_real_driver_refuses_an_unknown_option_before_it_connects():
    with pytest.raises(etl.ConfigError, match="nonsense"):
        read(DatabaseSource(f"{URL}&nonsense=1", "t"))


def test_values_are_sent_as_exact_text(server):
    moment = datetime(2026, 3, 1, 8, 0, 0, 1, UTC)
    record = {"id": 2**63 - 1, "amount": Decimal("0.10"), "at": moment, "raw": b"\0\xff", "text": "😀", "no": None}
    write([record], DatabaseSink(URL, "dbo.t", create=True))
    assert server.inserted == [[str(2**63 - 1), "0.10", "2026-03-01T08:00:00.000001", "AP8=", "😀", None]]
    assert "[at] datetimeoffset(6), [raw] varbinary(max), [text] nvarchar(max)" in " ".join(server.statements)
    assert server.statements[-2:] == ["COMMIT", "IF @@TRANCOUNT > 0 ROLLBACK"]


def test_refused_and_altered_records_fail_alone(server):
    server.columns = {"id": "int", "name": "varchar(5)", "at": "datetime"}
    good = {"name": "Zoë €", "at": "2026-03-01 08:00:00.003"}
    changes = [{}, {"name": "bad"}, {"name": "Łódź"}, {"at": "2026-03-01 08:00:00.001"}]
    envelopes = load([{"id": id, **good, **change} for id, change in enumerate(changes)], DatabaseSink(URL, "t"))
    assert ids_and_reasons(envelopes) == [(1, "constraint"), (2, "name: does not fit"), (3, "at: does not fit")]
    assert [row[0] for row in server.inserted] == ["0"]
    assert "ROLLBACK TRANSACTION etl" in server.statements
    with pytest.raises(etl.LoadError, match="which breaks nice"):
        copy([{"name": "bad"}], DatabaseSink(URL, "t"))


def test_an_upsert_goes_through_a_stage_under_a_lock(server):
    server.columns = {"id": "nvarchar(9)", "a]b": "int"}
    write([{"id": "a", "a]b": 1}], DatabaseSink(URL, "t", mode="upsert", key="id"))
    steps = [
        "BEGIN TRANSACTION",
        "sp_getapplock",
        "INTO #etl_stage FROM",
        "OPENJSON",
        "SET [a]]b] = s.[a]]b]",
        "COMMIT",
    ]
    assert re.search(".*".join(map(re.escape, steps)), " ".join(server.statements))


@pytest.mark.parametrize(
    ("options", "statement"),
    [
        ({"mode": "upsert", "key": "id", "delete_when": "v < 0"}, "DELETE t FROM [t] AS t JOIN #etl_stage AS s"),
        ({"mode": "scd2", "key": "id"}, "UPDATE t SET [valid_to] = s.[valid_from] FROM [t] AS t"),
        ({"mode": "replace", "replace_where": "[v] = 1"}, "DELETE FROM [t] WHERE [v] = 1"),
    ],
)
def test_each_way_to_write_is_spelt_in_its_dialect(server, options, statement):
    server.columns = {"id": "int", "v": "int", "valid_from": "datetime2(3)", "valid_to": "datetime2(3)"}
    server.facts["COUNT_BIG(*)"] = 1
    write([{"id": 1, "v": 1}], DatabaseSink(URL, "t", **options))
    assert any(sent.startswith(statement) for sent in server.statements)


def test_a_source_binds_its_watermark_and_keeps_every_digit(server):
    server.columns = {"day": "date", "at": "datetime2(7)", "amount": "money", "id": "uniqueidentifier"}
    server.data = [(date(2026, 3, 2), "2026-03-01T08:00:00.1234567", Decimal("1.5000"), UUID(int=1))]
    source = DatabaseSource(URL, "t", watermark=Watermark("day", etl.Param("since", date)))
    with context({"since": date(2026, 3, 1)}) as ctx:
        assert ctx.db.rows(source.read(ctx, ()).query) == server.data
    assert "CONVERT(varchar(40), [at], 126), [amount], [id] FROM [t] WHERE ([day] >= ?)" in server.statements[-2]


def test_a_rollback_that_releases_its_savepoint_undoes_no_other_rows(server):
    server.columns = {"id": "int", "name": "nvarchar(9)"}
    names = {20: "bad", 21: "long", 50: "bad"}
    envelopes = load([{"id": id, "name": names.get(id, "good")} for id in range(64)], DatabaseSink(URL, "t"))
    assert ids_and_reasons(envelopes) == [(20, "constraint"), (21, "invalid value"), (50, "constraint")]
    assert [int(id) for id, _ in server.inserted] == [id for id in range(64) if id not in names]


@pytest.mark.parametrize(
    ("facts", "message"),
    [
        ({"compatibility_level": 120}, "compatibility level is 120"),
        ({"TableHasForeignRef": 1}, "Grant it VIEW DEFINITION"),
        ({"IsUserTable": 0}, "it is a view"),
        ({"TableHasDeleteTrigger": 1}, "would run a trigger"),
    ],
)
def test_a_replace_deletes_nothing_where_it_cannot_prove_that_to_be_safe(server, facts, message):
    server.columns = {"id": "int"}
    server.facts |= facts
    with pytest.raises(etl.LoadError, match=message):
        write([{"id": 1}], DatabaseSink(URL, "t", mode="replace"))
    assert not [statement for statement in server.statements if statement.startswith("DELETE")]


def test_a_table_with_triggers_must_gain_its_rows(server):
    server.columns = {"id": "int", "name": "nvarchar(9)"}
    server.facts |= {"TableHasInsertTrigger": 1, "COUNT_BIG(*) FROM [t]": 7}
    server.classes = [("inserted", 1, 0, 0)]
    sink = DatabaseSink(URL, "t", mode="upsert", key="id")
    server.facts["HasInsteadOfTrigger"] = 1
    assert ids_and_reasons(load([{"id": 1, "name": "a"}], sink)) == [(1, "not stored")]


def test_padding_is_dropped_and_a_column_without_a_type_is_named(server):
    server.columns, server.data = {"dept": "char(6)"}, [("TOYS  ",)]
    assert read(DatabaseSource(URL, "t")) == [{"dept": "TOYS"}]
    server.columns = {"odd": None}
    with pytest.raises(etl.ConfigError, match='no type for the column "odd"'):
        read(DatabaseSource(URL, "t"))


def test_a_seventh_digit_does_not_bring_the_last_row_back(server):
    server.columns, server.data = {"at": "datetime2(7)"}, [("2026-03-01T08:00:00.1234567",)]
    source = DatabaseSource(URL, "t", watermark=Watermark("at", etl.Param("since", datetime), strictly_increasing=True))
    with context({"since": None}) as ctx:
        source.read(ctx, ())
    with context({"since": datetime.fromisoformat(ctx.metrics["watermark"])}) as ctx:
        source.read(ctx, ())
    [(start, _)] = [values for values in server.values if len(values) == 2 and isinstance(values[0], datetime)]
    assert start == datetime(2026, 3, 1, 8, 0, 0, 123457)
