"""dlt's resources and its REST client, against a mock on loopback."""

import json
import os
import threading
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

import pyarrow as pa
import pytest

import etl_defs as etl

pytestmark = pytest.mark.slow


@pytest.fixture
def dlt(monkeypatch, tmp_path):
    monkeypatch.setenv("DLT_DATA_DIR", str(tmp_path))
    monkeypatch.setenv("RUNTIME__REQUEST_BACKOFF_FACTOR", "0")
    etl.DltSource(list)  # As when a pipeline is declared.
    return pytest.importorskip("dlt")


def order(id, updated):
    return {"id": id, "updated": updated, "items": [{"sku": "a", "count": id}, {"sku": "b", "count": 1}]}


class Handler(BaseHTTPRequestHandler):
    """Two orders a page. Every third request is told to slow down."""

    def do_GET(self):
        api, query = self.server, dict(parse_qsl(urlsplit(self.path).query))
        api.queries.append(query)
        if self.headers["Authorization"] != "Bearer sesame":
            return self.answer(401, {})
        if len(api.queries) % 3 == 0:
            return self.answer(429, {})
        since, start = datetime.fromisoformat(query["since"]), int(query.get("start", 0))
        found = [each for each in api.orders if not each["updated"] or datetime.fromisoformat(each["updated"]) >= since]
        link = f"{api.url}/orders?{urlencode(query | {'start': start + 2})}" if found[start + 2 :] else None
        return self.answer(200, {"data": found[start : start + 2], "next": link})

    def answer(self, status, body):
        self.send_response(status)
        self.send_header("Retry-After", "0")
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def api():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.queries = f"http://127.0.0.1:{server.server_port}", []
        server.orders = [order(id, f"2026-03-0{id}T10:00:00Z") for id in range(1, 8)]
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def declared(dlt, api, token="sesame"):
    from dlt.sources.rest_api import rest_api_resources

    endpoint = {
        "path": "orders",
        "data_selector": "data",
        "paginator": {"type": "json_link", "next_url_path": "next"},
        "params": {"since": "{incremental.start_value}"},
        "incremental": {"cursor_path": "updated", "initial_value": "2020-01-01T00:00:00Z"},
    }
    client = {"base_url": api.url, "auth": {"token": token}}
    return rest_api_resources({"client": client, "resources": [{"name": "orders", "endpoint": endpoint}]})[0]


def written(dlt, api):
    from dlt.sources.helpers.rest_client import RESTClient

    @dlt.resource(primary_key="id")
    def orders(updated=dlt.sources.incremental("updated", initial_value="2020-01-01T00:00:00Z")):  # noqa: B008
        client = RESTClient(api.url, headers={"Authorization": "Bearer sesame"})
        yield from client.paginate("orders", params={"since": updated.start_value})

    return orders


def lines_of(resource, cursor="updated"):
    sink = etl.MemorySink(mode="replace")

    @etl.pipeline("lines")
    def lines(g):
        source = etl.DltSource(resource, watermark=etl.Watermark(cursor, g.param("since", datetime, None)))
        g.source("orders", source).explode("lines", "items").sink("out", sink)

    return lines, sink


@pytest.mark.parametrize("make", [declared, written, lambda dlt, api: written(dlt, api)(), None])
def test_pages_are_read_through_rate_limits_and_go_on_from_the_watermark(dlt, api, make, tmp_path):
    lines, sink = lines_of(make(dlt, api) if make else lambda: declared(dlt, api))
    report = etl.run(lines)
    assert [(line["id"], line["items"]["sku"]) for line in sink.records] == [(n, s) for n in range(1, 8) for s in "ab"]
    assert report.metrics["orders:watermark"] == "2026-03-07T10:00:00+00:00"
    assert len(api.queries) == 5

    # A tie, a late record, one whose text sorts before the watermark's, and one without a time.
    times = ["2026-03-07T10:00:00Z", "2026-03-07T09:30:00Z", "2026-03-07T06:00:00-08:00", None]
    api.orders += [order(id, at) for id, at in enumerate(times, 8)]
    report = etl.run(lines, {"since": report.metrics["orders:watermark"]})
    assert api.queries[-1]["since"] == "2026-03-07T09:00:00Z"
    assert {line["id"] for line in sink.records} == {7, 8, 9, 10, 11}
    assert report.metrics["orders:watermark"] == "2026-03-07T14:00:00+00:00"

    assert etl.run(lines).node("orders").extracted == 11, "the resource remembers nothing"
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("parse", [str, datetime.fromisoformat])
def test_a_resource_of_arrow_tables_goes_on_from_the_watermark(dlt, parse, monkeypatch):
    monkeypatch.delenv("PYARROW_IGNORE_TIMEZONE", raising=False)  # pandera sets it, and `from_pylist` obeys.
    times = ["2026-03-01T10:00:00Z", "2026-03-07T06:00:00-08:00"]

    @dlt.resource
    def orders(updated=dlt.sources.incremental("updated")):  # noqa: B008
        yield pa.Table.from_pylist([order(id, parse(at)) for id, at in enumerate(times)])

    lines, _ = lines_of(orders)
    assert [etl.run(lines, {"since": since}).extracted for since in (None, "2026-03-07T12:00:00Z", None)] == [2, 1, 2]


def test_telemetry_is_off(dlt):
    from dlt.common.runtime import run_context

    lines, _ = lines_of(dlt.resource([order(1, None)], name="orders", incremental=dlt.sources.incremental("updated")))
    assert etl.run(lines).written == 2
    assert os.environ["RUNTIME__DLTHUB_TELEMETRY"] == "false"
    assert run_context.active().runtime_config.dlthub_telemetry is False


def test_an_http_error_gives_its_status_but_not_its_url(dlt, api):
    with pytest.raises(etl.ExtractError, match="HTTP status 401") as raised:
        etl.run(lines_of(declared(dlt, api, token="stale"))[0])
    assert "since=" not in etl.report_of(raised.value).to_json()


def test_the_watermark_must_be_the_cursor(dlt, api):
    with pytest.raises(etl.ConfigError, match='its cursor is "updated"'):
        etl.run(lines_of(written(dlt, api), cursor="id")[0])
    assert not api.queries
