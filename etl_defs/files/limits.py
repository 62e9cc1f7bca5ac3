"""The limits of the reader. Past one, a file is refused."""

LINE_LENGTH = 16_000_000
"""Characters in one record, with the line breaks inside its quoted fields."""

COLUMNS = 4_096

HEADER_ROWS = 1_000
HEADER_CHARACTERS = 1_000_000
"""How far down the header is looked for. The rows above it stay in memory."""

UPLOAD_BYTES = 5 * 1024**3
"""One file that a provider sends. The files of a pipeline have no such limit."""

UNPACKED_BYTES = 100 * 1024**3
UNPACKED_RATIO = 200
UNPACKED_ALLOWANCE = 64 * 1024**2
"""A compressed file or a zip archive, unpacked. Past the allowance, it may be only so many times its packed size."""

MEMBERS = 10_000
"""The files in a zip archive."""

WORKBOOK_BYTES = 2 * 1024**3
"""All parts of a workbook, unpacked."""

WORKBOOK_TEXT_BYTES = 512 * 1024**2
"""The table of a workbook's distinct texts, unpacked. It is the one large part that stays in memory."""

SHEET_CELLS = 100_000_000
"""The rows that hold something, times the header's columns. A small file can describe a vast, sparse sheet."""

MERGED_CELLS = 5_000_000
"""The cells that the merged ranges of the sheets cover."""
