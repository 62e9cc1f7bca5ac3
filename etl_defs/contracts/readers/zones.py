"""Reads local times of a named time zone. One that the clocks skip or repeat names no single instant."""

from dataclasses import replace
from functools import cache

import duckdb

from etl_defs.contracts.readers.base import Fault, Reader
from etl_defs.sql import case, let, literal, matches

_WITH_OFFSET = r".*:\d\d(?:\.\d+)?(?:Z| ?[+-]\d\d(?::?\d\d)?)"
_DAY = "INTERVAL 24 HOUR"


@cache
def zone_names() -> frozenset[str]:
    """Those of the IANA database. Bare abbreviations such as CST and IST mean different places to different people."""
    with duckdb.connect() as connection:
        names = connection.execute("SELECT name FROM pg_timezone_names()").fetchall()
    return frozenset(name for (name,) in names if "/" in name or name == "UTC")


def in_zone(utc: Reader, zone: str) -> Reader:
    """`utc` takes a time without an offset to be in UTC."""

    def instant(text: str, as_utc: str) -> str:
        return case({matches(text, _WITH_OFFSET): as_utc}, _by_offsets(as_utc, zone, _only_instant(zone)))

    def faults(text: str) -> list[Fault]:
        as_utc = utc.read(text)
        twice = _by_offsets(as_utc, zone, _shows("__before", zone))
        return [
            Fault(twice, "ambiguous_time", f"occurs twice in {zone}, since the clocks went back"),
            Fault(f"{as_utc} IS NOT NULL", "skipped_time", f"does not exist in {zone}, since the clocks went forward"),
            *utc.faults(text),
        ]

    return replace(
        utc,
        read=lambda text: instant(text, utc.read(text)),
        fast_paths=lambda text: {test: instant(text, value) for test, value in utc.fast_paths(text).items()},
        faults=faults,
    )


def _by_offsets(as_utc: str, zone: str, result: str) -> str:
    """`result` sees the instants that the local time would be with the offsets of a day before and a day after."""

    def by_offset(sign: str, back: str) -> str:
        return f"make_timestamp(epoch_us(timezone({literal(zone)}, __local {sign} {_DAY}))) {back} {_DAY}"

    instants = let("__before", by_offset("-", "+"), let("__after", by_offset("+", "-"), result))
    return let("__local", f"make_timestamp(epoch_us({as_utc}))", instants)


def _only_instant(zone: str) -> str:
    before, after = _shows("__before", zone), _shows("__after", zone)
    instant = case({"__before = __after": "__before", f"({before}) <> ({after})": f"if({before}, __before, __after)"})
    return f"make_timestamptz(epoch_us({instant}))"


def _shows(instant: str, zone: str) -> str:
    """Whether the zone's clocks show the local time at this instant."""
    return f"timezone({literal(zone)}, make_timestamptz(epoch_us({instant}))) = __local"
