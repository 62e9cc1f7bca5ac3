"""A made-up shop and carrier for `shop-warehouse`, in the PostgreSQL or SQLite database at `SHOP_URL`.

    python -m pipelines.shop_warehouse.demo DAY COMMAND...

makes that day's changes in the shop, and serves the carrier's API on this machine while the command runs.
"""

import json
import os
import sqlite3
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import datetime
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import count, groupby
from threading import Thread
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

from dotenv import find_dotenv, load_dotenv

DAYS = {
    1: """
        CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT, tier TEXT, updated_at TIMESTAMP);
        CREATE TABLE orders (
            id INTEGER PRIMARY KEY, customer_id INTEGER, amount DECIMAL(9,2), status TEXT, updated_at TIMESTAMP
        );
        CREATE TABLE carrier_scans (order_id INTEGER, status TEXT, scanned_at TIMESTAMP, code TEXT, grams TEXT);
        INSERT INTO customers VALUES
            (1, 'Customer 1', 'bronze', '2025-03-01 09:00:00'),
            (2, 'Customer 2', 'gold', '2025-03-01 10:00:00');
        INSERT INTO orders VALUES
            (1, 1, 19.90, 'paid', '2025-03-01 09:05:00'),
            (2, 2, 250.00, 'paid', '2025-03-01 10:05:00'),
            (3, 2, 8.50, 'open', '2025-03-01 23:50:00');
        INSERT INTO carrier_scans VALUES
            (1, 'collected', '2025-03-01 15:00:00', 'P1', '400'),
            (2, 'collected', '2025-03-01 15:10:00', 'P2', '1500'),
            (2, 'collected', '2025-03-01 15:10:00', 'P3', '900'),
            (1, 'sorted', '2025-03-01 21:00:00', 'P1', '400');
    """,
    2: """
        -- Order 4 ties with the last one that was loaded. Order 5 is older still, but was committed late.
        INSERT INTO orders VALUES
            (4, 1, 42.00, 'paid', '2025-03-01 23:50:00'),
            (5, 1, 7.25, 'paid', '2025-03-01 23:30:00');
        UPDATE orders SET status = 'deleted', updated_at = '2025-03-02 08:00:00' WHERE id = 3;
        UPDATE customers SET tier = 'silver', updated_at = '2025-03-02 11:00:00' WHERE id = 1;
        INSERT INTO carrier_scans VALUES
            (2, 'sorted', '2025-03-01 20:30:00', 'P2', '1500'),
            (1, 'delivered', '2025-03-02 10:00:00', 'P1', '400');
    """,
    3: """
        ALTER TABLE orders ADD COLUMN coupon TEXT;
        ALTER TABLE customers ADD COLUMN phone TEXT;
        INSERT INTO orders VALUES (6, 2, 99.00, 'paid', '2025-03-03 12:00:00', 'SPRING');
        UPDATE customers SET tier = 'gold', updated_at = '2025-03-03 13:00:00' WHERE id = 1;
        INSERT INTO carrier_scans VALUES
            (6, 'collected', '2025-03-03 15:00:00', 'P4', '1.2 kg'),
            (6, 'collected', '2025-03-03 15:00:00', 'P5', '300');
    """,
}
PAGE_SIZE = 2


def execute(url: str, script: str) -> list[Any]:
    """Returns the rows of the last statement."""
    connection: Any
    if url.startswith("sqlite:///"):
        connection = sqlite3.connect(url.removeprefix("sqlite:///"))
    else:
        import psycopg

        connection = psycopg.connect(url)
    with closing(connection):
        for statement in filter(str.strip, script.split(";")):
            cursor = connection.execute(statement)
        rows = cursor.fetchall() if cursor.description else []
        connection.commit()
    return rows


def scans_since(url: str, since: datetime) -> Iterator[dict[str, Any]]:
    rows = execute(url, "SELECT scanned_at, order_id, status, code, grams FROM carrier_scans ORDER BY 1, 2, 3, 4")
    for (at, order_id, status), own in groupby(rows, lambda row: row[:3]):
        scanned_at = f"{at}Z".replace(" ", "T")
        if datetime.fromisoformat(scanned_at) >= since:
            parcels = [{"code": code, "grams": grams} for *_, code, grams in own]
            yield {"order_id": order_id, "status": status, "scanned_at": scanned_at, "parcels": parcels}


@contextmanager
def carrier_api(shop_url: str) -> Iterator[str]:
    """Gives its URL. It answers in pages, and tells its second caller to slow down."""
    requests = count(1)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            query = dict(parse_qsl(urlsplit(self.path).query))
            start = int(query.get("start", 0))
            scans = list(scans_since(shop_url, datetime.fromisoformat(query["since"])))[start:]
            link = f"{url}/scans?{urlencode({**query, 'start': start + PAGE_SIZE})}" if scans[PAGE_SIZE:] else None
            is_limited = next(requests) == 2
            self.send_response(429 if is_limited else 200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps({} if is_limited else {"scans": scans[:PAGE_SIZE], "next": link}).encode())

        def log_message(self, *_: object) -> None:
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield url
        finally:
            server.shutdown()


if __name__ == "__main__":
    load_dotenv(find_dotenv(usecwd=True))
    day, *command = sys.argv[1:]
    if int(day) in DAYS:
        execute(os.environ["SHOP_URL"], DAYS[int(day)])
    with carrier_api(os.environ["SHOP_URL"]) as carrier_url:
        sys.exit(subprocess.call(command, env={**os.environ, "CARRIER_URL": carrier_url}))
