"""Files, their roles, and the constraints of their schemas."""

import csv
import random
from datetime import date
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq

from etl_defs.deliveries import DeliveredFile, check_delivery
from tests.deliveries.helpers import check, messages, money, places, rows, table, verdict


def one_source(*fields, schema=None, **source):
    return {"sources": [{"role": "data", "schema": table(*fields, **schema or {}), **source}]}


def test_several_files_are_one_table_with_the_widest_scale(tmp_path):
    contract = one_source("id:integer", "rate:number", schema={"primaryKey": "id"}, multiple=True, match="*.csv")
    result = check(tmp_path, contract, {"a.csv": "id,rate\n1,0.5\n", "B.CSV": "rate;id\n0.12345;2\n\n7;01\n"})
    assert places(result) == [("a.csv", 2, "id", "1")]
    assert rows(tmp_path, "entities/data", "rate", "_file", "_line") == [
        (Decimal("0.5"), "a.csv", 2),
        (Decimal("0.12345"), "B.CSV", 2),
        (Decimal(7), "B.CSV", 4),
    ]


def test_a_required_source_needs_a_row_unless_it_says_otherwise(tmp_path):
    result = check(tmp_path, one_source("id"), {"data.csv": "id\n\n"})
    assert verdict(result) == ("UPLOADED", "blocked", "format")
    assert messages(result) == ['"data" has no rows below its header. It needs at least 1 row']
    assert [(file.status, file.rows) for file in result.files] == [("ERROR", 0)]
    assert check(tmp_path, one_source("id", minRows=0), {"data.csv": "id\n"}).health == "ok"
    assert check(tmp_path, one_source("id", required=False), {"data.csv": "id\n"}).health == "ok"


def test_the_files_of_a_role_reach_its_fewest_rows_together(tmp_path):
    files = {"data.1": "id\n", "data.2": "id\n1\n", "data.3": "id\n2\n"}
    assert check(tmp_path, one_source("id", multiple=True, minRows=2), files).health == "ok"
    result = check(tmp_path, one_source("id", multiple=True, minRows=3), files)
    assert messages(result) == ['"data" has only 2 rows. It needs at least 3 rows']


def test_the_same_content_twice_is_refused(tmp_path):
    result = check(tmp_path, one_source("id", multiple=True), {"data.1": "id\n1\n", "data.2": "id\n1\n"})
    assert messages(result) == ["The file has the same content as data.1"]
    assert [file.status for file in result.files] == ["PARSED", "ERROR"]


def test_no_file_is_left_out_silently(tmp_path):
    result = check(tmp_path, one_source("id"), {"data.csv": "id\n1\n", "data.txt": "id\n2\n", "other.csv": "id\n3\n"})
    assert verdict(result) == ("UPLOADED", "blocked", "format")
    assert [(file.role, file.status) for file in result.files] == [
        ("data", "PARSED"),
        ("data", "ERROR"),
        (None, "ERROR"),
    ]
    files = [DeliveredFile("dta", tmp_path / "data.csv"), DeliveredFile("data", tmp_path / "gone", "sent.csv")]
    assert messages(check_delivery(tmp_path / "contract.yaml", files)) == [
        'The contract has no role "dta". Did you mean "data"?',
        "sent.csv cannot be opened: No such file or directory",
    ]


def test_a_surplus_column_is_an_error_unless_the_schema_allows_it(tmp_path):
    files = {"data.csv": "id,note\n1,x\n"}
    assert [(v.line, v.column) for v in check(tmp_path, one_source("id"), files).violations] == [(1, "note")]
    assert check(tmp_path, one_source("id", schema={"fieldsMatch": "subset"}), files).health == "ok"
    assert (
        check(tmp_path, one_source("id", "note", "n:integer", schema={"fieldsMatch": "partial"}), files).health == "ok"
    )
    assert rows(tmp_path, "sources/data", "note", "n") == [("x", None)]


BATCH = {
    "sources": [
        {
            "role": "batch",
            "encoding": "cp1252",
            "preamble": [{"name": "from", "type": "date", "format": "%Y%m%d", "row": 1, "column": 3}],
            "schema": table(money("Umsatz (€)", decimalChar=","), "Belegdatum", fieldsMatch="subset"),
        }
    ],
    "entities": [{"name": "bookings", "schema": table(money("amount"), "day:date")}],
    "transformers": [
        {
            "name": "book",
            "entity": "bookings",
            "from": "batch",
            "map": {"amount": '"Umsatz (€)"', "day": """strptime(Belegdatum || year("from"), '%d%m%Y')"""},
        }
    ],
}


def batch(start, day):
    return {
        "batch.csv": f'"EXTF";700;{start}\r\nUmsatz (€);Belegdatum;Text\r\n1,50;0102;ä\r\n2;{day};\r\n'.encode("cp1252")
    }


def test_a_preamble_cell_is_a_column_of_every_row(tmp_path):
    assert check(tmp_path, BATCH, batch("20240201", "2902")).health == "ok"
    assert rows(tmp_path, "entities/bookings", "day", "_line") == [(date(2024, 2, 1), 3), (date(2024, 2, 29), 4)]
    assert places(check(tmp_path, BATCH, batch("20250201", "2902"))) == [("batch.csv", 4, "Belegdatum", "2902")]


def test_a_bad_preamble_cell_is_told_once_at_its_own_line(tmp_path):
    assert places(check(tmp_path, BATCH, batch("Feb", "2902"))) == [("batch.csv", 1, "from", "Feb")]


def test_keys_and_ranges_are_content(tmp_path):
    references = [
        {"fields": "country", "reference": {"resource": "countries", "fields": "code"}},
        {"fields": "parent", "reference": {"fields": "id"}},
    ]
    schema = {"uniqueKeys": [["country", "name"]], "foreignKeys": references}
    contract = one_source({"name": "id", "type": "integer", "constraints": {"maximum": 4}}, "country", "name",
                          "parent:integer", schema=schema)  # fmt: skip
    contract["catalogues"] = [{"name": "countries", "path": "c.csv", "schema": table("code")}]
    data = "id,country,name,parent\n1,NA,a,\n2,NA,a,1\n3,,b,09\n4,,b,\n05, ZZ,c,\n"
    result = check(tmp_path, contract, {"data.csv": data, "c.csv": "code\nNA\n"})
    assert verdict(result) == ("VALIDATED", "blocked", "content")
    assert [(v.rule, v.line, v.value) for v in result.violations] == [
        *(("maximum", 6, "05"), ("unique", 3, None), ("foreignKey", 6, " ZZ"), ("foreignKey", 4, "09"))
    ]
    assert messages(result) == [
        'Column "id": value "5" is greater than 4',
        'Columns "country" and "name": values "NA", "a" must be unique together, but are also in line 2 of data.csv',
        'Column "country": value "ZZ" is not found as "code" in the table "countries"',
        'Column "parent": value "9" is not found as "id" in the table "data"',
    ]


def test_a_key_into_an_absent_source_is_not_applicable(tmp_path):
    key = {"fields": "unit", "reference": {"resource": "units", "fields": "unit"}}
    contract = one_source("unit", schema={"foreignKeys": [key]})
    contract["sources"].append({"role": "units", "required": False, "schema": table("unit")})
    assert verdict(check(tmp_path, contract, {"data.csv": "unit\nA\n"})) == ("VALIDATED", "ok", "not_applicable")


def test_typed_files_and_awkward_names(tmp_path):
    names = ["value", "column", "line", "file", "role", "file_row_number", 'it\'s "x"']
    pq.write_table(pa.table({name: [1.0, 2.5] for name in names}), tmp_path / "data.parquet")
    files = {"data.parquet": (tmp_path / "data.parquet").read_bytes()}
    result = check(tmp_path, one_source(*(f"{name}:integer" for name in names)), files)
    assert places(result) == [("data.parquet", 2, name, "2.5") for name in names]
    contract = one_source(*({"name": name, "constraints": {"unique": True}} for name in names))
    result = check(tmp_path, contract, {"data.tsv": "\t".join(names) + "\n" + ("\t".join("1234567") + "\n") * 2})
    assert places(result) == [("data.tsv", 3, name, str(number)) for number, name in enumerate(names, 1)]


def test_every_record_is_a_row_or_an_error_on_its_true_line(tmp_path):
    rng, files, good, bad = random.Random(3), {}, [], []
    for number in range(25):
        name, line = f"data.{number:02}", 2
        with (tmp_path / name).open("w", newline="") as file:
            quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
            writer = csv.writer(file, delimiter=rng.choice(",;\t|"), lineterminator="\r\n", quoting=quoting)
            writer.writerow(["id", "note", "units"])
            for row in range(rng.randrange(1, 30)):
                note = rng.choice(["a", 'b "c"', "d;e,f|g", *["two\nlines"] * (number % 2)])
                cells = [f"{number}-{row}", note, "7"]
                damaged = (
                    rng.choice([None] * 8 + [cells[:2], [*cells, "x"], [*cells[:2], "1.5"]]) if number % 3 else None
                )
                writer.writerow(damaged or cells)
                bad.append((name, line)) if damaged else good.append((name, line, cells[0], note))
                line += 1 + note.count("\n")
        files[name] = (tmp_path / name).read_bytes()
    result = check(tmp_path, one_source("id", "note", "units:integer", multiple=True), files)
    assert rows(tmp_path, "sources/data", "_file", "_line", "id", "note") == good
    assert rows(tmp_path, "violations", "file", "line") == bad
    assert sum(file.rows for file in result.files) == len(good) + len(bad)
