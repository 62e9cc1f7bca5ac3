"""Workbooks as other programs write them."""

import io
from datetime import date
from struct import pack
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


def binary_workbook(sheets, merges=(), hidden=()):
    """An .xlsb, which no free program writes. Each sheet is a dict of rows by their number, and an error is bytes."""

    def record(kind, body=b""):
        def varint(n):
            return bytes([n & 127 | 128]) + varint(n >> 7) if n > 127 else bytes([n])

        return varint(kind) + varint(len(body)) + body

    def text(value):
        return pack("<I", len(value)) + value.encode("utf-16-le")

    def cell(position, value):
        place = pack("<II", position, isinstance(value, date))
        if isinstance(value, date):
            value = (value - date(1899, 12, 30)).days
        if isinstance(value, bytes | str):
            return record(3, place + value) if isinstance(value, bytes) else record(6, place + text(value))
        return record(5, place + pack("<d", value))

    def sheet(rows):
        data = b"".join(
            record(0, pack("<IIHBBBI", line - 1, 0, 300, 0, 0, 0, 0))
            + b"".join(cell(*each) for each in enumerate(row) if each[1] is not None)
            for line, row in rows.items()
        )
        merged = b"".join(record(176, pack("<4I", *corners)) for corners in merges)
        merged = record(177, pack("<I", len(merges))) + merged + record(178)
        return record(129) + record(148, bytes(16)) + record(145) + data + record(146) + merged + record(130)

    def links(*targets):
        kind = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
        items = (f'<Relationship Id="r{n}" Type="{kind}/{t}" Target="{part}"/>' for n, (t, part) in enumerate(targets))
        namespace = "http://schemas.openxmlformats.org/package/2006/relationships"
        return f'<Relationships xmlns="{namespace}">{"".join(items)}</Relationships>'

    listed = b"".join(
        record(156, pack("<II", name in hidden, n + 1) + text(f"r{n}") + text(name)) for n, name in enumerate(sheets)
    )
    styles = b"".join(record(47, pack("<HH12x", 0, number)) for number in (0, 14))
    parts = {f"worksheets/sheet{n}.bin": sheet(rows) for n, rows in enumerate(sheets.values())}
    return zipped(
        {
            "_rels/.rels": links(("officeDocument", "xl/workbook.bin")),
            "xl/workbook.bin": record(131) + record(143) + listed + record(144) + record(157, bytes(26)) + record(132),
            "xl/_rels/workbook.bin.rels": links(*(("worksheet", name) for name in parts), ("styles", "styles.bin")),
            "xl/styles.bin": record(278) + record(617, pack("<I", 2)) + styles + record(618) + record(279),
            **{f"xl/{name}": content for name, content in parts.items()},
        }
    )
