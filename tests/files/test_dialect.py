import pytest
from pydantic import ValidationError

from etl_defs.files import Dialect


@pytest.mark.parametrize(
    ("dialect", "text", "rows"),
    [
        ({"delimiter": "~|~"}, 'a~|~b\n1~|~"x~|~y"\n2|~|~\n', [("1", "x~|~y"), ("2|", None)]),
        ({"delimiter": " "}, 'a b\n1 "x y"\n', [("1", "x y")]),
        ({"quoteChar": "'"}, "a,b\n'1,5','it''s \"'\n", [("1,5", "it's \"")]),
        ({"quoteChar": ""}, 'a\tb\n"big" one\t"\n', [('"big" one', '"')]),
        ({"escapeChar": "\\", "doubleQuote": False}, 'a,b\n1\\,5,"x\\"y"\n', [("1,5", 'x"y')]),
        ({"escapeChar": '"'}, 'a,b\n1,"x""y"\n', [("1", 'x"y')]),
        ({"nullSequence": "NULL"}, "a,b\nNULL,NULLS\n", [(None, "NULLS")]),
        ({"nullSequence": "\\N", "escapeChar": "\\"}, "a,b\n\\N,N\n\\N,\\N\n", [(None, "N"), (None, None)]),
        ({"skipInitialSpace": True}, 'a, b\n1, "x,\ny"\n2,  z\n', [("1", "x,\ny"), ("2", "z")]),
        ({"commentChar": "#"}, '#a,b\na,b\n# "open\n1,"x\n#y"\n', [("1", "x\n#y")]),
        ({"commentRows": [2, 4]}, 'a,b\nEUR,kg\n1,"x\ny"\nsum\n2,z\n', [("1", "x\ny"), ("2", "z")]),
        ({"header": False}, "1;x,y\n2;z\n", [("1", "x,y"), ("2", "z")]),
        ({"headerRows": [2]}, "a,b\nb,a\nx,1\n", [("x", "1")]),
        ({"lineTerminator": "\r\n", "$schema": "any"}, "a,b\n1,x\n", [("1", "x")]),
    ],
)
def test_a_dialect_is_followed(read, dialect, text, rows):
    result = read(text, "a", "b", dialect=dialect)
    assert (result.rows, result.faults) == (rows, [])


def test_header_rows_are_joined(read):
    result = read("id,amount,,note\n,net,gross,\n1,2,3,4\n", dialect={"headerRows": [1, 2], "headerJoin": "-"})
    assert (result.names, result.lines) == (["id", "amount-net", "amount-gross", "note"], [3])


def test_a_pinned_header_row_is_enforced(read):
    assert read.refusal("Title\na,b\n1,x\n", "a", "b", dialect={"headerRows": [1]}).rule == "missing_column"


def test_without_a_header_the_columns_are_numbered(read):
    assert read("1,x\n", dialect={"header": False}).names == ["field1", "field2"]


@pytest.mark.parametrize(
    ("columns", "header", "text"),
    [
        ("ab", True, "Title\na\tb\n1\tx\n"),
        ("ab", True, '"a"\t"b"\n"1"\t"x"\n'),
        ("", True, "a\tb\n1\tx\n"),
        ("ab", False, "1\tx\n"),
    ],
)
def test_a_wrong_delimiter_is_named_in_words(read, columns, header, text):
    refusal = read.refusal(text, *columns, dialect={"delimiter": ";", "header": header})
    assert refusal.problem == "The columns are separated by tabs; the agreed format uses semicolons."


@pytest.mark.parametrize(
    ("given", "key", "words"),
    [
        ({"delimeter": ";"}, "delimeter", 'Did you mean "delimiter"?'),
        ({"itemKeys": []}, "itemKeys", "not supported"),
        ({"delimiter": '"'}, "delimiter", "must differ"),
        ({"delimiter": "\\t"}, "delimiter", "double quotes"),
        ({"header": "no"}, "header", "boolean"),
        ({"header": False, "headerRows": [1]}, "headerRows", "no header rows"),
        ({"sheetName": "x", "sheetNumber": 1}, "sheetNumber", "either"),
    ],
)
def test_a_bad_dialect_is_refused_at_its_key(given, key, words):
    with pytest.raises(ValidationError) as caught:
        Dialect.model_validate(given)
    (error,) = caught.value.errors()
    assert error["loc"] == (key,)
    assert words in error["msg"]


def test_python_names_work_too():
    assert Dialect(sheet_name="x") == Dialect.model_validate({"sheetName": "x"})
