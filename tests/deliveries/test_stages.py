"""The example contract through its stages, with each class of error."""

import json
from decimal import Decimal

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq

from etl_defs.deliveries import Omission
from etl_defs.deliveries.results import workbook as violations_workbook
from tests.deliveries.helpers import check, check_ledger, messages, places, rows, table, verdict

BAD_DATE = ("journal.csv", "E2,2026-03-03,4100", "E2,03.03.2026,4100")


def written(folder):
    return sorted(str(path.relative_to(folder / "out")) for path in (folder / "out").rglob("*") if path.is_file())


def test_a_clean_delivery_goes_through_every_stage(tmp_path):
    stages = []
    result = check_ledger(tmp_path, on_stage=lambda stage, milliseconds: stages.append((stage, milliseconds)))
    assert verdict(result) == ("VALIDATED", "ok", None)
    assert stages == list(result.durations.items())
    assert list(result.durations) == ["PARSED", "TRANSFORMED", "VALIDATED"]
    assert {(t.status, t.validation) for t in result.transformers} == {("TRANSFORMED", "checked")}
    assert {rule.status for rule in result.rules} == {"passed"}
    assert result.report["status"] == "success"
    assert list(result.model_dump()) == [
        *("stage", "health", "errorClass", "files", "transformers", "rules", "violationCount", "violations", "report")
    ]
    bookings = rows(tmp_path, "entities/bookings", "account", "category", "amount", "_source", "_file", "_line")
    assert bookings[3] == ("4100", "rent", Decimal("-840.50"), "journal", "journal.csv", 5)
    assert rows(tmp_path, "entities/units", "rent", "area_m2") == [(Decimal("1250.00"), 96), (Decimal("840.50"), 61)]


def test_format_errors_are_collected_and_stop_the_later_stages(tmp_path):
    edits = BAD_DATE, ("journal.csv", "0620,D,238.00", "0620,X,1.005"), ("vat.csv", "38.00", "abc")
    result = check_ledger(tmp_path, *edits, keep_delivered=True)
    assert verdict(result) == ("UPLOADED", "blocked", "format")
    assert places(result) == [
        ("journal.csv", 5, "booked_on", "03.03.2026"),
        ("journal.csv", 6, "side", "X"),
        ("journal.csv", 6, "amount", "1.005"),
        ("vat.csv", 2, "vat", "abc"),
    ]
    assert messages(result)[-1] == 'Column "vat": value "abc" is not a valid number'
    assert [(file.status, file.rows) for file in result.files] == [("ERROR", 6), ("PARSED", 2), ("ERROR", 1)]
    assert {part.status.lower() for part in [*result.transformers, *result.rules]} == {"pending"}
    assert rows(tmp_path, "sources/journal", "_line") == [(2,), (3,), (4,), (7,)]
    assert rows(tmp_path, "delivered/journal", "_line", "amount")[3:5] == [(5, "840.50"), (6, "1.005")]

    report = result.report
    assert (report["status"], report["rejected"]) == ("partial", 3)
    assert report["rejectedReasons"] == {"booked_on:type": 1, "side:enum": 1, "vat:type": 1}
    assert not any(value in json.dumps(report) for value in ("03.03.2026", '"abc"', '"1.005"'))


def test_a_value_that_does_not_fit_its_target_is_told_at_its_cell(tmp_path):
    result = check_ledger(tmp_path, ("rent_roll.csv", "61 m2", "61.5 m2"))
    assert verdict(result) == ("PARSED", "blocked", "format")
    assert places(result) == [("rent_roll.csv", 3, "area", "61.5 m2")]
    assert [t.status for t in result.transformers] == ["TRANSFORMED", "ERROR", "TRANSFORMED"]
    assert "transformers/rent-roll-to-units.parquet" not in written(tmp_path)


def test_content_errors_come_before_warnings_and_point_at_delivered_cells(tmp_path):
    result = check_ledger(
        tmp_path,
        ("rent_roll.csv", "840,50", "1.840,50"),
        ("journal.csv", "0620", "620"),
        ("journal.csv", "2026-03-17,1200,C,238.00", "2026-04-01,1200,C,-238.0"),
        ("vat.csv", "E3", "E9"),
    )
    assert verdict(result) == ("VALIDATED", "blocked", "content")
    assert [(v.rule, v.severity, v.role, v.line, v.column, v.value) for v in result.violations] == [
        ("minimum", "error", "journal", 7, "amount", "-238.0"),
        ("account-mapped", "error", "journal", 6, "account", "620"),
        ("in-period", "error", "journal", 7, "booked_on", "2026-04-01"),
        ("entries-balance", "error", "journal", 6, None, None),
        ("vat-entry-known", "error", "vat", 2, "entry", "E9"),
        ("rent-as-agreed", "warning", "rent_roll", 3, "rent", "1.840,50"),
    ]
    assert messages(result)[3] == "Debits and credits of entry E3 differ by 476.00"
    assert [t.validation for t in result.transformers] == ["error", "checked", "checked"]
    assert result.report["ok"]
    assert (
        check_ledger(tmp_path, ("rent_roll.csv", "840,50", "1.840,50"), out=None).violations == result.violations[-1:]
    )


def test_a_warning_does_not_block(tmp_path):
    assert verdict(check_ledger(tmp_path, ("rent_roll.csv", "840,50", "1.840,50"))) == ("VALIDATED", "warning", None)


def test_an_optional_source_may_be_absent(tmp_path):
    result = check_ledger(tmp_path, without=["vat.csv"])
    assert verdict(result) == ("VALIDATED", "ok", "not_applicable")
    skipped = result.transformers[2]
    assert (skipped.status, skipped.validation, skipped.reason) == ("SKIPPED", "checked", "missing_optional_source")
    assert [rule.status for rule in result.rules] == [*["passed"] * 4, "not_applicable"]
    assert result.omissions == [Omission(role="vat")]
    assert not any("vat" in name for name in written(tmp_path))


def test_a_required_source_may_not(tmp_path):
    result = check_ledger(tmp_path, ("vat.csv", "38.00", "abc"), without=["journal.csv"])
    assert verdict(result) == ("CREATED", "blocked", "format")
    assert [file.status for file in result.files] == ["MISSING", "PARSED", "ERROR"]


def test_a_missing_catalogue_stops_everything(tmp_path):
    result = check_ledger(tmp_path, BAD_DATE, without=["account_map.csv"])
    assert verdict(result) == ("UPLOADED", "blocked", "system")
    assert messages(result) == ['The catalogue "account_map" is missing: there is no file account_map.csv.']
    assert {file.status for file in result.files} == {"PENDING"}
    assert (result.report["status"], result.report["error"]["nodeId"]) == ("failed", "catalogue.account_map")


def test_only_the_detail_quotes_a_broken_catalogue(tmp_path):
    result = check_ledger(tmp_path, ("account_map.csv", "1200,bank", "S3CRET,a\nS3CRET,b"))
    [violation] = result.violations
    assert (violation.class_, "line 4" in violation.message, "S3CRET" in violation.detail) == ("system", True, True)
    sheet = list(openpyxl.load_workbook(tmp_path / "out/violations.xlsx").active.values)
    assert "S3CRET" not in f"{violation.message} {result.report} {sheet}"


def test_a_broken_rule_keeps_what_was_found_before_it(tmp_path):
    broken = ("contract.yaml", "FROM bookings GROUP BY", "FROM vat_options GROUP BY")
    result = check_ledger(tmp_path, broken, ("journal.csv", "0620", "620"))
    assert verdict(result) == ("TRANSFORMED", "blocked", "system")
    assert [rule.status for rule in result.rules] == ["violated", "passed", "error", "pending", "pending"]
    assert messages(result)[0].startswith('The rule references an unknown table "vat_options"')
    assert rows(tmp_path, "violations", "class", "rule") == [
        ("system", "entries-balance"),
        ("content", "account-mapped"),
    ]


def test_every_violation_is_kept_and_the_workbook_says_where_it_ends(tmp_path, monkeypatch):
    monkeypatch.setattr(violations_workbook, "WORKBOOK_ROWS", 120)
    result = check_ledger(tmp_path, ("vat.csv", "E3,38.00\n", "E3,=1+1\n" * 150))
    assert (result.violation_count, len(result.violations)) == (150, 100)
    assert rows(tmp_path, "violations", "line") == [(line,) for line in range(2, 152)]
    sheet = openpyxl.load_workbook(tmp_path / "out/violations.xlsx").active
    assert (sheet["F2"].value, sheet["F2"].data_type) == ("=1+1", "s")
    assert sheet["G122"].value.startswith("This sheet lists 120 of 150 violations: the first 120 of each kind.")


def test_one_large_group_leaves_room_for_the_others_in_the_workbook(tmp_path, monkeypatch):
    monkeypatch.setattr(violations_workbook, "WORKBOOK_ROWS", 21)
    contract = {"sources": [{"role": "data", "schema": table("a:integer", "b:integer", "c:date")}]}
    check(tmp_path, contract, {"data.csv": "a,b,c\n" + "x,1,\n" * 200 + "1,y,\n" * 50 + "1,1,z\n"})
    book = openpyxl.load_workbook(tmp_path / "out/violations.xlsx")
    *listed, _notice = book["Violations"].iter_rows(min_row=2, values_only=True)
    assert [row[3] for row in listed] == [*range(2, 12), *range(202, 212), 252]
    groups = [(row[3], row[5], row[6]) for row in book["Summary"].iter_rows(min_row=2, values_only=True)]
    assert groups == [("a", 200, 10), ("b", 50, 10), ("c", 1, 1)]


def test_a_huge_value_is_cut_for_people_and_kept_whole_in_parquet(tmp_path):
    value = "x" * 1_000_000
    result = check(tmp_path, {"sources": [{"role": "data", "schema": table("n:integer")}]}, {"data.csv": f"n\n{value}"})
    assert result.violations[0].value == "x" * 1997 + "..."
    assert len(result.model_dump_json()) < 20_000
    assert openpyxl.load_workbook(tmp_path / "out/violations.xlsx").active["F2"].value == result.violations[0].value
    assert rows(tmp_path, "violations", "value") == [(value,)]


def test_no_earlier_result_passes_for_this_one(tmp_path):
    check_ledger(tmp_path)
    pq.write_table(pa.table({"own": [1]}), tmp_path / "out/entities/own.parquet")
    check_ledger(tmp_path, BAD_DATE)
    assert [name for name in written(tmp_path) if name.startswith("entities")] == ["entities/own.parquet"]
    result = check_ledger(tmp_path, ("contract.yaml", "approval", "aproval"))
    assert messages(result) == ['contract.yaml, line 4: Unknown key "aproval". Did you mean "approval"?']
    assert written(tmp_path) == ["entities/own.parquet", "violations.parquet", "violations.xlsx"]
    assert rows(tmp_path, "violations", "class") == [("system",)]


def test_out_never_replaces_a_file_of_the_users(tmp_path):
    (tmp_path / "out/sources").mkdir(parents=True)
    (tmp_path / "out/sources/journal.parquet").write_text("mine")
    assert check_ledger(tmp_path).error_class == "system"
    assert (tmp_path / "out/sources/journal.parquet").read_text() == "mine"


def test_staging_on_s3_gives_the_same_result(tmp_path, s3_bucket, monkeypatch):
    edits = ("journal.csv", "0620", "620"), ("rent_roll.csv", "840,50", "1.840,50")
    local = check_ledger(tmp_path, *edits)
    monkeypatch.setenv("ETL_STAGING", f"{s3_bucket}/staging")
    assert check_ledger(tmp_path, *edits).violations == local.violations != []
