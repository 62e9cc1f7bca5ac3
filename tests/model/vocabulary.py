"""What random graphs are made of. Each piece is said twice: for the engine, and in plain Python for the model.

A record has a text `tag` and the whole numbers `k` and `n`, either of which may be null.
"""

from collections.abc import Callable
from typing import Annotated, NamedTuple

from pydantic import Field, field_validator

from etl_defs import Contract, LoadError, TransformError, Unique, ValidationError


class Row(Contract):
    tag: str
    k: int | None
    n: int | None


class Positive(Row):
    n: int = Field(gt=0)


class Small(Row):
    n: int | None = Field(le=20)


class Keyed(Row):
    k: Annotated[int | None, Unique]
    n: int | None = Field(le=20)


class CheckedInPython(Small):
    @field_validator("n")
    @classmethod
    def no_multiple_of_seven(cls, n):
        if n and n % 7 == 0:
            raise ValueError("seven")
        return n


def _broken(condition, reason):
    if condition:
        raise ValidationError("broken", reason=reason)


def _positive(record):
    _broken(record["n"] is None, "n:required")
    _broken(record["n"] <= 0, "n:exclusiveMinimum")


def _small(record):
    _broken((record["n"] or 0) > 20, "n:maximum")


def _checked_in_python(record):
    _small(record)
    _broken(record["n"] and record["n"] % 7 == 0, "n:value_error")


RULES = {
    Row: lambda record: None,
    Positive: _positive,
    Small: _small,
    Keyed: _small,
    CheckedInPython: _checked_in_python,
}


class Expression(NamedTuple):
    sql: str
    python: Callable
    """Takes `n`, unless that is null. Raises an `ArithmeticError` where the SQL fails."""

    def __repr__(self):
        return self.sql


def _unless(fails, value):
    if fails:
        raise ArithmeticError
    return value


NUMBERS = [
    Expression("n + 1", lambda n: n + 1),
    Expression("(n * 7)::TINYINT // 7 + 0::BIGINT", lambda n: _unless(abs(n * 7) > 127, n)),
    Expression("CASE WHEN n % 5 = 0 THEN error('five') ELSE n - 2 END", lambda n: _unless(n % 5 == 0, n - 2)),
    Expression("n::UTINYINT + (random() * 0)::BIGINT", lambda n: _unless(not 0 <= n < 256, n)),
]
CONDITIONS = [
    Expression("n % 3 <> 0", lambda n: n % 3 != 0),
    Expression("n::UTINYINT < 18", lambda n: _unless(not 0 <= n < 256, n < 18)),
]
DELETE_WHEN = Expression("n::UTINYINT % 3 = 0", lambda n: _unless(not 0 <= n < 256, n % 3 == 0))
STORED = [{"tag": "old", "k": 1, "n": 100}, {"tag": "old", "k": 2, "n": 200}, {"tag": "old", "k": 9, "n": 900}]
"""The rows that a keyed table has before the run."""


# The engine and the model both call these, as they are the pipeline's own code.


def reshape(record):
    n = record["n"] or 0
    if n == 29:
        raise KeyError("a bug")
    if n % 6 == 5:
        raise TransformError("refused", reason="own")
    return None if n % 6 == 4 else {**record, "n": n + 3}


def refuse_in_batch(records):
    if any(record["n"] and record["n"] % 4 == 0 for record in records):
        raise TransformError("refused", reason="batch")


def refuse_in_sink(record):
    if record["tag"].endswith(("1", "4")):
        raise LoadError("refused", reason="sink")


def look_up(keys):
    """It knows no key 0, refuses 3, and gives 4 an answer that is no number."""
    if 3 in keys:
        raise TransformError("refused", reason="lookup")
    return {key: "x" if key == 4 else key * 10 for key in keys if key != 0}
