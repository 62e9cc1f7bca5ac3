"""Workbooks as other programs write them."""

import io
from zipfile import ZIP_DEFLATED, ZipFile

import openpyxl


def workbook(*rows, edit=lambda sheet: None):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    edit(book.active)
    out = io.BytesIO()
    book.save(out)
    return out.getvalue()


def zipped(parts):
    out = io.BytesIO()
    with ZipFile(out, "w", ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return out.getvalue()


def with_sheet(rows, after="", prolog=""):
    """A workbook whose sheet is this XML, below a header with the column "a"."""
    with ZipFile(io.BytesIO(workbook(["a"]))) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    parts["xl/workbook.xml"] = parts["xl/workbook.xml"].replace(b'fullCalcOnLoad="1"', b"")
    parts["xl/worksheets/sheet1.xml"] = (
        f'{prolog}<worksheet xmlns="http://purl.oclc.org/ooxml/spreadsheetml/main"><dimension ref="A1"/><sheetData>'
        f'<row><c t="inlineStr"><is><t>a</t></is></c></row>{rows}</sheetData>{after}</worksheet>'
    )
    return zipped(parts)
