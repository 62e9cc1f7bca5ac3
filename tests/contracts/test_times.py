import random
import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, timezone

import pytest

from tests.contracts.support import Refused, field, read


def moments(seed, count=500):
    rng = random.Random(seed)
    for _ in range(count):
        zone = timezone(timedelta(minutes=rng.randrange(-14 * 60, 14 * 60, 15)))
        moment = datetime(1000, 1, 2, tzinfo=zone) + timedelta(microseconds=rng.randrange(25 * 10**16))
        yield rng, moment


def refusals(results):
    assert all(isinstance(result, Refused) for result in results), results
    return [result.message.split('" ', 1)[1] for result in results]


@pytest.mark.parametrize("format_", ["default", "any"])
def test_iso_is_read_as_python_reads_it(format_):
    texts = []
    for rng, moment in moments(1, 3000):
        spelt = moment.replace(tzinfo=rng.choice([None, moment.tzinfo, UTC]))
        text = spelt.isoformat(rng.choice("T "), rng.choice(["minutes", "seconds", "milliseconds", "microseconds"]))
        text = rng.choice([text, text.replace("+00:00", "Z"), text[:10], f" {text}\t"])
        if rng.random() < 0.3:
            place = rng.choice([n for n, char in enumerate(text[:20]) if char.isdigit()][4:])
            text = text[:place] + rng.choice("0123456789") + text[place + 1 :]
        texts.append(text)

    def oracle(text):
        try:
            moment = datetime.fromisoformat(text.strip())
        except ValueError:
            return None
        return moment if moment.tzinfo else moment.replace(tzinfo=UTC)

    got = [None if isinstance(each, Refused) else each for each in read(field("datetime", format=format_), texts)]
    assert [(text, each) for text, each in zip(texts, got, strict=True) if each != oracle(text)] == []


@pytest.mark.parametrize(
    "pattern",
    ["%d.%m.%Y", "%Y%m%d%H%M%S", "%m/%d/%Y %I:%M %p", "%a, %d %b %Y %H:%M:%S %z", "%B %d, %Y", "%Y-%j %H:%M:%S.%f"],
)
def test_a_format_is_read_as_python_reads_it(pattern):
    texts = [moment.strftime(pattern) for _, moment in moments(pattern)]
    expected = [datetime.strptime(text, pattern) for text in texts]
    assert read(field("datetime", format=pattern), texts) == [
        m if m.tzinfo else m.replace(tzinfo=UTC) for m in expected
    ]


@pytest.mark.parametrize("type_", ["date", "datetime"])
@pytest.mark.parametrize("format_", ["default", "any", "%Y-%m-%d"])
def test_what_duckdb_would_take_is_no_date(type_, format_):
    texts = ["epoch", "infinity", "25-01-02", "0000-01-01", "2026-02-30", "2026-01-01 (BC)", "12026-01-01", "44377"]
    texts += ["2026-01-01T24:00:00", "2026-01-01T10:00+99:99", "2026-01-01 10:00:00 Europe/Rome", "2026-01-01x"]
    refusals(read(field(type_, format=format_), texts))


def test_messages_name_the_fault():
    assert refusals(read(field("date"), ["01.02.2026", "2026-02-30", "44377", "2026-01-01 10:00"])) == [
        "is not a valid date; the agreed format is YYYY-MM-DD",
        "is not a valid date",
        "is a plain number, not a date",
        "has a time of day; the agreed format is a date alone",
    ]
    assert refusals(read(field("date", format="%d.%m.%Y"), ["2026-02-01", "1.2.26"])) == 2 * [
        "is not a valid date; the agreed format is DD.MM.YYYY"
    ]
    assert refusals(read(field("datetime"), ["2026-01-01T10:00:00.1234567"])) == ["is more precise than a microsecond"]


def test_offsets_in_their_spellings():
    texts = ["2026-01-01T10:00+01", "2026-01-01 10:00:00 +0100", "2026-01-01T09:00:00.000000000Z"]
    assert read(field("datetime"), texts) == [datetime(2026, 1, 1, 9, tzinfo=UTC)] * 3
    assert read(field("datetime", format="%Y-%m-%dT%H:%M%z"), ["2026-01-01T09:00Z"]) == read(
        field("datetime"), texts[:1]
    )


@pytest.mark.parametrize("source", ["TIMESTAMP", "TIMESTAMP WITH TIME ZONE", "TIMESTAMP_NS"])
def test_a_timestamp_is_a_date_only_at_midnight(source):
    midnight, later = read(field("date", format="%d.%m.%Y"), ["2026-01-02", "2026-01-02 00:00:01"], source)
    assert (midnight, later.rule) == (date(2026, 1, 2), "type")


@pytest.mark.parametrize("source", ["DATE", "TIMESTAMP", "TIMESTAMP_NS"])
def test_a_typed_date_is_its_midnight_in_utc(source):
    assert read(field("datetime"), ["2026-01-02"], source) == [datetime(2026, 1, 2, tzinfo=UTC)]


def test_a_number_is_a_date_only_by_its_format():
    assert read(field("date", format="%Y%m%d"), ["20260102"], "BIGINT") == [date(2026, 1, 2)]
    refusals(read(field("date"), ["20260102"], "BIGINT"))


def test_times_of_day():
    assert read(field("time"), ["10:15", " 10:15:00 ", "10:15:00Z"]) == [time(10, 15)] * 3
    assert read(field("time", format="any"), ["9:05 pm", "21:05"]) == [time(21, 5)] * 2
    assert read(field("time", format="%Hh%M"), ["9h05"]) == [time(9, 5)]
    refusals(read(field("time"), ["24:00", "10:15+01:00", "2026-01-01 10:15:00"]))


def test_any_takes_the_order_that_the_column_proves():
    column = field("date", format="any")
    assert read(column, ["06/02/2025", "13/02/2025"]) == [date(2025, 2, 6), date(2025, 2, 13)]
    assert read(column, ["6/2/2025", "2/13/2025"]) == [date(2025, 6, 2), date(2025, 2, 13)]
    assert read(field("datetime", format="any"), ["2/13/2025 1:05 PM", "2/3/2025 9:00:30"]) == [
        datetime(2025, 2, 13, 13, 5, tzinfo=UTC),
        datetime(2025, 2, 3, 9, 0, 30, tzinfo=UTC),
    ]


@pytest.mark.parametrize("other", ["07/03/2025", "2025-02-13", "13.02.2025", "31/02/2025", "02/02/2025"])
def test_any_never_guesses(other):
    (fault,) = refusals(read(field("date", format="any"), ["06/02/2025", other])[:1])
    assert fault.startswith("is ambiguous")


def test_any_refuses_a_column_with_both_orders():
    assert len(refusals(read(field("date", format="any"), ["13/02/2025", "02/13/2025", "06/02/2025"]))) == 3


def test_any_takes_spellings_with_one_reading():
    texts = ["2025/2/6", "20250206", "6 Feb 2025", "06-FEB-2025", "February 6, 2025", "6. February 2025"]
    assert read(field("date", format="any"), texts) == [date(2025, 2, 6)] * len(texts)
    assert read(field("date", format="any"), ["02/02/2025"]) == [date(2025, 2, 2)]
    refusals(read(field("date", format="any"), ["13/02/25", "6 Feb 25", "06022025"]))


def test_spaces_around_a_damaged_time_change_nothing():
    def damaged(text):
        return {text[:n] + char + text[n + 1 :] for n in range(len(text)) for char in "4 .+-:TZ"}

    texts = sorted({twice for once in damaged("2026-11-12 23:14:15") for twice in damaged(once)})
    column = field("datetime")
    quick, padded = read(column, texts), read(column, [f" {text}" for text in texts])
    assert [text for text, a, b in zip(texts, quick, padded, strict=True) if a != b] == []


@pytest.mark.parametrize("text", ["2026-11-21T10:30:45", "2026-11-21 10:30:45"])
def test_no_other_spelling_passes_for_a_time_to_the_second(text):
    characters = "0249 \t\v-+:.TZé"
    pairs = [first + second for first in characters for second in characters]
    texts = [text[:place] + pair + text[place + 2 :] for place in range(len(text) - 1) for pair in pairs]

    def expected(spelt):
        iso = re.fullmatch(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d|Z| ?[+-]\d\d)?", spelt := spelt.strip(" \t"))
        with suppress(ValueError):
            moment = iso and datetime.fromisoformat(spelt)
            return moment and moment.replace(tzinfo=moment.tzinfo or UTC)

    results = read(field("datetime"), texts)
    assert [None if isinstance(result, Refused) else result for result in results] == list(map(expected, texts))
