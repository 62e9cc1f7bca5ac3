"""Python's records as an Arrow table, with every value as it was."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, is_dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from itertools import accumulate, chain
from typing import Any, NamedTuple, TypeAlias
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from etl_defs.errors import ConfigError
from etl_defs.sql import HIDDEN, ROW, Record
from etl_defs.sql.types import MAX_DIGITS

NO_FIELD = f"{HIDDEN}no_field"
"""The one field of a struct of empty dicts, since Parquet has no struct without any."""

_MOST_FIELDS = 512
"""Dicts with more keys than this use them as data, and a struct of them would be nearly all nulls."""
_EPOCH, _EPOCH_IN_UTC = datetime(1970, 1, 1), datetime(1970, 1, 1, tzinfo=UTC)
_AS_UTC = (None, UTC, ZoneInfo("UTC"))
_PLAIN = {str, int, float, bool, bytes, Decimal, date, datetime, time, timedelta, list, dict}
_NUMBERS = {int, float, Decimal}


class Wish(NamedTuple):
    """What the one reader of a column needs, where a table would do otherwise."""

    if_absent: Callable[[], object] | None = None
    """Gives its value for a record that lacks it."""
    respell: Callable[[object], object] | None = None
    """If set, values of several types take no common one. Each goes through this, and becomes its own text."""


Wishes: TypeAlias = Callable[[str], Wish]
"""By the column's name."""


def no_wishes(name: str) -> Wish:
    return Wish()


def as_record(item: object) -> Record:
    if isinstance(item, dict):  # It comes first, since the other two tests are slow.
        return dict(item)
    if isinstance(item, BaseModel):
        return item.model_dump(warnings=False)  # A warning would quote a value.
    if isinstance(item, Mapping):
        return dict(item)
    raise ConfigError(f"A record must be a dict or a pydantic model, not a {type(item).__name__}.")


def table_of(records: Sequence[Record], wishes: Wishes = no_wishes) -> pa.Table:
    """Records as a table, in which a key that a record or a nested dict lacks is null.

    Values that no one type holds exactly, such as numbers among words, become text for a contract to convert.
    """
    columns = _columns(records) or {ROW: [None] * len(records)}
    if not all(name and isinstance(name, str) for name in columns):
        raise ConfigError("A record's keys name its columns, so each must be a text that is not empty.")
    return pa.table({name: _column(name, values, wishes(name)) for name, values in columns.items()})


def own_texts(values: list[Any], respell: Callable[[object], object]) -> pa.Array:
    return pa.array([_text(respell(_plain(value))) for value in values], pa.string())


def fit_a_struct(keys: Sequence[Any]) -> bool:
    """Whether these distinct keys can name the fields of one struct."""
    named = {key.lower() for key in keys if key and isinstance(key, str)}
    return len(named) == len(keys) <= _MOST_FIELDS


def json_text(value: Any) -> str:
    """Decimals and times are strings in it."""
    return json.dumps(_jsonable(value), ensure_ascii=False, separators=(",", ":"))


def _columns(records: Sequence[Record]) -> dict[str, list[Any]]:
    if set(map(type, records)) == {dict} and len(set(map(len, records))) == 1:
        with suppress(KeyError):  # Nearly always, they all have the keys of the first.
            return {name: [record[name] for record in records] for name in records[0]}
    return {name: [record.get(name) for record in records] for name in dict.fromkeys(chain.from_iterable(records))}


def _column(name: str, values: list[Any], wish: Wish) -> pa.Array:
    try:
        return own_texts(values, wish.respell) if wish.respell and _are_mixed(values) else _array(values)
    except UnicodeEncodeError:
        raise ConfigError(
            f'A text under the key "{name}" has half of a character (a lone surrogate), which no table can hold. '
            'Mend it where it is made, as with text.encode(errors="replace").decode().'
        ) from None


def _are_mixed(values: list[Any]) -> bool:
    """Decimals count as mixed if one type would give some of them further places."""
    types = _types(values)
    if types == {Decimal}:
        return len({value.as_tuple().exponent for value in values if value is not None}) > 1
    return len(types) > 1


def _array(values: list[Any], nested: bool = False) -> pa.Array:
    types = _types(values)
    if not types <= _PLAIN:
        values = [_plain(value) for value in values]
        types = _types(values)
    if float in types and not types <= {int, float}:
        values = [None if _is_nan(value) else value for value in values]
        types = _types(values)
    if types == {dict}:
        return _struct_array(values)
    if types == {list}:
        return _list_array(values)
    if datetime in types and types <= {date, datetime}:
        return _timestamp_array(values, nested)
    if _arrow_keeps(values, types, nested):
        with suppress(pa.ArrowException, OverflowError, TypeError):
            return pa.array(values)
    if types <= _NUMBERS and (decimals := _decimal_array(values)) is not None:
        return decimals
    return pa.array([_text(value) for value in values], pa.string())


def _types(values: list[Any]) -> set[type]:
    return set(map(type, values)) - {type(None)}


def _is_nan(value: object) -> bool:
    """Among values that are no floats, NaN is how pandas says that one is missing."""
    return isinstance(value, float) and value != value


def _arrow_keeps(values: list[Any], types: set[type], nested: bool) -> bool:
    if types == {time}:
        return not any(value and value.tzinfo for value in values)
    if types == {timedelta}:
        return not nested  # DuckDB would read it from Parquet as a bare number.
    return types == {int, float} or (len(types) <= 1 and Decimal not in types)


def _plain(value: Any) -> Any:
    """The built-in value for one of a subclass or of another library."""
    kind = type(value)
    if value is None or kind in _PLAIN:
        return value
    if kind.__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, Enum):
        return _plain(value.value)
    if isinstance(value, BaseModel):
        return _plain(value.model_dump(warnings=False))
    if is_dataclass(value):
        return asdict(value)  # type: ignore[arg-type]
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    if isinstance(value, list | tuple):
        return list(value)
    if kind.__module__ == "numpy":
        return _from_numpy(value)
    if isinstance(value, datetime):
        has_nanoseconds = getattr(value, "nanosecond", 0)
        return value.isoformat() if has_nanoseconds else datetime.combine(value.date(), value.timetz())
    return next((base(value) for base in (str, int, float, Decimal) if isinstance(value, base)), value)


def _from_numpy(value: Any) -> Any:
    if value.ndim:
        return list(value)
    if value.dtype.kind == "f":
        return float(str(value))  # Or a float32's 0.1 would gain digits.
    if value.dtype.kind in "Mm" and isinstance(value.item(), int):  # Python has no nanoseconds.
        coarse = value.astype(f"{value.dtype.kind}8[us]")
        return coarse.item() if coarse == value else str(value)
    return value.item()


def _struct_array(dicts: list[Any]) -> pa.Array:
    keys = list(dict.fromkeys(key for each in dicts if each for key in each))
    if not fit_a_struct(keys):
        return pa.array([None if each is None else json_text(each) for each in dicts], pa.json_())
    fields = {key: _array([each.get(key) if each else None for each in dicts], True) for key in keys or [NO_FIELD]}
    return pa.StructArray.from_arrays(fields.values(), fields.keys(), mask=_nulls(dicts))


def _list_array(lists: list[Any]) -> pa.Array:
    offsets = pa.array(accumulate((len(each or ()) for each in lists), initial=0), pa.int32())
    items = _array([item for each in lists if each for item in each], True)
    return pa.ListArray.from_arrays(offsets, items, mask=_nulls(lists))


def _nulls(values: list[Any]) -> pa.Array:
    return pa.array([value is None for value in values], pa.bool_())


def _timestamp_array(values: list[Any], nested: bool) -> pa.Array:
    """In UTC, since importing pandera sets PYARROW_IGNORE_TIMEZONE, with which Arrow drops an offset."""
    moments = [datetime.combine(value, time()) if type(value) is date else value for value in values]
    if nested and not any(moment and moment.tzinfo for moment in moments):
        return pa.array(moments, pa.timestamp("us"))
    zone = next(moment.tzinfo for moment in moments if moment)
    if zone in _AS_UTC and all(moment.tzinfo is zone for moment in moments if moment):
        epoch = _EPOCH.replace(tzinfo=zone)  # Within one zone, Python asks for no offsets.
        spans = [moment and moment - epoch for moment in moments]
    else:
        spans = [moment and moment - (_EPOCH if moment.utcoffset() is None else _EPOCH_IN_UTC) for moment in moments]
    return pa.array(spans, pa.duration("us")).view(pa.timestamp("us", "UTC"))


def _decimal_array(numbers: list[Any]) -> pa.Array | None:
    """None if no decimal type holds them all."""
    if _types(numbers) != {Decimal}:
        numbers = [None if number is None or _is_nan(number) else Decimal(str(number)) for number in numbers]
    with suppress(pa.ArrowException, TypeError):
        array = pa.array(numbers, _decimal_type(numbers))
        if pa.types.is_decimal128(array.type) and array.type.scale >= 0:
            # With no digit before the point, 0.5 would print as .5
            precision = max(array.type.precision, min(array.type.scale + 1, MAX_DIGITS))
            return array.cast(pa.decimal128(precision, array.type.scale))
    return None


def _decimal_type(numbers: list[Any]) -> pa.DataType | None:
    """Arrow takes far longer to infer it. None where a number is not written out in at most 38 digits."""
    texts = pc.ascii_ltrim(pa.array([str(number) for number in numbers if number is not None], pa.string()), "-")
    if not pc.all(pc.ascii_is_decimal(pc.replace_substring(texts, ".", ""))).as_py():
        return None
    lengths, points = np.asarray(pc.binary_length(texts)), np.asarray(pc.find_substring(texts, "."))
    whole = np.where(points < 0, lengths, points)
    scale = max(0, int((lengths - whole).max()) - 1)
    precision = int(whole.max()) + scale
    return pa.decimal128(precision, scale) if precision <= MAX_DIGITS else None


def _text(value: object) -> str | None:
    if value is None or _is_nan(value):
        return None
    if isinstance(value, bool | dict | list):
        return json_text(value)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, Decimal) and value.is_finite() and abs(value.adjusted()) <= MAX_DIGITS:
        return f"{value:f}"
    return value.isoformat() if isinstance(value, date | time) else str(value)


def _jsonable(value: Any) -> Any:
    value = _plain(value)
    if isinstance(value, dict):
        return {_text(_plain(key)): _jsonable(member) for key, member in value.items()}
    if isinstance(value, list):
        return [_jsonable(item) for item in value]
    is_finite = isinstance(value, float) and value - value == 0
    return value if is_finite or isinstance(value, int) else _text(value)
