"""After each night, the example's warehouse equals what plain SQL computes from the shop."""

import json
import subprocess
import sys
import time
from pathlib import Path
from random import Random

import openpyxl
import pytest

from etl_defs.cli.starter import lay_out
from pipelines.shop_warehouse import demo

ETL = Path(sys.executable).with_name("etl")

# The warehouse can know only the versions of a customer that were there on some night.
SEE_CUSTOMERS = """
    CREATE TABLE IF NOT EXISTS seen (id INTEGER, name TEXT, tier TEXT, updated_at TIMESTAMP, UNIQUE (id, updated_at));
    INSERT INTO seen SELECT id, name, tier, updated_at FROM customers ON CONFLICT DO NOTHING
"""
EXPECTED = {
    "SELECT id, name, tier, valid_from::timestamp, valid_to::timestamp FROM dim_customer": """
        SELECT id, name, tier, updated_at, lead(updated_at) OVER (PARTITION BY id ORDER BY updated_at) FROM seen
    """,
    "SELECT * FROM fact_order": "SELECT * FROM orders WHERE status <> 'deleted'",
    "SELECT parcel, order_id, status, grams, scanned_at::timestamp FROM fact_parcel": """
        SELECT DISTINCT ON (code) code, order_id, status, grams::bigint, scanned_at
        FROM carrier_scans WHERE grams ~ '^[0-9]+$' ORDER BY code, scanned_at DESC
    """,
}


class Nights:
    def __init__(self, url, folder):
        self.url, self.folder = url, folder

    def sql(self, script):
        return demo.execute(self.url, f"SET TimeZone = 'UTC'; {script}")

    def start(self, *arguments):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen([ETL, *arguments], cwd=self.folder, text=True, **pipes)

    def etl(self, *arguments):
        with self.start(*arguments) as process:
            printed, logged = process.communicate()
        assert process.returncode == 0, logged
        return printed

    @property
    def run(self):
        after = ["--after", "last.json"] if (self.folder / "last.json").exists() else []
        return ["run", "shop-warehouse", *after]

    def load(self):
        report = self.etl(*self.run)
        (self.folder / "last.json").write_text(report)
        return json.loads(report)

    def kill(self, random):
        """Soon after one of the last nodes, so that some sinks have committed and one may be at work."""
        node = random.choice(["last-scan", "dim_customer", "fact_order", "fact_parcel"])
        with self.start(*self.run) as process:
            assert any(node in line for line in process.stderr)
            time.sleep(random.uniform(0, 0.15))
            process.kill()

    def check(self):
        for ours, plain in EXPECTED.items():
            assert sorted(self.sql(ours), key=str) == sorted(self.sql(plain), key=str), ours


@pytest.mark.parametrize("seed", [None, 1], ids=["undisturbed", "killed"])
def test_the_warehouse_follows_the_shop(postgres_url, tmp_path, monkeypatch, seed):
    pytest.importorskip("dlt")
    lay_out(tmp_path)
    nights, random, reports = Nights(postgres_url, tmp_path), Random(seed), {}
    with demo.carrier_api(postgres_url) as carrier_url:
        for name, value in {"SHOP": postgres_url, "WAREHOUSE": postgres_url, "CARRIER": carrier_url}.items():
            monkeypatch.setenv(f"{name}_URL", value)
        for day, changes in demo.DAYS.items():
            nights.sql(f"{changes}; {SEE_CUSTOMERS}")
            if seed:
                nights.kill(random)
            reports[day] = nights.load()
            nights.check()

    extracted = [
        next(node["extracted"] for node in each["nodes"] if node["id"] == "orders") for each in reports.values()
    ]
    assert extracted == [3, 3, 4], "only the changes and the 13 hours of lookback are read"
    assert [report["status"] for report in reports.values()] == ["success", "success", "partial"]
    assert seed or [reports[2]["metrics"][f"fact_order:{what}"] for what in ("inserted", "deleted")] == [2, 1]
    assert reports[3]["metrics"]["valid-customers:dropped_columns"] == "phone"

    nights.etl("rejects", postgres_url, "--table", "rejects", "--workbook", "fix.xlsx")
    book = openpyxl.load_workbook(tmp_path / "fix.xlsx")
    [cell] = (cell for row in book["valid-parcels"] for cell in row if cell.value == "1.2 kg")
    cell.value = "1200"
    book.save(tmp_path / "fix.xlsx")
    nights.etl("replay", "shop-warehouse", "fix.xlsx")
    nights.sql("UPDATE carrier_scans SET grams = '1200' WHERE grams = '1.2 kg'")
    nights.check()
