"""The one reader of files, which pipelines and deliveries share, and the one writer of workbooks."""

from etl_defs.files.dialect import Dialect
from etl_defs.files.reader import read_file
from etl_defs.files.refusal import FileRefused, check_upload_size
from etl_defs.files.survey import Survey, survey
from etl_defs.files.table import FileTable, PreambleCell, ensure_unchanged
from etl_defs.files.text import codec_name
from etl_defs.files.workbook_writer import Sheet, SheetColumn, sheet_name, write_workbook

__all__ = [
    "Dialect",
    "FileRefused",
    "FileTable",
    "PreambleCell",
    "Sheet",
    "SheetColumn",
    "Survey",
    "check_upload_size",
    "codec_name",
    "ensure_unchanged",
    "read_file",
    "sheet_name",
    "survey",
    "write_workbook",
]
