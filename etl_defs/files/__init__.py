"""The one reader of files, which pipelines and deliveries share, and the writer of each format."""

from etl_defs.files.archives import Member, members_of
from etl_defs.files.base import Survey
from etl_defs.files.compression import split_compression
from etl_defs.files.dialect import Dialect
from etl_defs.files.encoding import codec_name
from etl_defs.files.errors import FAULT_RULES, FileRefused, check_upload_size, listed
from etl_defs.files.formats import WORKBOOK_SUFFIXES, rows_by_sheet
from etl_defs.files.formats.json_lines.writer import nested_as_json
from etl_defs.files.formats.xlsx.archive import open_workbook
from etl_defs.files.input import InputFile
from etl_defs.files.many import batches_of, read_files, reading_ahead
from etl_defs.files.paths import ensure_unchanged, fingerprint_of, path_in_sql
from etl_defs.files.reader import FileTable, OpenFile, PreambleCell, Reader, ensure_sound, probe, read_file, survey
from etl_defs.files.stream import ColumnsChanged, Stream, stream_of
from etl_defs.files.writer import output_format, write_file

__all__ = [
    "FAULT_RULES",
    "WORKBOOK_SUFFIXES",
    "ColumnsChanged",
    "Dialect",
    "FileRefused",
    "FileTable",
    "InputFile",
    "Member",
    "OpenFile",
    "PreambleCell",
    "Reader",
    "Stream",
    "Survey",
    "batches_of",
    "check_upload_size",
    "codec_name",
    "ensure_sound",
    "ensure_unchanged",
    "fingerprint_of",
    "listed",
    "members_of",
    "nested_as_json",
    "open_workbook",
    "output_format",
    "path_in_sql",
    "probe",
    "read_file",
    "read_files",
    "reading_ahead",
    "rows_by_sheet",
    "split_compression",
    "stream_of",
    "survey",
    "write_file",
]
