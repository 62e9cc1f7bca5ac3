"""Reads the dates and times that are laid out like one of the first, with each digit and mark in the same place."""

import re
from collections.abc import Callable
from functools import cache, partial

import numpy as np
import pyarrow as pa

from etl_defs.arrays import Bytes, Mask, Positions, array_of, filled, unpacked, windows
from etl_defs.contracts.model import Column
from etl_defs.sql.types import DATE, TIMESTAMP, TIMESTAMPTZ

_TYPES = {DATE: pa.date32(), TIMESTAMP: pa.timestamp("us"), TIMESTAMPTZ: pa.timestamp("us", "UTC")}
_FIELDS = {"Y": r"(?P<Y>\d{4})", **{letter: rf"(?P<{letter}>\d\d)" for letter in "mdHMS"}}
_ISO_DATE = "{Y}-{m}-{d}".format(**_FIELDS)
_ISO_CLOCK = r"{H}:{M}(?::{S}(?:\.(?P<f>\d{{1,6}}))?)?".format(**_FIELDS)
_ISO_MOMENT = rf"{_ISO_DATE}(?:[T ]{_ISO_CLOCK}(?:Z|[+-](?P<zH>\d\d)(?::(?P<zM>\d\d))?)?)?"
_HIGHEST = {"m": 12, "H": 23, "M": 59, "S": 59, "zH": 14, "zM": 59}
_SAMPLE = 16


def reader(column: Column) -> Callable[[pa.Array], pa.Array] | None:
    if column.type not in _TYPES or column.time_zone:
        return None
    if column.format is None:
        pattern = _ISO_DATE if column.type == DATE else _ISO_MOMENT
    else:
        letters = set(re.findall("%(.)", column.format))
        if not set("Ymd") <= letters <= set("Ymd" if column.type == DATE else _FIELDS):
            return None
        pattern = re.sub("%(.)|.", lambda part: _FIELDS[part[1]] if part[1] else re.escape(part[0]), column.format)
    return partial(_read, re.compile(pattern.encode()), _TYPES[column.type])


def _read(pattern: re.Pattern[bytes], type_: pa.DataType, cells: pa.Array) -> pa.Array:
    codes, offsets = unpacked(cells)
    is_usual = filled(cells, offsets)
    first = (codes[offsets[row] : offsets[row + 1]].tobytes() for row in np.flatnonzero(is_usual)[:_SAMPLE])
    if not (layout := next(filter(None, map(pattern.fullmatch, first)), None)):
        return pa.nulls(len(cells), type_)
    width = layout.end()
    is_usual &= np.diff(offsets) == width
    rows = slice(None) if is_usual.all() else np.flatnonzero(is_usual)
    texts = windows(codes, offsets[:-1][rows], width)
    fields, fits = _fields(layout, np.ascontiguousarray(texts.T))
    days, exists = _days(fields)
    is_usual[rows] = fits & exists
    values = np.zeros(len(cells), np.int32 if type_ == pa.date32() else np.int64)
    values[rows] = days if type_ == pa.date32() else _microseconds(layout, fields, days)
    return array_of(values, is_usual, type_)


def _fields(layout: re.Match[bytes], places: Bytes) -> tuple[dict[str, Positions], Mask]:
    """The numbers in the texts, and which texts fit. `places` has their first bytes, their second and so on."""
    spans = {name: range(*layout.span(name)) for name, text in layout.groupdict().items() if text}
    is_digit = np.zeros(len(places), bool)
    is_digit[[place for span in spans.values() for place in span]] = True
    # A digit lies up to 9 above "0", and a mark not at all above itself. Anything lower wraps around.
    lowest = np.where(is_digit, np.uint8(ord("0")), np.frombuffer(layout.string, np.uint8))
    digits = places - lowest[:, None]
    fits = np.asarray((digits <= (is_digit * np.uint8(9))[:, None]).all(axis=0))
    fields = {}
    for name, (first, *others) in spans.items():
        number = digits[first].astype(np.int32)
        for place in others:
            number *= 10
            number += digits[place]
        fields[name] = number
        if name in _HIGHEST:
            fits &= number <= _HIGHEST[name]
    return fields, fits


def _days(fields: dict[str, Positions]) -> tuple[Positions, Mask]:
    """The days since 1970, and which of the dates exist."""
    month = 12 * fields["Y"] + fields["m"] - 1
    days = _month_starts().take(month, mode="clip") + fields["d"] - 1
    exists = (fields["Y"] > 0) & (fields["m"] > 0) & (fields["d"] > 0)
    return days, exists & (days < _month_starts().take(month + 1, mode="clip"))


def _microseconds(layout: re.Match[bytes], fields: dict[str, Positions], days: Positions) -> Positions:
    minutes = 60 * fields.get("H", 0) + fields.get("M", 0)
    if "zH" in fields:
        sign = -1 if layout.string[layout.start("zH") - 1] == ord("-") else 1
        minutes = minutes - sign * (60 * fields["zH"] + fields.get("zM", 0))
    moments: Positions = (days * np.int64(86_400) + (60 * minutes + fields.get("S", 0))) * 1_000_000
    return moments + fields["f"] * 10 ** (6 - len(layout["f"])) if "f" in fields else moments


@cache
def _month_starts() -> Positions:
    """In days since 1970, for each month from the year 0 to the end of 9999."""
    return np.arange("0000-01", "10000-02", dtype="datetime64[M]").astype("datetime64[D]").astype(np.int32)
