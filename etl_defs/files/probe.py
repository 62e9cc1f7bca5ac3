"""A quick look at whether a file can be read at all, for telling its sender at once."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from etl_defs.files.formats import format_of
from etl_defs.files.header import Layout
from etl_defs.files.refusal import FileRefused, empty
from etl_defs.files.text import codec_name, open_text
from etl_defs.files.workbook import open_workbook, sheets_of

_BLOCK = 1 << 20


def probe(path: Path, name: str, encoding: str | None = None) -> None:
    """Raises `FileRefused` for a file that is empty, damaged, in another encoding, or of a kind without tables."""
    codec = codec_name(encoding)
    match format_of(path, name, codec):
        case "workbook":
            with open_workbook(path) as workbook:
                filled = any(row.cells for sheet in sheets_of(workbook, Layout()) for row in sheet.rows())
        case "parquet":
            try:
                filled = bool(pq.read_schema(path).names)
            except (pa.ArrowException, OSError):
                raise FileRefused("damaged", "The file is damaged or incomplete. Write it again.") from None
        case _:
            with open_text(path, codec) as text:
                filled = sum(not block.isspace() for block in iter(lambda: text.read(_BLOCK), "")) > 0
    if not filled:
        raise empty()
