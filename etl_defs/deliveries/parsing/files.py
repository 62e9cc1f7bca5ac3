"""Reads the files of one role or catalogue, and finds all their format errors."""

import filecmp
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from etl_defs.contracts import Column, Schema
from etl_defs.database import Database
from etl_defs.deliveries.contract.layouts import AS_AGREED
from etl_defs.deliveries.contract.model import FileCatalogue, Source
from etl_defs.deliveries.contract.references import PROVENANCE
from etl_defs.deliveries.delivery import DeliveredFile
from etl_defs.deliveries.parsing.conversion import Converted, convert_rows, types_only, united
from etl_defs.deliveries.parsing.layouts import with_agreed_values, with_field_names
from etl_defs.deliveries.results.model import FileResult, Violation
from etl_defs.deliveries.results.summary import counted
from etl_defs.deliveries.results.violations import AT_ROW, as_query, texts
from etl_defs.engine.handle import Handle
from etl_defs.errors import ExtractError
from etl_defs.files import FileRefused, FileTable, read_file
from etl_defs.sql import LINE, aliased, literal, nothing, quote

_FORMAT = {**texts(class_="format"), **AT_ROW}


@dataclass
class Parsing:
    db: Database
    table: Source | FileCatalogue
    sheets: Sequence[str] = ()
    """The sheets of all roles."""
    files: list[FileResult] = field(default_factory=list)
    violations: list[str] = field(default_factory=list)
    cells: list[str] = field(default_factory=list)
    """Each file's rows as text, with `_file` and `_line`."""
    reasons: Counter[str] = field(default_factory=Counter)
    """The rows that failed, by their first fault."""
    fingerprints: dict[str, list[int]] = field(default_factory=dict)
    labels: list[str] = field(default_factory=list)
    """The columns that a file calls by another name: see `in_providers_terms`."""
    _parts: list[Handle] = field(default_factory=list)

    def read(self, files: Sequence[DeliveredFile]) -> Handle:
        """The well-formed rows of all the files, as one table."""
        for position, file in enumerate(files):
            before = len(self.violations)
            result = FileResult(role=self.table.name, name=file.shown)
            if read := self._read(file, files[:position]):
                result.sheet, result.rows = read.sheet, read.count
                result.labels = {name: label for name, label in read.labels.items() if label and label != name}
            result.status = "ERROR" if self.violations[before:] else "PARSED"
            self.files.append(result)
        self._require_rows(files)
        empty = Handle.of(self.db, nothing(self.table.compiled.types | PROVENANCE), 0)
        return united(self.db, self._parts) if self._parts else empty

    def _read(self, file: DeliveredFile, earlier: Sequence[DeliveredFile]) -> FileTable | None:
        table = self.table
        layout, preamble = (table.layout, table.preamble) if isinstance(table, Source) else (AS_AGREED, [])
        try:
            self._refuse_repeats(file, earlier)
            read = read_file(
                self.db,
                file.path,
                layout.as_in_file(table.compiled.columns),
                dialect=table.dialect,
                encoding=table.encoding,
                preamble={layout.heading(each.name): (each.row, each.column_number) for each in preamble},
                name=file.shown,
                closed=table.compiled.closed,
                ordered=table.compiled.ordered,
                prefer_sheet=table.sheet if isinstance(table, Source) else None,
                other_sheets=self.sheets,
            )
        except FileRefused as refusal:
            self._refuse(file, refusal)
            return None
        except ExtractError as error:
            if error.reason == "changed":
                raise
            self._refuse(file, FileRefused("unreadable", error.message))
            return None
        if isinstance(table, Source):
            read = with_field_names(self.db, read, table)
        self.fingerprints[str(file.path.absolute())] = read.fingerprint
        present = self.db.columns(read.query)
        shown = {name: f"{quote(name) if name in present else 'NULL'}::VARCHAR" for name in table.compiled.types}
        self.cells.append(
            f"SELECT {aliased({'_file': literal(file.shown), '_line': LINE, **shown})} FROM ({read.query})"
        )
        if renamed := [(name, label) for name, label in read.labels.items() if label and label != name]:
            rows = ", ".join(f"({literal(file.shown)}, {literal(name)}, {literal(label)})" for name, label in renamed)
            self.labels.append(f"FROM (VALUES {rows}) AS labels(file, name, label)")
        self._convert(file, read)
        return read

    def _convert(self, file: DeliveredFile, read: FileTable) -> None:
        columns, query = [], read.query
        for column in self.table.compiled.columns:
            if column.name in read.preamble:
                # Its fault is told once, at its own line, and the rows go on without it.
                cell = read.preamble[column.name]
                alone = f"SELECT {literal(cell.value)} AS {quote(column.name)}"
                if self._checked(file, alone, [column], cell.line).failed:
                    query = f"SELECT * EXCLUDE ({quote(column.name)}) FROM ({query})"
                column = types_only(column)
            columns.append(column)
        converted = self._checked(file, query, columns, read.first_line)
        self._parts.append(converted.rows)
        if converted.failed:
            self.reasons.update(converted.reasons(self.db))

    def _checked(self, file: DeliveredFile, query: str, columns: Sequence[Column], first_line: int | None) -> Converted:
        if isinstance(self.table, Source):
            query = with_agreed_values(self.db, query, self.table)
        # Numbering rows while reading would keep the scan to one thread.
        line = LINE if first_line is None else f"{first_line} + file_row_number"
        converted = convert_rows(
            self.db,
            query,
            Schema(self.table.name, tuple(columns)),
            stored=[LINE] if first_line is None else [],
            added={**texts(_source=self.table.name, _file=file.shown), "_line": line},
        )
        if converted.failed:
            self.violations.append(converted.violations(_FORMAT))
        return replace(converted, rows=converted.rows.without(LINE))

    def _require_rows(self, files: Sequence[DeliveredFile]) -> None:
        """An untouched template breaks no other rule. A file that was refused has told its own fault."""
        counts = [result.rows for result in self.files]
        if not files or None in counts or not isinstance(self.table, Source):
            return
        found, needed = sum(filter(None, counts)), self.table.rows_needed
        if found < needed:
            has = f"only {counted(found, 'row')}" if found else "no rows below its header"
            problem = f'"{self.table.role}" has {has}. It needs at least {counted(needed, "row")}.'
            self._refuse(files[0], FileRefused("minRows", problem))
            self.files[0].status = "ERROR"

    def _refuse_repeats(self, file: DeliveredFile, earlier: Sequence[DeliveredFile]) -> None:
        if earlier and not (isinstance(self.table, Source) and self.table.multiple):
            raise FileRefused("multiple", f'"{self.table.name}" takes one file, and already has {earlier[0].shown}.')
        for other in earlier:
            if file.path.is_file() and other.path.is_file() and filecmp.cmp(file.path, other.path, shallow=False):
                raise FileRefused("duplicate_file", f"The file has the same content as {other.shown}.")

    def _refuse(self, file: DeliveredFile, refusal: FileRefused) -> None:
        violation = Violation(
            class_="format",
            rule=refusal.rule,
            role=self.table.name,
            file=file.shown,
            line=refusal.line,
            column=refusal.column,
            message=refusal.problem.removesuffix("."),
            detail=refusal.detail or refusal.advice,
        )
        self.violations.append(as_query(self.db, [violation]))
