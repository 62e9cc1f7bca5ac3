"""A pipeline's own sources and sinks, and records on their way into Python."""

import errno
import socket
import sqlite3
import threading
import time
from datetime import date
from urllib.error import URLError

import duckdb
import httpx
import pytest
import requests

import etl_defs as etl
from tests.connectors.systems import context, copy, ids_and_reasons, load, read, write


@pytest.fixture
def release():
    """What a call that hangs waits for."""
    yield (event := threading.Event())
    event.set()


class Ledger(etl.CustomSink):
    """Notes its calls, and makes the one named `hangs_in` wait."""

    def __init__(self, hangs_in=None, release=None):
        self.hangs_in, self.release = hangs_in, release
        self.calls, self.records, self.threads, self.undone = [], [], set(), threading.Event()

    def note(self, call):
        self.calls.append(call)
        self.threads.add(threading.current_thread())
        if call == self.hangs_in:
            self.release.wait()

    def load(self, records, ctx):
        self.note("load")
        self.records += records

    def load_one(self, record, ctx):
        self.load([record], ctx)

    def commit(self, ctx):
        self.note("commit")

    def rollback(self, ctx):
        self.note("rollback")
        self.undone.set()


def test_a_source_that_falls_silent_starts_over_and_then_fails(release):
    attempts = []

    def pages():
        attempts.append(1)
        yield {"id": 1}
        if len(attempts) < 4:
            release.wait()
        yield {"id": 2}

    with pytest.raises(etl.ExtractError, match=r"did not answer in time \(timeout=0.5, retries=1\)"):
        read(etl.FunctionSource(pages, timeout=0.5, retries=1))
    assert read(etl.FunctionSource(pages, timeout=0.5, retries=1)) == [{"id": 1}, {"id": 2}]


def test_a_source_may_take_long_while_it_keeps_yielding_and_stays_in_one_thread():
    def slow():
        for (id,) in sqlite3.connect(":memory:").execute("VALUES (1), (2), (3), (4), (5), (6)"):
            time.sleep(0.25)
            yield duckdb.sql(f"SELECT {id} AS id").to_arrow_table() if id == 5 else {"id": id}

    assert len(read(etl.FunctionSource(slow, timeout=1, retries=0))) == 6


def test_the_rest_of_an_iterator_is_not_taken_for_all_records():
    def pages():
        yield {"id": 1}
        raise ConnectionError

    once = pages()
    with pytest.raises(etl.ConfigError, match="the function itself"):
        etl.FunctionSource(once)
    with pytest.raises(etl.ExtractError, match="cannot start over"):
        read(etl.FunctionSource(lambda: once))


def test_a_load_that_times_out_is_neither_repeated_nor_committed(release):
    sink = Ledger("load", release)
    sink.call_timeout = 0.2
    with pytest.raises(etl.LoadError, match=r"within 0\.2 seconds, so it was not told to commit"):
        load([{"id": 1}], sink)
    assert sink.calls == ["load"]
    release.set()
    assert sink.undone.wait(30)
    assert (sink.calls, len(sink.threads)) == (["load", "rollback"], 1)


def test_a_commit_that_times_out_is_told_as_in_doubt(release):
    sink = Ledger("commit", release)
    sink.call_timeout = 0.5
    with pytest.raises(etl.LoadError, match="may yet succeed"):
        write([{"id": 1}], sink)


def test_without_a_timeout_calls_stay_in_the_callers_thread():
    write([{"id": 1}], sink := Ledger())
    assert (sink.calls, sink.threads) == (["load", "commit"], {threading.current_thread()})


@pytest.mark.parametrize(
    "value", ["'infinity'::TIMESTAMPTZ", "'-infinity'::DATE", "['12000-01-01'::DATE]", "'24:00'::TIME"]
)
def test_a_value_that_python_cannot_hold_fails_its_record(value, tmp_path):
    records = f"SELECT id, DATE '2026-03-01' AS day, if(id = 1, {value}, NULL) AS until FROM range(3) AS r(id)"
    duckdb.sql(f"COPY ({records}) TO '{tmp_path}/t.parquet'")
    source = etl.FileSource(tmp_path / "t.parquet")
    for sink in (Ledger(), etl.MemorySink(lambda record: None)):
        assert ids_and_reasons(load(source, sink)) == [(1, "until: does not fit")]
        assert sink.records == [{"id": id, "day": date(2026, 3, 1), "until": None} for id in (0, 2)]
    with pytest.raises(etl.LoadError, match='Column "until" has a value that Python cannot hold'):
        copy(source, etl.MemorySink())


def answered(library, status):
    if library is requests:
        response = requests.Response()
        response.status_code = status
        return requests.HTTPError(response=response)
    return httpx.HTTPStatusError("", request=httpx.Request("GET", "/"), response=httpx.Response(status))


UNSENT = [requests.ConnectTimeout(), httpx.ConnectError(""), ConnectionError(), answered(httpx, 429)]
UNSENT += [URLError(ConnectionRefusedError()), URLError(socket.gaierror())]
IN_DOUBT = [
    requests.ConnectionError(),
    requests.Timeout(),
    requests.exceptions.ChunkedEncodingError(),
    httpx.ReadTimeout(""),
    httpx.RemoteProtocolError(""),
    ConnectionResetError(),
    URLError(TimeoutError()),
    URLError(OSError(errno.ENETUNREACH, "")),
    answered(requests, 502),
]


def failing_once(error):
    pending = [error]

    def work(ctx):
        ctx.count("pages")
        if pending:
            raise pending.pop()
        return [{"id": 1}]

    return work


@pytest.mark.parametrize("error", UNSENT + IN_DOUBT, ids=lambda error: type(error).__name__)
def test_a_source_starts_over_after_an_http_fault_and_counts_once(error):
    with context() as ctx:
        assert etl.FunctionSource(failing_once(error)).read(ctx, ()).count == 1
        assert ctx.metrics == {"pages": 1}


def test_an_answer_that_will_not_change_is_not_asked_for_again():
    with pytest.raises(requests.HTTPError):
        read(etl.FunctionSource(failing_once(answered(requests, 404))))


@pytest.mark.parametrize(("error", "mode"), [(UNSENT[0], "append"), (IN_DOUBT[1], "upsert"), (IN_DOUBT[1], "append")])
def test_a_batch_that_may_have_arrived_is_repeated_only_for_an_upsert(error, mode):
    work = failing_once(error)

    class Remote(etl.CustomSink):
        def load(self, records, ctx):
            work(ctx)

    sink = Remote()
    sink.mode = mode
    if error in IN_DOUBT and mode == "append":
        with pytest.raises(requests.Timeout):
            write([{"id": 1}], sink)
    else:
        assert copy([{"id": 1}], sink).metrics["out:pages"] == 1


def test_a_function_that_goes_on_where_it_failed_loses_no_page_unseen():
    pending = [{"id": 1}, ConnectionError(), {"id": 2}, {"id": 3}]

    def pages():
        while pending:
            if isinstance(page := pending.pop(0), Exception):
                raise page
            yield page

    with pytest.raises(etl.ExtractError, match="cannot start over"):
        read(etl.FunctionSource(pages))
