"""How quickly `etl serve` answers with 10,000 deliveries and a delivery of 5 million rows, and what an upload costs."""

import http.client
import os
import random
import re
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from dataclasses import astuple
from datetime import date
from pathlib import Path

from benchmarks.harness import ETL, ROOT, options, print_table, sql, timed

DELIVERIES, PROVIDERS = 10_000, 200
UPLOAD_BYTES_PER_ROW = 200
CONTRACT = "monthly-ledger"
CSRF = "b" * 32


def journal(path: Path, rows: int) -> str:
    """Balanced entries, with an unknown account in one row of fifty."""
    return f"""COPY (
        SELECT 'E' || (i // 2) AS entry, DATE '2026-03-01' + (i % 28)::INTEGER AS booked_on,
            CASE WHEN i % 50 = 7 THEN '9' || (i % 997) WHEN i % 2 = 0 THEN '1200' ELSE '4100' END AS account,
            ((i // 2 % 90000 + 100) * (1 - i % 2 * 2) / 100)::DECIMAL(18, 2) AS amount,
            'A-01' AS unit, 'Booking ' || i AS text
        FROM range({rows}) AS t(i)) TO '{path}'"""


def fill_store() -> str:
    """Makes the deliveries directly, since checking 10,000 would take hours. Returns a signed-in session."""
    from etl_defs.portal.store import open_store

    open_store()
    from django.db.models import OuterRef, Subquery
    from django.test import Client

    from etl_defs.deliveries import Period
    from etl_defs.portal import workspace
    from etl_defs.portal.store.models import Delivery, Revision
    from etl_defs.portal.store.snapshots import take_snapshot

    owner = workspace.create_first_owner("owner@example.org", "Owner")
    uploader = workspace.add_provider(owner, "Provider of large files")
    workspace.assign_contract(owner, uploader, CONTRACT, Period.parse("2026-03"), {})
    months = [Period.around(date.today(), "month").previous]
    while len(months) < DELIVERIES // PROVIDERS:
        months.append(months[-1].previous)
    states = [("exported", "EXPORTED", "ok")] * 7 + [
        ("blocked", "VALIDATED", "blocked"),
        ("to_approve", "CONFIRMED", "ok"),
    ]
    for number in range(PROVIDERS):
        provider = workspace.add_provider(owner, f"Provider {number}")
        workspace.assign_contract(owner, provider, CONTRACT, months[-1], {})
        Delivery.objects.bulk_create(
            Delivery(provider=provider, contract=CONTRACT, period_start=start, period_end=end, due_on=end, **state)
            for start, end in map(astuple, months)
            for state in [dict(zip(("status", "stage", "health"), random.choice(states), strict=True))]
        )
    snapshot = take_snapshot(CONTRACT)
    Revision.objects.bulk_create(
        Revision(delivery=each, number=1, snapshot=snapshot) for each in Delivery.objects.all()
    )
    Delivery.objects.update(revision=Subquery(Revision.objects.filter(delivery=OuterRef("pk")).values("pk")))
    client = Client()
    client.force_login(owner)
    return client.cookies["etl_session"].value


class Portal:
    def __init__(self, port: int, session: str) -> None:
        self.port = port
        self.headers = {"Cookie": f"etl_session={session}; etl_csrf={CSRF}", "X-CSRFToken": CSRF}

    def ask(self, path: str, body: object = None, headers: dict[str, str] | None = None) -> tuple[float, str]:
        """The seconds taken, and the page or where it redirects to."""
        connection, start = http.client.HTTPConnection("127.0.0.1", self.port), time.perf_counter()
        connection.request("GET" if body is None else "POST", path, body, self.headers | (headers or {}))
        response = connection.getresponse()
        text = response.read().decode()
        assert response.status in (200, 302), (path, response.status)
        return time.perf_counter() - start, response.getheader("Location", text)

    def create(self, period: str) -> str:
        form = {"Content-Type": "application/x-www-form-urlencoded"}
        return self.ask("/deliveries/new/", f"assignment=1&period={period}", form)[1]

    def upload(self, delivery: str, file: Path) -> float:
        version = re.search(r'name="version" value="(\d+)"', self.ask(delivery)[1])[1]
        head = f'--cut\r\nContent-Disposition: form-data; name="version"\r\n\r\n{version}\r\n'.encode()
        head += f'--cut\r\nContent-Disposition: form-data; name="files"; filename="{file.name}"\r\n\r\n'.encode()
        tail = b"\r\n--cut--\r\n"

        def body() -> Iterator[bytes]:
            with file.open("rb") as stream:
                yield head
                yield from iter(lambda: stream.read(1 << 20), b"")
                yield tail

        length = str(len(head) + file.stat().st_size + len(tail))
        headers = {"Content-Type": "multipart/form-data; boundary=cut", "Content-Length": length}
        return self.ask(f"{delivery}upload/", body(), headers)[0]

    def answers(self, paths: list[str], holding: str) -> list[str]:
        answers = [self.ask(path) for path in paths]
        assert all(holding in text for _, text in answers)
        seconds = [seconds for seconds, _ in answers]
        return [f"{statistics.median(seconds) * 1000:.0f} ms", f"{max(seconds) * 1000:.0f} ms"]


@contextmanager
def serving(session: str) -> Iterator[tuple[Portal, int]]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with subprocess.Popen([ETL, "serve", "--port", str(port)], stdout=subprocess.PIPE) as server:
        try:
            server.stdout.readline()
            yield Portal(port, session), server.pid
        finally:
            server.terminate()


def peak_megabytes(pid: int) -> float:
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def main() -> None:
    rows = options(__doc__, rows=5_000_000).rows
    random.seed(0)
    with tempfile.TemporaryDirectory() as name, chdir(name):
        folder = Path(shutil.copytree(ROOT / "etl_defs/portal/demo/project", name, dirs_exist_ok=True))
        (folder / "pyproject.toml").write_text('[tool.etl]\ncatalogue = ["ledger.yaml"]\n')
        (folder / "rent_roll.csv").write_text("unit,rent\nA-01,1250.00\n")
        timed(*sql(journal(folder / "journal.csv", rows)))
        with (folder / "large.bin").open("wb") as large:
            for _ in range(rows * UPLOAD_BYTES_PER_ROW // 1_000_000):
                large.write(os.urandom(500_000).hex().encode())

        with serving(fill_store()) as (portal, pid):
            small = portal.create("2026-04")
            portal.ask(small)
            before = peak_megabytes(pid)
            seconds = portal.upload(small, folder / "large.bin")
            assert "large.bin" in portal.ask(small)[1]
            growth = peak_megabytes(pid) - before

            big = portal.create("2026-03")
            for file in ("rent_roll.csv", "journal.csv"):
                portal.upload(big, folder / file)
            print("Checking the large delivery...", file=sys.stderr)
            while "data-running" in portal.ask(big)[1]:
                time.sleep(2)

            def pages(last: int) -> list[int]:
                return [1, last, *(random.randint(1, last) for _ in range(30))]

            last_year, violations = date.today().year - 1, rows // 50
            filters = ["health=blocked", "provider=7", f"period={last_year}", "show=missing"]
            overviews = [f"/periods/{CONTRACT}/?period={last_year}-{month:02}" for month in range(1, 13)] * 3
            lists = [f"/?page={page}" for page in pages(DELIVERIES // 50)] + [f"/?{each}" for each in filters]
            grids = [f"{big}?page={page}" for page in pages(rows // 25)]
            listed = [f"{big}violations/?page={page}" for page in pages(violations // 100)]
            results = [
                (f"the list, of {DELIVERIES:,} deliveries", *portal.answers(lists, "Provider ")),
                (f"the overview, of {PROVIDERS} providers by 24 months", *portal.answers(overviews, "Provider 199")),
                (f"a delivery with any page of its {rows:,} rows", *portal.answers(grids, f"of {rows:,}")),
                (f"any page of its {violations:,} violations", *portal.answers(listed, f"of {violations:,}")),
            ]
    print_table(["page", "median", "slowest"], results)
    size = rows * UPLOAD_BYTES_PER_ROW // 1_000_000
    print(f"\nAn upload of {size:,} MB takes {seconds:.1f} s, and raises the server's peak memory by {growth:.0f} MB.")


if __name__ == "__main__":
    main()
