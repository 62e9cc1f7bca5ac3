"""A valid file, damaged in one place, gives its undamaged rows and an error, and never another row.

Python's `csv`, openpyxl and LibreOffice write the files. The records that they were given are the oracle.
"""

import csv
import io
import os
import random
import re
import shutil
import subprocess
from datetime import date, time, timedelta
from decimal import Decimal

import openpyxl
import pytest

from tests.files.support import rows_and_errors

ROUNDS = int(os.environ.get("PROPERTY_ROUNDS", "4"))
NAMES = ["Alder", "Birch, Ltd", 'The "Oak"', "Total Fuels", "a;b", "Zoë", "two\nlines"]
FOOTERS = [["Total", None, 99], ["Subtotal:", None, 1], ["Source: ledger"], ["End of report"]]


class Table:
    def __init__(self, rng):
        self.delimiter, decimal, group = rng.choice([",.,", ";,.", "\t.'"])
        self.marks = {"decimalChar": decimal, "groupChar": group}
        self.fields = [
            {"name": "name", "type": "string", "constraints": {"required": True}},
            {"name": "day", "type": "date"},
            {"name": "amount", "type": "number", "etl:scale": 2, "constraints": {"required": True}, **self.marks},
            {"name": "note", "type": "string"},
        ]
        self.header = [field["name"] for field in self.fields]
        self.records = [
            (
                rng.choice(NAMES),
                date(2026, 3, 1) + timedelta(n),
                Decimal(rng.randrange(1, 10**9)).scaleb(-2),
                rng.choice([None, None, "paid", "late, again"]),
            )
            for n in range(rng.randint(3, 12))
        ]
        self.ending = rng.choice(["", "", self.delimiter]) + rng.choice(["\n", "\r\n"])

    def line(self, cells):
        marks = str.maketrans(".,", "".join(self.marks.values()))
        texts = [f"{cell:,}".translate(marks) if isinstance(cell, Decimal) else cell for cell in cells]
        out = io.StringIO()
        csv.writer(out, delimiter=self.delimiter).writerow([*texts, *[None] * (4 - len(texts))])
        return out.getvalue().removesuffix("\r\n") + self.ending


def with_character(rng, line, character):
    at = rng.randrange(len(line.rstrip("\r\n")) + 1)
    return line[:at] + character + line[at:]


def without_character(rng, line, character):
    places = [match.start() for match in re.finditer(re.escape(character), line)]
    at = rng.choice(places or [len(line)])
    return line[:at] + line[at + 1 :]


def damaged_text(rng, table, damage):
    """The text, and the positions of the records that the damage touches."""
    head, lines = [table.line(table.header)], [table.line(record) for record in table.records]
    at = rng.randrange(len(lines) - 1)
    verb, _, thing = damage.partition(" ")
    characters = {"delimiter": table.delimiter, "quote": '"', "line end": "\n", "group": table.marks["groupChar"]}
    if verb == "add" and thing == "footer":
        lines.append(table.line(rng.choice(FOOTERS)) if rng.random() < 0.7 else "\n" + table.line(["Prices are net"]))
    elif verb == "add" and thing == "subtotal":
        lines.insert(at + 1, table.line(["Total so far", None, sum(row[2] for row in table.records[: at + 1])]))
    elif verb == "move":
        head.insert(0, lines.pop(at))
    elif damage == "drop line end":
        lines[at] = lines[at].rstrip("\r\n")
    else:
        lines[at] = (with_character if verb == "add" else without_character)(rng, lines[at], characters[thing])
    return "".join(head + lines), {at, at + 1}


def is_unseen(row, record, damage):
    """The damages that leave a valid record, which docs/files.md lists: they change only free text."""
    if damage == "add line end" and row[:3] == record[:3]:  # The rest of the note is an error on the next line.
        return (record[3] or "").startswith(row[3] or "")
    return row[1:3] == record[1:3] and _letters(row) == _letters(record)


def _letters(row):
    return [re.sub(r"\W", "", text or "") for text in (row[0], row[3])]


def check(read, content, table, touched, damage):
    rows, errors = rows_and_errors(read, content, table.fields)
    failed = {error["line"] for error in errors}
    passed = [row for line, row in rows.items() if line not in failed]
    strangers = [row for row in passed if row not in table.records]
    for row in strangers:
        tail = damage == "add line end" and errors and any(row[1:] == record[1:] for record in table.records)
        assert tail or any(is_unseen(row, record, damage) for record in table.records), (content, row)
    if rows:
        undamaged = [record for at, record in enumerate(table.records) if at not in touched]
        assert all(record in passed for record in undamaged) or (errors and "quote" in damage), content
    assert errors or len(passed) == len(table.records), content
    return errors


TEXT_DAMAGES = [
    *(f"{verb} {thing}" for verb in ("add", "drop") for thing in ("delimiter", "quote", "line end", "group")),
    *("move row", "add footer", "add subtotal"),
]


@pytest.mark.parametrize("damage", TEXT_DAMAGES)
def test_a_damaged_text_file_gives_no_other_row(read, damage):
    rng = random.Random(damage)
    for _ in range(ROUNDS):
        table = Table(rng)
        text, touched = damaged_text(rng, table, damage)
        check(read, text, table, touched, damage)


SHEET_DAMAGES = ["none", "move row", "add footer", "add sum", "add cell", "drop cell", "merge amount", "split sheet"]


def damaged_workbook(rng, table, damage, path):
    book = openpyxl.Workbook()
    sheet, rows = book.active, [table.header, *map(list, table.records)]
    at = rng.randrange(1, len(rows) - 1)
    if damage == "move row":
        rows.insert(0, rows.pop(at))
    elif damage == "add footer":
        rows += rng.choice([[rng.choice(FOOTERS)], [[], ["Prices are net"]]])
    elif damage == "add sum":
        rows.append(["All of it", None, f"=SUM(C2:C{len(rows)})"])
    elif damage == "add cell":
        rows[at].insert(rng.randrange(3), None)
    elif damage == "drop cell":
        del rows[at][rng.randrange(3)]
    elif damage == "split sheet":
        further = book.create_sheet()
        while rows[at + 1 :]:
            further.append(rows.pop(at + 1))
    for row in rows:
        sheet.append(row)
    if damage == "merge amount":
        sheet.merge_cells(f"C{at + 1}:C{at + 2}")
    book.save(path)
    return {at - 1, at}


def saved_by_libreoffice(paths, folder, format_="xlsx"):
    if not (program := shutil.which("soffice")):
        pytest.skip("LibreOffice is not installed")
    profile = f"-env:UserInstallation={(folder / 'profile').as_uri()}"
    command = [program, profile, "--headless", "--convert-to", format_, "--outdir", folder, *paths]
    subprocess.run(command, check=True, capture_output=True)
    return [folder / f"{path.stem}.{format_}" for path in paths]


@pytest.mark.parametrize(
    "saved_as", [None, *(pytest.param(each, marks=pytest.mark.slow) for each in ("xlsx", "xls", "ods"))]
)
def test_a_damaged_workbook_gives_no_other_row(read, tmp_path, saved_as):
    rng = random.Random(str(saved_as))
    damages = SHEET_DAMAGES * (ROUNDS // 2)
    tables = [Table(rng) for _ in damages]
    paths = [tmp_path / f"{n}.xlsx" for n in range(len(damages))]
    touched = [damaged_workbook(rng, *each) for each in zip(tables, damages, paths, strict=True)]
    if saved_as:
        paths = saved_by_libreoffice(paths, tmp_path / "saved", saved_as)
    for path, table, positions, damage in zip(paths, tables, touched, damages, strict=True):
        assert bool(check(read, path, table, positions, damage)) == (damage != "none"), (path, damage)


@pytest.mark.slow
@pytest.mark.parametrize("saved_as", ["xlsx", "xls", "ods"])
def test_what_libreoffice_calculates_is_read_as_it_is_shown(read, tmp_path, saved_as):
    book = openpyxl.Workbook()
    book.active.append(["difference", "rate", "clock"])
    rng, expected = random.Random(0), []
    for _ in range(200):
        large, small = (Decimal(rng.randrange(10**digits)).scaleb(-2) for digits in (rng.randint(3, 10), 4))
        hour = rng.randrange(1, 24)
        book.active.append([f"={large + small}-{large}", f"={small}/100", f"={hour}/24"])
        book.active.cell(book.active.max_row, 2).number_format = "0.00%"
        book.active.cell(book.active.max_row, 3).number_format = "hh:mm"
        expected.append((small, small, time(hour)))
    book.save(tmp_path / "a.xlsx")
    fields = [
        {"name": "difference", "type": "number", "etl:scale": 2},
        {"name": "rate", "type": "number", "bareNumber": False},
        {"name": "clock", "type": "time"},
    ]
    rows, errors = rows_and_errors(
        read, *saved_by_libreoffice([tmp_path / "a.xlsx"], tmp_path / "saved", saved_as), fields
    )
    assert (list(rows.values()), errors) == (expected, [])
