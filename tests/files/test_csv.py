import pickle

import pytest

from etl_defs.contracts import Column
from etl_defs.errors import ConfigError, ExtractError
from etl_defs.files import ensure_unchanged
from etl_defs.files.formats.csv.row_check import RowCheck
from etl_defs.sql import FAULTS, LINE

ROWS = [("1", "x"), ("2", "y")]


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        ("a,b\n1,x\n2,y\n", [2, 3]),
        ("a,b\n1,x\n2,y", [2, 3]),
        ("\ufeffa;b\r\n1;x\r\n2;y\r\n\r\n\r\n", [2, 3]),
        ('\ufeff"a"\t"b"\n"1"\t"x"\n2\t"y"\n', [2, 3]),
        ("Report,\n\nAs of,today,noon\n B | A \nx|1\ny|2\n", [5, 6]),
        ("sep=:\r\na:b\r\n1:x\r\n2:y\r\n", [3, 4]),
        ('"sep=;"\na;b\n1;x\n2;y\n', [3, 4]),
        ("a,b,,\n1,x,,\n2,y,,\n", [2, 3]),
        (",a,b\n,1,x\n,2,y\n", [2, 3]),
        ("a,b\n1,x,\n2,y, \n", [2, 3]),
        ("a,b,\n1,x,\n2,y\n", [2, 3]),
        ('a,b\n\0"1",x\0\0\n\0\0\n2\0,"y"\0\n' + "\0" * 512, [2, 4]),
        ("a,b\r1,x\r2,y\r", [2, 3]),
        ("a,b\r\n1,x\n\r2,y\r\n", [2, 4]),
        ('a,b\n,\n1,x\n \n"",""\n,,,\n2,y\n , \n', [3, 7]),
        ('"Two\nlines"\na,b\n1,x\n2,y\n', [4, 5]),
        ('a, "b"\n1, "x"\n"2" ,y\n', [2, 3]),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(read, text, lines):
    result = read(text, "a", "b")
    assert [(record["a"], record["b"]) for record in result.records] == ROWS
    assert (result.lines, result.faults, result.table.surplus) == (lines, [], ())


def test_values_stay_as_they_are(read):
    result = read('a,b\n 007 ,NA\n#1,""\n"x ""y"", z",3"\n', "a", "b")
    assert result.rows == [(" 007 ", "NA"), ("#1", None), ('x "y", z', '3"')]


def test_names_match_loosely_or_by_alias(read):
    result = read("Betrag; Booked On \n1;2\n", "booked_on", Column("amount", "VARCHAR", aliases=("betrag",)))
    assert result.names == ["amount", "booked_on"]


def test_other_columns_get_unique_names(read):
    result = read("a,x,X,,__etl_line,x_2,year\n1,2,3,4,5,6,7\n", "a")
    assert result.table.surplus == ("x", "X_2", "field4", "etl_line", "x_2_2", "year")
    assert result.rows == [tuple("1234567")]


def test_a_column_that_may_be_absent_is_left_out(read):
    assert read("Title\na\n1\n", "a", Column("b", "VARCHAR", may_be_absent=True)).names == ["a"]


def test_without_declared_columns_the_first_row_is_the_header(read):
    result = read("\nname;net, in EUR, rounded\nx;1,5\ny;2\n")
    assert (result.names, result.table.header_line) == (["name", "net, in EUR, rounded"], 2)


def test_one_column_keeps_its_decimal_comma(read):
    assert read("a\n1,5\n\n2\n\n", Column("a", "DECIMAL", decimal_char=",")).rows == [("1,5",), ("2",)]


def test_a_header_alone_is_an_empty_table(read):
    result = read("a,b", "a", "b")
    assert (result.names, result.rows) == (["a", "b"], [])


def test_rows_with_wrong_fields_are_errors_that_keep_their_text(read):
    result = read('a,b\n1,2,3\n4\n"big" one,5\n6,"x\ny",7\n8,9\n', "a", "b")
    assert result.faults == [
        (2, None, "too_many_fields", "1,2,3"),
        (3, None, "too_few_fields", "4"),
        (4, None, "quote", '"big" one,5'),
        (5, None, "too_many_fields", '6,"x\ny",7'),
    ]
    assert result.lines == [2, 3, 4, 5, 7]


def test_records_above_the_header_do_not_pass_for_titles(read):
    records = "1,x,u\n2,y,v\n3,z,w\n4,z,w\n"
    assert read.refusal(f"{records}a,b,c\n", "a", "b", "c").rule == "misplaced_header"
    assert read(f"{records}\na,b,c\n", "a", "b", "c").rows == []
    assert read.refusal("x,1\ny,2\nz,5\na,b\n", "a", Column("b", "BIGINT")).rule == "misplaced_header"
    assert read("Client,Acme\nYear:,2026\n2026\na,b\n", "a", Column("b", "BIGINT")).rows == []
    assert read.refusal("Title\nx,1\n\na,b\ny,2\n", "a", Column("b", "BIGINT")).line == 2
    assert read("Year,2026\na,b\n", "a", Column("b", "BIGINT"), dialect={"headerRows": [2]}).rows == []


@pytest.mark.parametrize(
    ("text", "faults"),
    [
        ("a,b,c\n1,2,\n1,2,5,\n", {3: "too_many_fields"}),
        ("a,b,c\n1,2,5,\n", {2: "too_many_fields"}),
        ("a,b,c\n1,2,5,\n1,2,5,\n1,2,x\n", {2: "too_many_fields", 3: "too_many_fields"}),
        ("a,b,c,\n1,2,,\n1,2,5,,\n12,x,\n1,2,x,\n1,2,x,\n", {3: "too_many_fields", 4: "too_few_fields"}),
    ],
)
def test_empty_fields_past_the_last_column_must_be_the_files_habit(read, text, faults):
    assert {line: rule for line, _, rule, _ in read(text, "a", "b", "c").faults} == faults


def test_a_shifted_row_is_shown_with_its_likely_cause(read):
    [fault] = read("a;b\n1;2;\n").records[0][FAULTS]
    assert "unquoted delimiter" in fault["message"]
    assert fault["message"].endswith("semicolon in quotes. The line is: 1;2;")


def test_two_stray_quotes_swallow_no_records(read):
    result = read('n,a\n1,"pipe\n2,tube 3"\n3,"two\nlines, really"\n', Column("n", "BIGINT"), "a")
    assert result.faults == [(2, None, "quote", '1,"pipe\n2,tube 3"')]


@pytest.mark.parametrize("label", ["vat_amout", "VatAmount", "vat_amuont", "VAT-Amount (€)"])
def test_a_column_that_may_be_absent_may_not_be_misspelt(read, label):
    optional = Column("vat_amount", "VARCHAR", may_be_absent=True)
    assert f'Is "{label}" meant to be "vat_amount"?' in read.refusal(f"a,{label}\n1,2\n", "a", optional).problem
    assert read.refusal(f'{{"a":1,"{label}":2}}', "a", optional).column == "vat_amount"
    assert read("a,net_amount,vat_amount_2\n1,2,3\n", "a", optional).table.count == 1


@pytest.mark.parametrize("again", ["a,b_c", '\ufeff"A", B C ', "a,b_c,,"])
def test_a_repeated_header_is_no_record(read, again):
    assert read(f"a,b_c\n1,x\n{again}\n2,y\n", "a", "b_c").faults == [(3, None, "repeated_header", again)]


def test_a_header_is_known_again_beside_a_margin(read):
    assert read(",a,b\n,1,x\n,a,b\n,2,y\n", "a", "b").faults == [(3, None, "repeated_header", ",a,b")]


def test_joined_files_whose_columns_differ_in_order_are_refused(read):
    assert read.refusal("a,b\n1,x\nb,a\ny,2\n", "a", "b").line == 3


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ('a,b\n1,"open\n2,y\n', 2),
        ('a,b\n1,"open', 2),
        ('a,b\n1,"open\n2,y\n3,"z"\n', 2),
        ('a,b\n"two\r\nlines","open\n2,y\n', 3),
        ('a,"b\n1,x\n', 1),
    ],
)
def test_a_quote_that_never_closes_refuses_the_file_where_it_opens(read, text, line):
    refusal = read.refusal(text, "a", "b")
    assert (refusal.rule, refusal.line) == ("quote", line)


def test_a_stray_quote_in_a_row_of_several_lines_is_not_called_unclosed(read):
    refusal = read.refusal('a,b\n1,2\n"abc"def,"x\ny"\n3,4\n', "a", "b")
    assert refusal.line == 3 and "goes on after its closing quote" in refusal.problem
    assert "never closes" in read.refusal('a,b\n1,"open\n2,"x"\n', "a", "b").problem


def test_all_missing_columns_are_named(read):
    refusal = read.refusal("Title\nid;name;amout\n1;x;2\n", "id", "name", "amount", "due", name="rent.csv")
    assert (
        refusal.message == 'rent.csv, line 2: Columns "amount" and "due" are missing. Is "amout" meant to be "amount"?'
    )
    copy = pickle.loads(pickle.dumps(refusal))
    assert (copy.message, copy.rule, copy.column) == (refusal.message, "missing_column", "amount")


def test_a_file_without_its_header_is_not_quoted(read):
    assert "amounts" not in read.refusal("secret,amounts\n", "id", "amount").message


def test_a_closed_or_ordered_contract_is_enforced(read):
    surplus = read.refusal("a,x,y\n1,2,3\n", "a", closed=True)
    assert (surplus.line, surplus.problem) == (1, 'Columns "x" and "y" are not in the agreed format.')
    assert read.refusal("b,a\n1,2\n", "a", "b", ordered=True).rule == "column_order"
    assert read("a,b\n1,2\n", "a", "b", closed=True, ordered=True).rows == [("1", "2")]


def test_preamble_fields_become_columns(read):
    places = {"year": (1, 2), "note": (2, 5)}
    result = read('"EXTF";2026\n\na;year\n1;x\n', "a", "year", preamble=places)
    assert result.records == [{"a": "1", "year_2": "x", "year": "2026", "note": None, LINE: 4}]
    assert result.table.preamble["year"] == (1, 2, "2026")
    assert read.refusal("a\n1\n", "a", preamble=places).rule == "missing_preamble"


@pytest.mark.parametrize("encoding", ["windows-1252", "utf-16", "utf-16-le", "utf-8-sig"])
def test_the_declared_encoding_is_used(read, encoding):
    assert read("ä;b\r\n€;x\r\n".encode(encoding), "ä", "b", encoding=encoding).rows == [("€", "x")]


def test_an_undecodable_byte_is_found_in_any_column(read):
    refusal = read.refusal(b"a,b\n" + b"1,x\n" * 9000 + b"2,\xe4\n", "a")
    assert (refusal.rule, refusal.line) == ("encoding", 9002)
    assert "CSV UTF-8" in refusal.problem


def test_an_unknown_encoding_is_the_contracts_fault(read):
    with pytest.raises(ConfigError, match='Unknown encoding "zip"'):
        read("a\n", encoding="zip")


@pytest.mark.parametrize(
    ("content", "options", "words"),
    [
        (b"", {}, "empty"),
        (b"\xef\xbb\xbf\r\n \n", {}, "empty"),
        ("a\n1\n".encode("utf-16"), {}, "UTF-16"),
        ("a\n1\n".encode("utf-16-le"), {"encoding": "latin-1"}, "UTF-16"),
        (b"a\n1\n", {"encoding": "utf-16"}, "not in the encoding UTF-16"),
        ("a\nä\n".encode("utf-8-sig"), {"encoding": "windows-1252"}, "saved as UTF-8"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1", {}, "damaged"),
        (b"%PDF-1.7", {}, "PDF"),
        (b"7z\xbc\xaf", {}, "Unpack"),
        (b"<html><table>", {"file": "export.xls"}, "web page"),
        (b"a\n1\n", {"file": "data.xlsx"}, "named like a workbook"),
    ],
)
def test_a_file_of_another_kind_says_what_to_do(read, content, options, words):
    assert words in read.refusal(content, "a", **options).problem


@pytest.mark.parametrize("file", ["a*.csv", "[a].csv", "a=1/it's.csv", "back\\slash?.csv", "plain.gz"])
def test_a_path_names_exactly_one_file(read, file):
    read("a\nother\n", file="a.csv")
    result = read("a\n1\n", file=file)
    assert result.rows == [("1",)]


@pytest.mark.parametrize("encoding", ["utf-8", "windows-1252", "utf-16"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r", "\r\r\n"])
def test_only_irregular_rows_are_parsed_one_by_one(read, monkeypatch, encoding, end):
    seen, record = [], RowCheck.record
    monkeypatch.setattr(RowCheck, "record", lambda self, row: seen.append(row.cells[0]) or record(self, row))
    regular = ['1,"Zürich, ""Old"" Town",', '2,"two\nlines",x', '3, "y, z" ,z'] * 20
    lines = ["a,b,c", *regular, '4,3" pipe,x', *regular, "5,short", *regular]
    result = read(end.join(lines).encode(encoding), "a", "b", "c", encoding=encoding)
    assert (result.table.count, seen) == (182, ["4", "5"])


def test_a_file_that_changes_is_fatal(read, tmp_path):
    table = read("a\n1\n").table
    ensure_unchanged(tmp_path / "data.csv", table.fingerprint)
    with (tmp_path / "data.csv").open("a") as file:
        file.write("2\n")
    with pytest.raises(ExtractError, match=r"data\.csv changed"):
        ensure_unchanged(tmp_path / "data.csv", table.fingerprint)


def test_a_path_that_is_no_file_is_named(read, tmp_path):
    with pytest.raises(ExtractError, match=r"gone\.csv cannot be opened"):
        read(tmp_path / "gone.csv")
    with pytest.raises(ExtractError, match="not a regular file"):
        read(tmp_path)


@pytest.mark.parametrize("rows_above", [0, 700_000])
def test_utf8_is_not_garbled_under_a_declared_code_page(read, rows_above):
    text = "a,b\n" + "x,y\n" * rows_above + "Zürich,€\n"
    assert "saved as UTF-8" in read.refusal(text, "a", encoding="windows-1252").problem
    assert read("a,b\nZürich,€\n".encode("cp1252"), "a", encoding="windows-1252").rows == [("Zürich", "€")]
