"""How violations are grouped, and compared with those of earlier revisions."""

import re

import pytest

from etl_defs.portal import workflow
from etl_defs.portal.store.results import marks_between
from tests.portal.team import BAD_DATE, JOURNAL, RENT_ROLL, UNKNOWN_ACCOUNT, change_contract, file, run_jobs, signed_in

OUT_BY_FIVE = JOURNAL.replace("-1250.00", "-1245.00")


def changes(delivery):
    return {name: count for name, count in delivery.revision.result["changes"].items() if count}


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        (OUT_BY_FIVE, JOURNAL.replace("-1250.00,A-01,Rent", "-1249.00,A-01,Rent again"), {"remaining": 1}),
        (OUT_BY_FIVE, JOURNAL.replace("-238.00", "-233.00"), {"fixed": 1, "new": 1}),
        (BAD_DATE, BAD_DATE.replace("02-30", "02-31").replace("text\n", "text\n\n"), {"remaining": 1}),
        (BAD_DATE, JOURNAL.replace("2026-03-02,1200", "soon,1200"), {"fixed": 1, "new": 1}),
    ],
    ids=["another amount", "another entry", "the same cell", "another cell"],
)
def test_a_violation_remains_until_what_it_is_about_is_right(team, before, after, expected):
    assert changes(team.replace(team.checked(before), after)) == expected


def test_a_violation_of_no_row_remains_when_its_amount_changes(team):
    change_contract(", any_value(_source) AS _source, max(_line) AS _line", "")
    change_contract("    column: amount\n", "")
    change_contract("of entry {entry} ", "")
    assert changes(team.replace(team.checked(OUT_BY_FIVE), JOURNAL.replace("-1250", "-1249"))) == {"remaining": 1}


def test_a_duplicate_of_several_columns_remains_when_its_lines_move(team):
    change_contract("primaryKey: [unit]", "primaryKey: [unit, rent]")
    delivery, twice = team.uploaded(), RENT_ROLL + "A-01,1250.00\n"
    for text in (twice, twice.replace("rent\n", "rent\n\n").replace(".00", "")):
        workflow.add_files(team.provider, delivery, [file("rent_roll.csv", text)])
        run_jobs(delivery)
    assert changes(delivery) == {"remaining": 1}


def test_violations_that_were_not_checked_again_are_remembered(team):
    delivery = team.checked(UNKNOWN_ACCOUNT.replace("-1250.00", "-1245.00"))
    assert changes(team.replace(delivery, BAD_DATE)) == {"new": 1, "unchecked": 2}
    assert changes(team.replace(delivery, BAD_DATE.replace("amount", "sum"))) == {"new": 1, "unchecked": 3}
    assert changes(team.replace(delivery, UNKNOWN_ACCOUNT)) == {"fixed": 3, "remaining": 1}
    fixed = signed_in(team.provider).get(f"/deliveries/{delivery.pk}/violations/", {"group": "fixed"}).text
    assert "differ by 5.00" in fixed and "2026-02-30" in fixed


def test_one_odd_value_does_not_hide_among_many_of_another_cause(team):
    commas = 'E3,2026-03-20,1200,"1,50",,\n' * 300
    delivery = team.checked(f"{JOURNAL}{commas}E4,2026-03-21,1200,n/a,,\n{commas}")
    page = signed_in(team.provider).get(f"/deliveries/{delivery.pk}/").text
    groups = re.findall(r'<details class="group".*?<b>(.*?)</b>.*?(\d+) error', page, re.S)
    assert groups == [("Decimal comma", "600"), ("Unreadable value", "1")]
    assert "&quot;n/a&quot;" in page


def test_a_whole_number_in_a_message_is_part_of_its_subject(team):
    change_contract("SELECT entry, abs", "SELECT 'A1' AS centre, entry[2:]::INTEGER AS entry, abs")
    change_contract("GROUP BY entry", "GROUP BY bookings.entry")
    change_contract("entry {entry}", "entry {entry} of {centre}")
    delivery = team.replace(team.checked(OUT_BY_FIVE), JOURNAL.replace("-238.00", "-233.00"))
    assert changes(delivery) == {"fixed": 1, "new": 1}


def test_the_page_calls_a_column_as_the_file_does(team):
    change_contract("{name: booked_on, type: date, con", '{name: booked_on, "etl:aliases": [Datum], type: date, con')
    delivery = team.checked(BAD_DATE.replace("booked_on", "Datum"))
    page = signed_in(team.provider).get(f"/deliveries/{delivery.pk}/").text
    assert "column Datum</span>" in page and ">Datum</th>" in page


def test_a_violation_marks_its_row_when_a_column_is_named_like_duckdbs_row_number(team):
    change_contract("{name: text,", "{name: file_row_number,")
    result = team.checked(BAD_DATE.replace("text", "file_row_number")).revision.result
    assert [mark["row"] for mark in marks_between(result["folder"], "journal", 0, 10)] == [2]
