"""Reads the files of one role or catalogue as they are, and notes what each says beside its rows."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

import pyarrow as pa

from etl_defs.database import Database
from etl_defs.deliveries.contract.layouts import AS_AGREED
from etl_defs.deliveries.contract.model import FileCatalogue, Source
from etl_defs.deliveries.delivery import DeliveredFile
from etl_defs.deliveries.parsing.control_totals import TotalRow, TotalRowFinder
from etl_defs.deliveries.parsing.layouts import with_field_names
from etl_defs.deliveries.results.model import FileResult
from etl_defs.errors import ExtractError
from etl_defs.files import FileRefused, OpenFile, PreambleCell, Reader, reading_ahead
from etl_defs.files.many import with_file
from etl_defs.files.staging import Part, stage, unite
from etl_defs.sql import FILE, HIDDEN, literal, literals


@dataclass
class ReadFile:
    name: str
    result: FileResult
    refusal: FileRefused | None = None
    preamble: dict[str, PreambleCell] = field(default_factory=dict)
    total_row: TotalRow | None = None


class Cells(NamedTuple):
    """The rows of some files, under their fields' names, with `sql.LINE` and perhaps `sql.FAULTS`."""

    query: str
    file: str
    """An expression for each row's file. It is `sql.FILE`, unless there is only one."""


class Reading:
    """Files of text are staged together, so that each further one costs no query."""

    def __init__(self, db: Database, table: Source | FileCatalogue, other_sheets: Sequence[str]) -> None:
        self.files: list[ReadFile] = []
        self.fingerprints: dict[str, list[int]] = {}
        self._db, self._table = db, table
        source = table if isinstance(table, Source) else None
        layout, schema = source.layout if source else AS_AGREED, table.compiled
        self._fields = {layout.heading(name): name for name in schema.types}
        self._totals = source.totals if source else None
        self._has_open_dates = any(column.format == "any" for column in schema.columns)
        above = source.preamble if source else []
        self._reader = Reader(
            layout.as_in_file(schema.columns),
            dialect=table.dialect,
            encoding=table.encoding,
            preamble={layout.heading(each.name): (each.row, each.column_number) for each in above},
            closed=schema.closed,
            ordered=schema.ordered,
            prefer_sheet=source.sheet if source else None,
            other_sheets=other_sheets,
        )

    def read(self, files: Sequence[DeliveredFile]) -> Iterator[Cells]:
        """A table for each run of files that can be converted together."""
        for _, group in groupby(self._opened(files), key=self._kind):
            reads, opened = zip(*group, strict=True)
            if opened[0].is_typed:
                tables = self._typed_tables(reads, opened)
            else:
                ahead = reading_ahead(zip(reads, opened, strict=True))
                batches = (batch for each in ahead for batch in self._batches(*each))
                tables = [list(stage(self._db, batches, ()))]
            # A file may be refused after some of its rows were read.
            refused = [read.name for read in reads if read.refusal]
            for parts in tables if len(refused) < len(reads) else ():
                query = unite(self._db, parts, ()).query
                if refused:
                    query = f"FROM ({query}) WHERE {FILE} NOT IN {literals(refused)}"
                yield Cells(
                    with_field_names(self._db, query, self._fields), FILE if reads[1:] else literal(reads[0].name)
                )

    def _kind(self, file: tuple[ReadFile, OpenFile]) -> object:
        """Each file must prove by itself in which order its dates have day and month."""
        read, opened = file
        return read.name if self._has_open_dates else opened.is_typed

    def _opened(self, files: Sequence[DeliveredFile]) -> Iterator[tuple[ReadFile, OpenFile]]:
        repeats = self._repeats(files)
        for file in files:
            read = ReadFile(file.shown, FileResult(role=self._table.name, name=file.shown), repeats.get(file.shown))
            self.files.append(read)
            opened = None
            if not read.refusal:
                with _noting_refusal(read):
                    opened = self._reader.open(file.path, file.shown, member=file.member)
                    self.fingerprints[str(file.path.absolute())] = opened.fingerprint
            if opened:
                yield read, opened

    def _batches(self, read: ReadFile, file: OpenFile) -> Iterator[pa.RecordBatch]:
        finder = self._totals and TotalRowFinder(self._totals.label)
        count = 0
        with _noting_refusal(read):
            for batch in finder.without_it(file.batches()) if finder else file.batches():
                count += batch.num_rows
                wanted = [each for each in batch.schema.names if each in self._fields or each.startswith(HIDDEN)]
                yield with_file(batch.select(wanted), read.name)
            read.total_row = finder.found if finder else None
            self._note(read, file, count)

    def _typed_tables(self, reads: Sequence[ReadFile], files: Sequence[OpenFile]) -> list[list[Part]]:
        """Only files with the same types share a table, since a union would turn numbers into text."""
        parts = []
        for read, file in zip(reads, files, strict=True):
            with _noting_refusal(read):
                query, count = file.query(self._db)
                parts.append(Part(f"SELECT *, {literal(read.name)} AS {FILE} FROM ({query})", count))
                self._note(read, file, count)
        return [list(same) for _, same in groupby(parts, key=lambda part: self._db.columns(part.query))]

    def _note(self, read: ReadFile, file: OpenFile, count: int) -> None:
        labels = {self._fields.get(heading): label for heading, label in file.labels.items()}
        read.result.labels = {name: label for name, label in labels.items() if name and label and label != name}
        read.result.sheet, read.result.rows = file.header.sheet, count
        read.preamble = {self._fields[heading]: cell for heading, cell in file.preamble.items()}

    def _repeats(self, files: Sequence[DeliveredFile]) -> dict[str, FileRefused]:
        """The files that may not join the earlier ones, by name."""
        if not (isinstance(self._table, Source) and self._table.multiple):
            problem = '"{}" takes one file, and already has {}.'
            return {
                file.shown: FileRefused("multiple", problem.format(self._table.name, files[0].shown))
                for file in files[1:]
            }
        sizes = {file: file.size for file in files if file.path.is_file()}
        counts, repeats = Counter(sizes.values()), {}
        first: dict[str, str] = {}
        for file in (file for file, size in sizes.items() if counts[size] > 1):
            with suppress(OSError, FileRefused):  # The reader says why.
                other = first.setdefault(file.sha256(), file.shown)
                if other != file.shown:
                    repeats[file.shown] = FileRefused("duplicate_file", f"The file has the same content as {other}.")
        return repeats


@contextmanager
def _noting_refusal(read: ReadFile) -> Iterator[None]:
    try:
        yield
    except FileRefused as refusal:
        read.refusal = refusal
    except ExtractError as error:
        if error.reason == "changed":
            raise
        read.refusal = FileRefused("unreadable", error.message)
