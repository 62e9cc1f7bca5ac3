"""Random sheets read the same in bulk, by tiny blocks, as one cell at a time through the XML parser."""

import io
import random
from functools import partial
from xml.sax.saxutils import escape
from zipfile import ZipFile

import numpy as np
import pytest

from etl_defs.contracts import Column
from etl_defs.files import blocks
from etl_defs.files.formats.workbook.cells import NumberReader
from etl_defs.files.formats.xlsx import format as xlsx
from etl_defs.files.formats.xlsx import markup
from etl_defs.files.formats.xlsx.cells import CUT
from etl_defs.files.formats.xlsx.numbers import spelt_numbers
from etl_defs.files.typed_cells import spell
from tests.files.test_properties import ROUNDS, SEEDS, outcome
from tests.files.workbooks import workbook, zipped

TEXTS = ["x", "Zürich", " padded ", "A & B <c>", 'say "so"', "two\nlines", "1.5"]
RARE_TEXTS = ["", " ", "a", "b", "Total", "#note", "_x0041_", "cr\rlf", f"long{CUT}", "&amp;"]
NUMBERS = ["0", "-0", "7", "-12", "1.50", "63358.330000000002", "0.1", "1E-3", "2.5E-7", "0.33333333333333331", "59"]
NUMBERS += ["60", "61", "45678", "45678.5", "45678.000081018516", "45678.123456", "1234567890123456789", "1E+15"]
NUMBERS += ["0.100000000000364", "999999999.99", "123456789012345", "0.99999999999999989", "3E+6", "inf"]
FORMULAS = ["<f>A{n}*2</f>", '<f t="shared" si="0"/>', "<f>SUM(A{n}:B{n})</f>", "<f>SUM(A2:C{above})</f>"]
FORMULAS += ['<f aca="false">A{above}+A{n}</f>', '<f t="array" ref="A{n}:A{below}">X&amp;1</f>']
STYLES = [0, 14, 22, 9, 21, 46, 164]
COLUMNS = [
    partial(Column, type="VARCHAR"),
    partial(Column, type="DECIMAL(18,2)"),
    partial(Column, type="DECIMAL", decimal_char=",", bare_number=False),
    partial(Column, type="BIGINT"),
    partial(Column, type="DOUBLE"),
    partial(Column, type="DATE"),
    partial(Column, type="DATE", format="%d.%m.%Y"),
    partial(Column, type="BOOLEAN"),
]


def cell(rng, place, line, shared, oddity):
    is_odd = rng.random() < oddity
    kind = rng.choice(["e", "d", "empty", "rich", "s"] if is_odd else ["n", "n", "n", "s", "inlineStr", "str", "b"])
    text = escape(rng.choice(RARE_TEXTS if rng.random() < oddity else TEXTS))
    number = rng.choice([rng.choice(NUMBERS), f"{round(rng.uniform(-1, 9) * 10 ** rng.randint(-6, 11), 3):.17g}"])
    style = rng.choice(["", "", f' s="{rng.randrange(len(STYLES))}"'])
    formula = rng.choice(FORMULAS if is_odd or rng.random() < oddity else [*FORMULAS[:3], *[""] * 9])
    formula = formula.format(n=line, above=line - 1, below=line + 1)
    if kind in ("s", "rich"):
        shared.append(f"<r><t>{text}</t></r>" if kind == "rich" else f'<t xml:space="preserve">{text}</t>')
        kind, content = "s", f"<v>{len(shared) - 1}</v>"
    elif kind == "inlineStr":
        content = f"<is><t>{text}</t></is>"
    elif kind == "empty":
        kind, content = "n", rng.choice(["", "<v></v>", formula])
    else:
        stored = {"n": number, "str": text, "b": "1", "e": "#N/A", "d": "2026-01-02"}[kind]
        content = f"{formula}<v>{stored}</v>"
    attributes = rng.sample([style, f' t="{kind}"' * (kind != "n" or rng.random() < 0.5)], 2)
    return f'<c r="{place}{line}"{"".join(attributes)}>{content}</c>'


def random_workbook(rng):
    oddity, shared, merges = rng.choice([0, 0.03, 0.2]), [], []
    labels = "".join(f'<c r="{name.upper()}1" t="inlineStr"><is><t>{name}</t></is></c>' for name in "abc")
    rows = [f'<row r="1">{labels}</row>']
    for line in range(2, 60):
        if rng.random() < oddity:
            rows.append(rng.choice(["", f'<row r="{line}"/>', f'<row r="{line}" ht="9"><c r="A{line}" s="1"/></row>']))
            continue
        places = [place for place in "ABC" if rng.random() < 0.9] + ["D"] * (rng.random() < oddity / 2)
        rows.append(
            f'<row r="{line}" spans="1:3">{"".join(cell(rng, at, line, shared, oddity) for at in places)}</row>'
        )
        if line % 3 == 0 and rng.random() < 0.2:
            merges.append(rng.choice([f"A{line}:A{line + 2}", f"B{line}:C{line}", f"A{line}:C{line + 1}"]))
    if rng.random() < oddity:
        rows.insert(rng.randrange(1, len(rows)), f"<!-- {rows[9]} -->")
    merged = "".join(f'<mergeCell ref="{area}"/>' for area in merges)
    content = f"<sheetData>{''.join(rows)}</sheetData><mergeCells>{merged}</mergeCells>"
    sheet = f"<worksheet xmlns='urn:main'>{content}</worksheet>"
    if rng.random() < 0.2:
        sheet = sheet.replace("<", "<x:").replace("<x:/", "</x:").replace("<x:!", "<!").replace("xmlns", "xmlns:x")
    with ZipFile(io.BytesIO(workbook(["a"]))) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    links = "xl/_rels/workbook.xml.rels"
    link = b'<Relationship Id="texts" Type="urn:x/sharedStrings" Target="texts.xml"/></Relationships>'
    settings = rng.choice([b"<workbookPr", b'<workbookPr date1904="1"'])
    book = parts["xl/workbook.xml"].replace(b"<workbookPr", settings)
    styles = "".join(f'<xf numFmtId="{number}"/>' for number in STYLES)
    codes = '<numFmts><numFmt numFmtId="164" formatCode="00000"/></numFmts>'
    return zipped(
        parts
        | {
            links: parts[links].replace(b"</Relationships>", link),
            "xl/workbook.xml": book.replace(b'fullCalcOnLoad="1"', rng.choice([b"", b'fullCalcOnLoad="1"'])),
            "xl/worksheets/sheet1.xml": sheet,
            "xl/texts.xml": f"<sst xmlns='urn:main'>{''.join(f'<si>{item}</si>' for item in shared)}</sst>",
            "xl/styles.xml": f"<styleSheet xmlns='urn:main'>{codes}<cellXfs>{styles}</cellXfs></styleSheet>",
        }
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_sheets_in_bulk_agree_with_the_xml_parser(read, monkeypatch, seed):
    rng = random.Random(seed)
    singly, rows, as_texts = [], 0, xlsx.records_of
    for turn in range(ROUNDS // 2):
        columns = [rng.choice(COLUMNS)(name) for name in "abc"] if rng.random() < 0.8 else []
        dialect = rng.choice([{}, {}, {"commentChar": "#", "commentRows": [7]}])
        reading = partial(outcome, read, random_workbook(rng), *columns, dialect=dialect, file="book.xlsx")
        with monkeypatch.context() as patch:
            patch.setattr(blocks, "BLOCK_BYTES", rng.choice([300, 2000, 1 << 20]))
            patch.setattr(xlsx, "records_of", lambda *given: (singly.append(r) or r for r in as_texts(*given)))
            fast = reading()
        with monkeypatch.context() as patch:
            patch.setattr(markup, "pieces", lambda chunks, *_: chunks)
            assert reading() == fast, turn
        rows += len(fast) if isinstance(fast, list) else 0
    assert sum(record.cells is not None for record in singly) < 0.9 * rows


@pytest.mark.parametrize("type_", ["VARCHAR", "DOUBLE", "DECIMAL", "DECIMAL(18,2)"])
def test_numbers_in_bulk_have_the_digits_that_python_gives(type_):
    rng, column = random.Random(type_), Column("a", type_)
    drawn = [rng.uniform(-1, 1) * 10 ** rng.randint(-7, 12) for _ in range(1500)]
    edges = [10.0**exponent * (1 + step * 2e-16) for exponent in range(-6, 11) for step in range(-9, 9)]
    values = [*drawn, *edges, *(round(each, 2) for each in drawn), *(round(each, 1) + 1e4 - 1e4 for each in drawn)]
    texts = spelt_numbers(np.array(values), 0, column, from_1904=False).to_pylist()
    spelt = {value: text for value, text in zip(values, texts, strict=True) if text}
    assert spelt == {value: spell(NumberReader().read(repr(value), 0), column) for value in spelt}
    assert len(spelt) > len(drawn) / 2
