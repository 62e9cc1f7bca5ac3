"""Whatever is read in bulk has the value that SQL gives it, and the usual spellings are read in bulk."""

import sys
import unicodedata
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from random import Random

import pyarrow as pa
import pytest

from etl_defs.contracts import Column, convert
from etl_defs.contracts.bulk import shortcut_for
from tests.contracts.support import database

GERMAN = {"decimal_char": ",", "group_char": "."}
STRAYS = [*"0123456789" * 2, *"-+.,:' /TZex_\t\0", "\u00a0", "\u2212", "\u0663", "\u00e0", "00", "000", ""]


def in_bulk(column, cells):
    """For each cell, whether the shortcut holds, and its value by the shortcut and by SQL, as text."""
    shortcut, db = shortcut_for(column), database()
    texts = pa.array(["first", *cells], pa.string())[1:]
    db.connection.register("cells", pa.table({"cell": texts, "result": shortcut.read(texts)}))
    quick, slow = shortcut.value("result", "cell"), convert(column, "cell", "VARCHAR", "typed").value
    assert len(set(db.columns(f"SELECT {quick} AS quick, {slow} AS slow FROM cells").values())) == 1
    return db.rows(f"SELECT {shortcut.holds('result', 'cell')}, ({quick})::VARCHAR, ({slow})::VARCHAR FROM cells")


def assert_agrees(column, usual, rng):
    def mutated(text):
        start = rng.randint(0, len(text))
        return text[:start] + rng.choice(STRAYS) + text[start + rng.choice([0, 1, 1, 1, 2]) :]

    odd = [mutated(rng.choice(usual)) for _ in range(3000)]
    cells = [*usual, *odd, *map(mutated, odd[:1000]), "", None, "-", "."]
    results = in_bulk(column, cells)

    assert [cell for cell, (holds, _, _) in zip(usual, results, strict=False) if not holds] == []
    assert [(cell, each) for cell, each in zip(cells, results, strict=True) if each[0] and each[1] != each[2]] == []


@pytest.mark.parametrize("marks", [{}, GERMAN, {"group_char": ","}, {"group_char": "'"}, {**GERMAN, "group_char": " "}])
@pytest.mark.parametrize(
    "type_", ["BIGINT", "SMALLINT", "UBIGINT", "DECIMAL(18,2)", "DECIMAL(5,3)", "DECIMAL(38,9)", "DOUBLE"]
)
def test_numbers(type_, marks):
    column, rng = Column("n", type_, **marks), Random(type_)
    scale = 6 if type_ == "DOUBLE" else column.type.scale
    punctuation = str.maketrans({".": column.decimal_char, ",": column.group_char})

    def number():
        digits = rng.randrange(10 ** rng.randint(0, 18 - scale))
        fraction = f".{rng.randrange(10**9):09}"[: 1 + places] if (places := rng.randint(0, scale)) else ""
        return f"{rng.choice(['', '-'])}{digits:{rng.choice(['', ','])}}{fraction}".translate(punctuation)

    assert_agrees(column, [number() for _ in range(300)], rng)


@pytest.mark.parametrize(
    ("type_", "format_", "written"),
    [
        ("DATE", None, "%Y-%m-%d"),
        ("DATE", "%d.%m.%Y", "%d.%m.%Y"),
        ("DATE", "%Y%m%d", "%Y%m%d"),
        ("TIMESTAMP", "%m/%d/%Y %H:%M", "%m/%d/%Y %H:%M"),
        ("TIMESTAMP", "%Y-%m-%d %S", "%Y-%m-%d %S"),
        ("TIMESTAMP", None, "%Y-%m-%d"),
        ("TIMESTAMP", None, "%Y-%m-%dT%H:%M:%S-03:30"),
        *(
            ("TIMESTAMP WITH TIME ZONE", None, f"%Y-%m-%d{clock}")
            for clock in (" %H:%M", "T%H:%MZ", "T%H:%M+02:00", " %H:%M:%S", "T%H:%M:%S.%fZ", " %H:%M:%S.125+01")
        ),
    ],
)
def test_dates_and_times(type_, format_, written):
    rng = Random(written)
    moments = [datetime(1000, 1, 1) + timedelta(days=rng.random() * 3_287_000) for _ in range(200)]
    moments += [datetime(year, 2, 28, 23, 59, 59) for year in (1900, 2000, 2023, 2024)] * 25
    assert_agrees(Column("at", type_, format=format_), [moment.strftime(written) for moment in moments], rng)


@pytest.mark.parametrize("options", [{}, {"keeps_empty": True}, {"default": "x", "required": True}])
def test_no_text_with_a_space_at_an_end_passes_as_it_is(options):
    spaces = [chr(code) for code in range(sys.maxunicode) if unicodedata.category(chr(code)) == "Zs"]
    cells = [text for space in [*spaces, *"\0\t\r\n"] for text in (space, f"{space}a", f"a{space}")]
    column = Column("name", "VARCHAR", **options)

    assert not any(holds for holds, _, _ in in_bulk(column, cells))
    assert_agrees(column, ["a", "Müller, Hans", "Zoë", "two\nlines"], Random(0))


@pytest.mark.parametrize(("type_", "marker"), [("BIGINT", "-999"), ("DATE", "9999-12-31"), ("VARCHAR", "n/a")])
def test_a_marker_for_a_missing_value_is_no_value(type_, marker):
    assert in_bulk(Column("x", type_, missing_values=("", marker)), [marker])[0][::2] == (False, None)


def test_values_are_those_that_python_reads():
    def read(column, text):
        return shortcut_for(column).read(pa.array([text])).to_pylist()[0]

    assert read(Column("n", "DECIMAL(18,2)", **GERMAN), "-1.234.567,8") == Decimal("-1234567.8")
    assert read(Column("at", "TIMESTAMP WITH TIME ZONE"), "1969-12-31T23:30:00.25-05:30") == datetime(
        1969, 12, 31, 23, 30, 0, 250_000, timezone(-timedelta(hours=5.5))
    ).astimezone(UTC)


@pytest.mark.parametrize("type_", ["BIGINT", "DECIMAL(9,2)", "DOUBLE", "DATE", "TIMESTAMP", "VARCHAR"])
@pytest.mark.parametrize("cells", [[], [None], [""], ["", None, "-"]])
def test_a_column_without_values(type_, cells):
    results = in_bulk(Column("x", type_, **GERMAN), cells)
    assert len(results) == len(cells)
    assert all(quick == slow for holds, quick, slow in results if holds)
