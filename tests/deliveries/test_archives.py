"""A zip archive stands for the files in it."""

import gzip

from etl_defs.deliveries.contract.infer import infer_contract
from tests.deliveries.helpers import check, messages, places, table
from tests.files.workbooks import workbook, zipped

SOURCES = [
    {"role": "stops", "match": "stops*.txt", "multiple": True, "schema": table("id:integer")},
    {"role": "routes", "schema": table("name")},
]
FEED = {"feed/stops.txt": "id\n1\n", "feed/routes.xlsx": workbook(["name"], ["A"]), "feed/.DS_Store": "?"}


def test_members_get_their_roles_by_name(tmp_path):
    files = {"feed.zip": zipped({**FEED, "stops2.txt": "id\n2\n"}), "stops3.txt.gz": gzip.compress(b"id\n3\n")}
    result = check(tmp_path, {"sources": SOURCES}, files)
    assert [(file.role, file.name, file.rows) for file in result.files] == [
        ("stops", "feed.zip/feed/stops.txt", 1),
        ("stops", "feed.zip/stops2.txt", 1),
        ("stops", "stops3.txt.gz", 1),
        ("routes", "feed.zip/feed/routes.xlsx", 1),
    ]


def test_an_error_names_the_member(tmp_path):
    members = {**FEED, "stops2.txt": "id\nx\n", "stops3.txt": FEED["feed/stops.txt"], "readme.md": "Hello"}
    result = check(tmp_path, {"sources": SOURCES}, {"feed.zip": zipped(members)})
    assert {place[:2] for place in places(result)} == {
        ("feed.zip/readme.md", None),
        ("feed.zip/stops2.txt", 2),
        ("feed.zip/stops3.txt", None),
    }


def test_other_members_may_be_ignored_but_not_a_damaged_archive(tmp_path):
    contract, feed = {"sources": SOURCES, "otherFiles": "ignore"}, zipped({**FEED, "readme.md": "Hello"})
    assert messages(check(tmp_path, contract, {"feed.zip": feed})) == []
    assert "damaged" in messages(check(tmp_path, contract, {"feed.zip": feed, "more.zip": feed[:99]}))[0]


def test_an_archive_that_is_named_after_a_role_gives_it_to_its_file(tmp_path):
    assert messages(check(tmp_path, {"sources": SOURCES[1:]}, {"routes.zip": zipped({"x.csv": "name\nA\n"})})) == []


def test_a_contract_is_drafted_from_the_members(tmp_path):
    (path := tmp_path / "feed.zip").write_bytes(zipped(FEED))
    draft = infer_contract([path])
    assert "- role: routes" in draft and "- role: stops" in draft
