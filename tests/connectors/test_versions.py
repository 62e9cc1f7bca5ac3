"""A version decides which of a key's records stays, whatever its type and the order in which they come."""

from datetime import UTC, datetime
from itertools import permutations

import pytest

from tests.connectors.test_merges import run


def test_scd2_remembers_a_delete_whose_version_is_a_number(db):
    sink = db.sink("t", mode="scd2", key="id", version="v", delete_when="tier IS NULL", create=True)
    for v, tier in [(1, "a"), (5, None), (3, "late"), (6, "b")]:
        run([{"id": 1, "v": v, "tier": tier}], sink)
    assert db.rows("SELECT tier FROM t ORDER BY valid_from") == [("a",), ("b",)]


@pytest.mark.parametrize("mode", ["upsert", "scd2"])
def test_times_kept_as_text_are_compared_as_times(db, mode):
    clocks = ["T10:00:00Z", "T10:00:00.5Z", "T06:00:00-05:00", "T15:29:00+0530", " 10:30", "T09:45:00-00:30", ""]
    times = [f"2026-03-01{clock}" for clock in [*clocks, "T12:00:00.123456789+02"]]
    pairs = list(permutations(times, 2))
    sink = db.sink("t", mode=mode, key="id", version="v", create=True)
    for side in (0, 1):
        records = [{"id": id, "v": pair[side], "side": side} for id, pair in enumerate(pairs)]
        _, envelopes = run([*records, {"id": -1, "v": "unknown", "side": side}], sink)
        assert [envelope["error"]["reason"] for envelope in envelopes] == ["version as text"]

    def instant(text):
        moment = datetime.fromisoformat(text)
        return moment if moment.tzinfo else moment.replace(tzinfo=UTC)

    current = "WHERE valid_to IS NULL" if mode == "scd2" else ""
    assert db.rows(f"SELECT v FROM t {current} ORDER BY id") == [(max(pair, key=instant),) for pair in pairs]
