"""Files, local or on S3, as sources and sinks."""

from etl_defs.connectors.files.local import local_files
from etl_defs.connectors.files.sink import FileSink
from etl_defs.connectors.files.source import FileSource

__all__ = ["FileSink", "FileSource", "local_files"]
