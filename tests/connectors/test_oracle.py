"""Random loads, judged by what the database's own driver finds afterwards."""

import json
from collections import Counter
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from random import Random
from uuid import UUID

import pytest

import etl_defs as etl

LETTERS = "aA zß中😀'\"\\,{}[]%?\t\n"


def random_record(random):
    """Now and then it breaks a constraint, repeats a key, or has a value that its column would change."""
    return {
        "id": random.choice([None, *range(60)]),
        "code": random.choice([None, f"c{random.randrange(80)}"]),
        "amount": Decimal(random.randrange(-100, 2000)) / random.choice([100] * 9 + [1000]),
        "parent": random.choice([None, 1, 2] * 6 + [3]),
        "revision": random.randrange(3),
    }


def rows_in(db):
    rows = db.rows("SELECT id, code, amount, parent, revision FROM t")
    return Counter((id, code, Decimal(str(amount)), *rest) for id, code, amount, *rest in rows)


@pytest.mark.parametrize("seed", range(2))
def test_the_table_has_what_the_report_says(db, seed):
    random = Random(seed)
    db.execute(
        "CREATE TABLE parent (id INTEGER PRIMARY KEY)",
        "INSERT INTO parent VALUES (1), (2)",
        """CREATE TABLE t (id INT PRIMARY KEY NOT NULL, code VARCHAR(9) UNIQUE, amount DECIMAL(4,2) CHECK (amount >= 0),
            parent INT, revision INT, FOREIGN KEY (parent) REFERENCES parent (id))""",
    )
    upsert = {"mode": "upsert", "key": "id"}
    for options in random.sample([{}, {"mode": "replace"}, upsert, {**upsert, "version": "revision"}], 4):
        records, rejects = [random_record(random) for _ in range(30)], etl.MemorySink()
        before = {row[0]: row for row in rows_in(db)}

        def declare(g, records=records, rejects=rejects, options=options):
            g.source("in", etl.MemorySource(records)).sink("out", db.sink("t", **options), dead_letter=rejects)

        report = etl.run(etl.Pipeline("load", declare))

        failed = [json.loads(envelope["raw"]) for envelope in rejects.records]
        written = Counter(tuple(record.values()) for record in records)
        written.subtract(tuple({**raw, "amount": Decimal(str(raw["amount"]))}.values()) for raw in failed)
        assert min(written.values()) >= 0
        assert (report.written, report.rejected) == (written.total(), len(failed))
        assert 0 < len(failed) < len(records)

        expected, stale = {} if options.get("mode") == "replace" else before, 0
        for row in written.elements():
            assert "key" in options or row[0] not in expected
            if "version" in options and row[0] in expected and row[-1] <= expected[row[0]][-1]:
                stale += 1
            else:
                expected[row[0]] = row
        assert rows_in(db) == Counter(expected.values())
        assert report.metrics.get("out:stale", 0) == stale


class Address(etl.Contract):
    street: str
    rent: Decimal


class Everything(etl.Contract):
    id: int
    text: str | None
    amount: Decimal | None
    ratio: float | None
    flag: bool | None
    day: date | None
    clock: time | None
    moment: datetime | None
    uuid: UUID | None
    raw: bytes | None
    tags: list[str] | None
    prices: list[Decimal] | None
    days: list[date] | None
    address: Address | None


def random_values(random, id):
    def text():
        return "x" + "".join(random.choices(LETTERS, k=random.randrange(8))) + "x"

    def amount():
        return Decimal(random.randrange(-(10**17), 10**17)).scaleb(-random.randrange(7))

    moment = datetime(1900, 1, 1, tzinfo=UTC) + timedelta(microseconds=random.randrange(10**16))
    values = {
        "text": text(),
        "amount": amount(),
        "ratio": random.random() * 10.0 ** random.randrange(-30, 30),
        "flag": random.random() < 0.5,
        "day": moment.date(),
        "clock": moment.time(),
        "moment": moment,
        "uuid": str(UUID(int=random.getrandbits(128))),
        "raw": random.randbytes(random.randrange(1, 5)),
        "tags": [text() for _ in range(random.randrange(3))],
        "prices": [amount() for _ in range(random.randrange(3))],
        "days": [moment.date()],
        "address": {"street": text(), "rent": amount()},
    }
    return {"id": id, **{name: None if random.random() < 0.1 else value for name, value in values.items()}}


def test_what_a_sink_writes_reads_back_under_the_same_contract(db):
    random, found = Random(0), etl.MemorySink()
    records = [random_values(random, id) for id in range(60)]

    def run(source, sink):
        etl.run(etl.Pipeline("copy", lambda g: g.source("in", source).validate("v", Everything).sink("out", sink)))

    run(etl.MemorySource(records), db.sink("t", create=True))
    run(db.source("t"), found)
    assert sorted(found.records, key=lambda record: record["id"]) == records
