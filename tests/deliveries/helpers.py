import json
import shutil
from pathlib import Path

import pyarrow.parquet as pq

from etl_defs.deliveries import DeliveredFile, Period, check_delivery

LEDGER = Path(__file__).parents[2] / "pipelines" / "monthly_ledger"
MARCH = Period.parse("2026-03")


def table(*fields, **more):
    """A Table Schema. A field is "name", "name:type", or in full."""
    spelt = [dict(zip(("name", "type"), f.split(":"), strict=False)) if isinstance(f, str) else f for f in fields]
    return {"fields": spelt, **more}


def money(name, **more):
    return {"name": name, "type": "number", "etl:scale": 2, **more}


def check(folder, contract, files, **options):
    """Writes the contract and the files, and delivers those that are no catalogue."""
    (folder / "contract.yaml").write_text(json.dumps({"name": "test", **contract}))
    for name, content in files.items():
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    catalogues = [catalogue.get("path") for catalogue in contract.get("catalogues", [])]
    delivered = [DeliveredFile(None, folder / name) for name in files if name not in catalogues]
    return check_delivery(folder / "contract.yaml", delivered, **{"out": folder / "out", **options})


def lay_out_ledger(folder, *edits, without=()):
    """Copies the example with each (file, old, new) replaced, and returns the delivered files."""
    for path in LEDGER.glob("*.*"):
        if path.name not in without:
            shutil.copyfile(path, folder / path.name)
    for name, old, new in edits:
        text = (folder / name).read_text()
        assert old in text
        (folder / name).write_text(text.replace(old, new))
    return [folder / name for name in ("journal.csv", "rent_roll.csv", "vat.csv") if name not in without]


def check_ledger(folder, *edits, without=(), **options):
    files = [DeliveredFile(None, path) for path in lay_out_ledger(folder, *edits, without=without)]
    return check_delivery(folder / "contract.yaml", files, **{"period": MARCH, "out": folder / "out", **options})


def rows(folder, name, *columns):
    records = pq.read_table(folder / "out" / f"{name}.parquet").to_pylist()
    return [tuple(record[column] for column in columns) for record in records]


def verdict(result):
    return result.stage, result.health, result.error_class


def places(result):
    return [(v.file, v.line, v.column, v.value) for v in result.violations]


def messages(result):
    return [violation.message for violation in result.violations]
