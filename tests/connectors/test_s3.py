import glob
import itertools
import json
import os
import threading
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

import etl_defs as etl
from etl_defs.connectors import s3
from tests.connectors.systems import copy, read, write, writing
from tests.servers import HOST, free_port

RECORDS = [{"id": "007", "name": "Zoë"}, {"id": "8", "name": "a,b"}]


def visible(source):
    return [{name: record[name] for name in RECORDS[0]} for record in read(source)]


@pytest.mark.parametrize("name", ["a b/[1].csv", "t.jsonl", "t.parquet"])
def test_an_object_makes_the_round_trip(s3_bucket, name):
    write(RECORDS, etl.FileSink(f"{s3_bucket}/{name}"))
    assert visible(etl.FileSource(f"{s3_bucket}/{name}")) == RECORDS


def test_a_pattern_reads_in_the_order_of_names_and_failures_say_where(s3_bucket):
    class Row(etl.Contract):
        id: int

    for name, text in {"b.csv": "id\n2\nx\n", "a.csv": "id\n1\n", "c.txt": "id\n3\n"}.items():
        s3.filesystem().pipe(f"{s3_bucket}/in/{name}", text.encode())
    kept = etl.MemorySink()

    @etl.pipeline("objects")
    def objects(g):
        bucket = g.param("bucket", Path)
        rows = g.source("in", etl.FileSource(f"{bucket}/in/*.csv"))
        rows.validate("row", Row, dead_letter=etl.FileSink(f"{bucket}/rejects.jsonl")).sink("out", kept)

    for _ in range(2):
        etl.run(objects, {"bucket": s3_bucket})
    assert kept.records == [{"id": 1}, {"id": 2}] * 2
    first, _ = s3.filesystem().glob(f"{s3_bucket}/rejects-*.jsonl")
    envelope = json.loads(s3.filesystem().cat(first))
    assert (envelope["source"], envelope["line"]) == (f"{s3_bucket}/in/b.csv", 3)


@pytest.mark.parametrize("pattern", ["*.csv", "**/*.csv", ".*.csv", ".old/*.csv", "*/*.csv", "**/.*.csv"])
def test_a_pattern_passes_over_hidden_names_as_on_a_disk(s3_bucket, tmp_path, pattern):
    for name in ("a.csv", "._a.csv", ".old/b.csv", ".old/.b.csv", "new/c.csv", "new/.c.csv"):
        s3.filesystem().pipe(f"{s3_bucket}/{name}", b"id\n")
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    local = glob.glob(pattern, root_dir=tmp_path, recursive=True)  # noqa: PTH207
    assert s3.matching(f"{s3_bucket}/{pattern}") == [f"{s3_bucket}/{name}" for name in sorted(local)]


def test_a_write_that_is_not_committed_leaves_the_old_object(s3_bucket):
    write(RECORDS, sink := etl.FileSink(url := f"{s3_bucket}/t.csv"))
    with pytest.raises(KeyboardInterrupt), writing(RECORDS[:1], sink):
        raise KeyboardInterrupt
    assert visible(etl.FileSource(url)) == RECORDS
    assert len(s3.filesystem().find(s3_bucket)) == 1


def test_a_large_object_moves_in_parts(s3_bucket, tmp_path):
    (tmp_path / "up").write_bytes(content := os.urandom(33 << 20))
    s3.upload(tmp_path / "up", f"{s3_bucket}/big")
    s3.download(f"{s3_bucket}/big", tmp_path / "down")
    assert (tmp_path / "down").read_bytes() == content


def test_what_is_missing_is_named(s3_bucket):
    s3.filesystem().pipe(f"{s3_bucket}/in/a.csv", b"")
    causes = {"a.csv": "no such bucket or object", "*.csv": "No object matches", "in": "folder", "in/a.csv": "empty"}
    for name, cause in causes.items():
        with pytest.raises(etl.ExtractError, match=cause) as failure:
            read(etl.FileSource(f"{s3_bucket}/{name}"))
        assert f"{s3_bucket}/{name}" in failure.value.message
    with pytest.raises(etl.ExtractError, match="no such bucket"):
        read(etl.FileSource(f"{s3_bucket}-absent/in/*.csv"))
    with pytest.raises(etl.LoadError, match="no such bucket"):
        write(RECORDS, etl.FileSink(f"{s3_bucket}-absent/t.csv"))


def test_a_server_that_is_down_is_not_taken_for_an_empty_one(s3_bucket, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{HOST}:{free_port()}")
    with pytest.raises(etl.ExtractError, match="Could not connect"):
        read(etl.FileSource(f"{s3_bucket}/*.csv"))


@pytest.fixture
def faults(s3_bucket, monkeypatch):
    """Puts a proxy before the server. It answers with the status that `faults.status` gives for a request, if any."""
    server = os.environ["AWS_ENDPOINT_URL"].removeprefix("http://")

    class Proxy(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        status = staticmethod(lambda request: None)

        def answer(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if status := Proxy.status(f"{self.command} {self.path}"):
                headers, body = [("Content-Length", "0")], b""
            else:
                connection = HTTPConnection(server)
                connection.request(
                    self.command, self.path, body, {k: v for k, v in self.headers.items() if k != "Expect"}
                )
                response = connection.getresponse()
                status, headers, body = response.status, response.getheaders(), response.read()
                connection.close()
            self.send_response_only(status)
            for header in headers:
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_HEAD = do_PUT = do_DELETE = answer

    with ThreadingHTTPServer((HOST, 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{HOST}:{proxy.server_port}")
        yield Proxy
        proxy.shutdown()


def test_a_request_is_tried_five_times(s3_bucket, faults):
    statuses = itertools.cycle([500, 503, None])
    faults.status = lambda request: next(statuses)
    write(RECORDS, etl.FileSink(f"{s3_bucket}/t.csv"))
    assert visible(etl.FileSource(f"{s3_bucket}/*.csv")) == RECORDS
    requests = []
    faults.status = lambda request: requests.append(request) or 500
    with pytest.raises(etl.LoadError):
        write(RECORDS, etl.FileSink(f"{s3_bucket}/t.csv"))
    assert len(requests) == 5


@pytest.mark.parametrize("pattern", ["in/*/*.csv", "in/**/*.csv", "in/b/*.csv"])
def test_a_listing_that_is_denied_is_not_taken_for_an_empty_one(s3_bucket, faults, pattern):
    faults.status = lambda request: 403 if "list-type" in request else None
    with pytest.raises(etl.ExtractError, match="Cannot read"):
        read(etl.FileSource(f"{s3_bucket}/{pattern}"))


def test_dead_letters_are_replaced_by_an_account_that_may_not_delete(s3_bucket, faults):
    faults.status = lambda request: 403 if request.startswith("DELETE") else None
    rejects = etl.FileSink(f"{s3_bucket}/rejects.jsonl", mode="replace")

    def declare(g):
        numbers = g.source("in", etl.MemorySource([{"n": 1}, {"n": 0}]))
        numbers.map("inverse", {"n": "1 / n"}, dead_letter=rejects).sink("out", etl.MemorySink())

    assert etl.run(etl.Pipeline("p", declare)).status == "partial"
    assert len(s3.filesystem().cat(f"{s3_bucket}/rejects.jsonl").splitlines()) == 1


def test_other_urls_do_not_become_local_folders():
    with pytest.raises(etl.ConfigError, match="no connector for gs://"):
        copy(RECORDS, etl.FileSink(Path("gs://bucket/t.csv")))
