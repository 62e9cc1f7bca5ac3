"""A new format is one class and one registration."""

import etl_defs as etl
from etl_defs.files import formats
from etl_defs.files.base import BlockFormat, RawTable
from etl_defs.files.blocks import Record, blocks_of
from etl_defs.files.header import Row, find_header
from tests.connectors import systems


class Words(BlockFormat):
    is_text = has_totals = True
    output_suffixes = (".words",)

    def recognises(self, start, suffix):
        return suffix == ".words"

    def read(self, file, layout):
        rows = (Row(line, text.split()) for line, text in enumerate(file.path.read_text().splitlines(), 1))
        header = find_header(rows, layout)
        return RawTable(header, blocks_of((Record(row.line, row.cells) for row in rows), len(header.labels)))

    def write(self, db, query, path, dialect):
        rows = db.rows(query)
        path.write_text("".join(" ".join(row) + "\n" for row in [db.columns(query), *rows]))
        return len(rows)


def test_a_registered_format_is_read_and_written(read, tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "FORMATS", (Words(), *formats.FORMATS))
    systems.write([{"A": "x", "n": "1"}, {"A": "Total", "n": "1"}], etl.FileSink(path := tmp_path / "t.words"))
    result = read(path, "a", "n")
    assert (result.rows[0], result.faults) == (("x", "1"), [(3, None, "total_row", "Total\t1")])
