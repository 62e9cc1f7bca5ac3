"""The one reader of files, which pipelines and deliveries share."""

from etl_defs.files.dialect import Dialect
from etl_defs.files.probe import probe
from etl_defs.files.reader import read_file
from etl_defs.files.refusal import FileRefused, check_upload_size
from etl_defs.files.survey import Survey, survey
from etl_defs.files.table import FileTable, PreambleCell, ensure_unchanged
from etl_defs.files.text import codec_name

__all__ = [
    "Dialect",
    "FileRefused",
    "FileTable",
    "PreambleCell",
    "Survey",
    "check_upload_size",
    "codec_name",
    "ensure_unchanged",
    "probe",
    "read_file",
    "survey",
]
