from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from ruamel.yaml import YAML

from etl_defs.deliveries import DeliveredFile, check_delivery, load_contract
from etl_defs.deliveries.contract.infer import infer_contract
from etl_defs.files import FileRefused
from etl_defs.files.formats.xlsx.writer import Sheet, write_workbook


@pytest.fixture
def write(tmp_path):
    def write(name, text, encoding="utf-8"):
        (tmp_path / name).write_text(text, encoding=encoding)
        return tmp_path / name

    return write


def sources(*paths, **options):
    return YAML(typ="safe").load(infer_contract(paths, **options))["sources"]


def fields(path, **options):
    return {field.pop("name"): field for field in sources(path, **options)[0]["schema"]["fields"]}


def accepted(*paths, **options):
    """The rows of each sample, after a check against the samples' own draft."""
    contract = paths[0].with_name("contract.yaml")
    contract.write_text(infer_contract(paths, **options), encoding="utf-8")
    roles_of = load_contract(contract).roles_of
    result = check_delivery(contract, [DeliveredFile(*roles_of(path.name), path, path.name) for path in paths])
    assert result.violations == []
    return {file.name: file.rows for file in result.files}


SPELLINGS = [
    (["1", "-20"], {"type": "integer"}),
    (["0420", "8400"], {"type": "string"}),
    (["4111111111111111", "1"], {"type": "string"}),
    (["+4930123", "+4930124"], {"type": "string"}),
    (["1E5", "2E3"], {"type": "string"}),
    (["1.5", "2"], {"type": "number"}),
    (["840,5", "2"], {"type": "number", "decimalChar": ","}),
    (["1.250,00", "3"], {"type": "number", "decimalChar": ",", "groupChar": "."}),
    (["1,250.00", "3"], {"type": "number", "groupChar": ","}),
    (["1 250,00", "3"], {"type": "number", "decimalChar": ",", "groupChar": " "}),
    (["1.250", "3"], {"type": "string"}),
    (["1,5", "1.5"], {"type": "string"}),
    (["TRUE", "false"], {"type": "boolean"}),
    (["2026-02-01", ""], {"type": "date"}),
    (["2026-02-01", "2026-02-30"], {"type": "string"}),
    (["2026-02-01", "2026-02-01 08:15"], {"type": "datetime"}),
    (["08:15", "23:00:01"], {"type": "time"}),
    (["01.02.2026", "13.02.2026"], {"type": "date", "format": "%d.%m.%Y"}),
    (["2/1/2026", "2/13/2026"], {"type": "date", "format": "%m/%d/%Y"}),
    (["13.02.2026 08:15", ""], {"type": "datetime", "format": "%d.%m.%Y %H:%M"}),
    (["1 May 2026", "2 Feb 2026"], {"type": "date", "format": "%d %b %Y"}),
    (["01/02/2026", "03/04/2026"], {"type": "string"}),
    (["13.02.26", "14.02.26"], {"type": "string"}),
]


@pytest.mark.parametrize(("values", "field"), SPELLINGS)
def test_a_type_is_drafted_only_where_the_values_have_one_reading(write, values, field):
    assert fields(write("a.csv", "x;y\n" + "".join(f"{value};z\n" for value in values)))["x"] == field


def test_a_draft_accepts_every_spelling(write):
    rows = [[f"c{n}" for n in range(len(SPELLINGS))], *zip(*(values for values, _ in SPELLINGS), strict=True)]
    assert accepted(write("a.csv", "".join(";".join(row) + "\n" for row in rows))) == {"a.csv": 2}


def test_an_ambiguous_date_is_left_to_the_reader(write):
    assert '"%d/%m/%Y" or "%m/%d/%Y". Which is it?' in infer_contract([write("a.csv", "due\n01/02/2026\n")])


def test_other_columns_show_the_decimal_mark(write):
    assert fields(write("a.csv", "x;y\n1.250;0,5\n"))["x"] == {"type": "number", "decimalChar": ",", "groupChar": "."}


def test_a_code_is_text_even_without_a_leading_zero(write):
    assert fields(write("a.csv", "account,units\n4100,2\n")) == {
        "account": {"type": "string"},
        "units": {"type": "integer"},
    }


@pytest.mark.parametrize(
    "text",
    [
        "Rents, March\n\nunit;rent\nA;1,5\nB;2,5\nC;3,5\n",
        "Rents,\nClient:,Acme\nunit,rent\nA,1\n",
        "Client,Acme\nPeriod,2026\n\nunit,rent\nA,1\nB,2\n",
        "sep=|\nunit|rent\nA|1\n",
        "unit\trent\nA\t1\nB\t2\tsurplus\nC\t3\n",
        "unit,rent\nA,free\n\nB,free\n",
        "unit,rent,\nA,\nB,\n",
        "unit;rent\n",
    ],
)
def test_the_header_is_found_beneath_titles(write, text):
    assert list(fields(write("a.csv", text))) == ["unit", "rent"]


def test_samples_of_one_subject_share_a_source(write):
    paths = [
        write("Journal 2026-01.csv", "n\n1\n"),
        write("Journal 2026-02.csv", "n\n1.5\n"),
        write("journal_lines.jsonl", '{"n": 1, "tags": ["x"], "ok": true}\n'),
        write("2026 [final].csv", ',"a: b",null,x,x,_line,"two\nlines",#\\\n0,1,2,3,4,5,6,7\n'),
    ]
    journal, *others = sources(*paths)
    assert (journal["role"], journal["multiple"], len(others)) == ("journal", True, 2)
    assert journal["schema"]["fields"] == [{"name": "n", "type": "number"}]
    assert accepted(*paths) == {path.name: 1 for path in paths}


def test_workbooks_and_parquet_keep_their_types(tmp_path):
    row = {
        "unit": "007",
        "rent": Decimal("1.250"),
        "from": date(2026, 2, 1),
        "at": datetime(2026, 2, 1, 8, tzinfo=UTC),
        "let": True,
    }
    book, parquet = tmp_path / "book.xlsx", tmp_path / "table.parquet"
    write_workbook(book, [Sheet("Notes", ["Read me"]), Sheet("Rents", list(row), [list(row.values())], header_row=3)])
    pq.write_table(pa.Table.from_pylist([row | {"tags": ["x"], "more": {"k": 1}, "share": 1e-7}]), parquet)
    for path in (book, parquet):
        assert [f["type"] for f in fields(path).values()][:5] == ["string", "number", "date", "datetime", "boolean"]
    assert sources(book)[0]["dialect"] == {"sheetName": "Rents"}
    assert accepted(book, parquet) == {"book.xlsx": 1, "table.parquet": 1}


def test_another_encoding_must_be_given(write):
    path = write("a.csv", "größe\n1\n", "windows-1252")
    with pytest.raises(FileRefused, match="declare its encoding"):
        infer_contract([path])
    assert accepted(path, encoding="windows-1252") == {"a.csv": 1}
