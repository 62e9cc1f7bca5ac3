"""Writes the input of one everyday job: parcels, with names, quotes, accents, numbers, times and empty cells."""

import os
import sys
from pathlib import Path

import duckdb
import xlsxwriter

PARCELS = """
SELECT 'PX' || lpad(n::VARCHAR, 9, '0') AS parcel,
       100000 + hash(n, 'account') % 400000 AS account,
       ['Åsa Lindström', 'O''Neill, Pat', 'Café "Zum Löwen"', 'Marta Kowalska', 'Jean-Luc Béart'][1 + n % 5]
           || ' ' || n % 7919 AS recipient,
       ['Harbour Lane ', 'Rue de l''Église ', 'Am Mühlbach '][1 + n % 3] || hash(n, 'house') % 400 AS address,
       ['Malmö', 'Cork', 'Köln', 'Besançon', 'Gent', 'Den Haag', 'Porto'][1 + n % 7] AS town,
       ['standard', 'express', 'freight'][1 + (hash(n, 'service') % 3)::INT] AS service,
       1 + n % 12 AS pieces,
       (hash(n, 'price') % 500000 / 100)::DECIMAL(12, 2) AS price,
       DATE '2024-03-01' + (n % 730)::INT AS booked,
       TIMESTAMP '2024-03-01 06:00' + to_seconds(n * 11) AS scanned,
       n % 5 > 0 AS insured,
       CASE WHEN n % 6 = 0 THEN 'Ring twice, then leave it with no. ' || n % 89 END AS remark
FROM range({rows}) numbers(n)"""
FILES = 1_000


def write(job: str, rows: int) -> None:
    db = duckdb.connect()
    db.execute(f"SET enable_progress_bar = false; CREATE VIEW parcels AS {PARCELS.format(rows=rows)}")

    def copy(path: str, columns: str = "*", options: str = "") -> None:
        db.execute(f"COPY (SELECT {columns} FROM parcels) TO '{path}' {options}")

    match job:
        case "csv":
            copy("in.csv")
        case "quoted":
            copy("in.csv", options="(FORCE_QUOTE *, NEW_LINE '\\r\\n')")
        case "broken":  # A delimiter without quotes, in one row of a hundred.
            copy("sound.csv", "* REPLACE (if(hash(parcel) % 100 = 0, town || '~ North', town) AS town)")
            _recode("sound.csv", "in.csv", "utf-8", {"~": ","})
        case "line-breaks":
            copy(
                "in.csv", "* REPLACE (if(hash(parcel) % 20 = 0, address || chr(10) || 'Back door', address) AS address)"
            )
        case "windows":
            local = "replace(price::VARCHAR, '.', ',') AS price, strftime(booked, '%d.%m.%Y') AS booked"
            copy("utf8.csv", f"* REPLACE ({local})", "(DELIMITER ';')")
            _recode("utf8.csv", "in.csv", "windows-1252", {"\n": "\r\n"})
        case "files":
            copy("parts", f"*, hash(parcel) % {FILES} AS part", "(FORMAT csv, PARTITION_BY part)")
            Path("in").mkdir()
            for number, part in enumerate(Path("parts").glob("*/*.csv")):
                part.rename(f"in/{number:04}.csv")
        case "unique":
            copy("in.csv", "* REPLACE (if(parcel = 'PX000000900', 'PX000000009', parcel) AS parcel)")
        case "workbook":
            parcels = db.sql("FROM parcels")
            with xlsxwriter.Workbook("in.xlsx", {"default_date_format": "dd/mm/yyyy hh:mm"}) as workbook:
                sheet = workbook.add_worksheet()
                for number, row in enumerate([parcels.columns, *parcels.fetchall()]):
                    sheet.write_row(number, 0, row)
        case "json":
            copy("in.jsonl")
        case "nested":
            copy("in.jsonl", "*, {'town': town, 'dock': pieces} AS depot, [service, town] AS labels")
        case "sql" | "python":
            copy("in.parquet")


def _recode(source: str, target: str, encoding: str, replaced: dict[str, str]) -> None:
    with Path(source).open(encoding="utf-8") as text, Path(target).open("w", encoding=encoding, newline="") as out:
        while chunk := text.read(1 << 24):
            for old, new in replaced.items():
                chunk = chunk.replace(old, new)
            out.write(chunk)
    Path(source).unlink()


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    write(sys.argv[2], int(sys.argv[3]))
