"""Converts the files of one role or catalogue to a typed table, and finds all their format errors."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import pyarrow as pa

from etl_defs.contracts import Column, Schema
from etl_defs.database import Database
from etl_defs.deliveries.contract.model import FileCatalogue, Source
from etl_defs.deliveries.contract.parts import ControlTotals
from etl_defs.deliveries.contract.references import PROVENANCE
from etl_defs.deliveries.delivery import DeliveredFile
from etl_defs.deliveries.parsing.control_totals import count_mismatch, missing_row, sum_mismatch
from etl_defs.deliveries.parsing.conversion import Converted, convert_rows, types_only, united
from etl_defs.deliveries.parsing.layouts import with_agreed_values
from etl_defs.deliveries.parsing.reading import Cells, ReadFile, Reading
from etl_defs.deliveries.results.model import FileResult, Violation
from etl_defs.deliveries.results.summary import counted
from etl_defs.deliveries.results.violations import AT_ROW, as_query, texts
from etl_defs.engine.handle import Handle
from etl_defs.files import FileRefused
from etl_defs.spool import spooled
from etl_defs.sql import FILE, LINE, aliased, case, literals, nothing, quote, replacing

_FORMAT = {**texts(class_="format"), **AT_ROW}


class Parsing:
    def __init__(self, db: Database, table: Source | FileCatalogue, sheets: Sequence[str] = ()) -> None:
        """`sheets` are those of all roles."""
        self.files: list[FileResult] = []
        self.violations: list[str] = []
        self.cells: list[str] = []
        """The rows as text, with `_file` and `_line`."""
        self.reasons: Counter[str] = Counter()
        """The rows that failed, by their first fault."""
        self._db, self._table = db, table
        self._source = table if isinstance(table, Source) else None
        self._reading = Reading(db, table, sheets)
        self._refusals: list[Violation] = []
        self._faulty: set[str] = set()
        """The files with a cell that does not fit."""

    @property
    def fingerprints(self) -> dict[str, list[int]]:
        return self._reading.fingerprints

    def read(self, files: Sequence[DeliveredFile]) -> Handle:
        """The well-formed rows of all the files, as one table."""
        tables = list(self._reading.read(files))
        sound = [file for file in self._reading.files if not file.refusal]
        for file in self._reading.files:
            self._refuse(file, file.refusal)
        bad_preambles = self._check_preambles(sound)
        parts = [self._convert(cells, bad_preambles) for cells in tables]
        if parts:
            rows = united(self._db, parts)
        else:
            rows = Handle.of(self._db, nothing(self._table.compiled.types | PROVENANCE), 0)
        if self._source and self._source.totals:
            self._check_totals(self._source, self._source.totals, sound, rows)
        if self._source and sound == self._reading.files != []:  # A refused file has told its own fault.
            self._require_rows(self._source, sound)
        if self._refusals:
            self.violations.insert(0, as_query(self._db, self._refusals))
        failed = self._faulty | {violation.file for violation in self._refusals}
        for file in self._reading.files:
            file.result.status = "ERROR" if file.name in failed else "PARSED"
            self.files.append(file.result)
        return rows

    def _convert(self, cells: Cells, bad_preambles: Mapping[str, set[str]]) -> Handle:
        """A preamble's fault is told once, at its own line, and the rows go on without it."""
        schema, present = self._table.compiled, self._db.columns(cells.query)
        shown = {name: f"{quote(name) if name in present else 'NULL'}::VARCHAR" for name in schema.types}
        self.cells.append(f"SELECT {aliased({'_file': cells.file, '_line': LINE, **shown})} FROM ({cells.query})")
        emptied = {
            name: case({f"{FILE} NOT IN {literals(files)}": quote(name)})
            for name, files in bad_preambles.items()
            if files
        }
        cells = cells._replace(query=replacing(cells.query, emptied))
        columns = [types_only(column) if column.name in bad_preambles else column for column in schema.columns]
        converted = self._checked(cells, columns)
        if converted.failed:
            self.reasons.update(converted.reasons(self._db))
        return converted.rows

    def _checked(self, cells: Cells, columns: Sequence[Column]) -> Converted:
        converted = convert_rows(
            self._db,
            with_agreed_values(self._db, cells.query, self._source) if self._source else cells.query,
            Schema(self._table.name, tuple(columns)),
            stored=[LINE, FILE] if cells.file == FILE else [LINE],
            added={**texts(_source=self._table.name), "_file": cells.file, "_line": LINE},
        )
        if converted.failed:
            self.violations.append(converted.violations(_FORMAT))
            self._faulty |= self._files_in(self.violations[-1])
        return replace(converted, rows=converted.rows.without(LINE, FILE))

    def _files_in(self, violations: str) -> set[str]:
        return {file for (file,) in self._db.rows(f"SELECT DISTINCT file FROM ({violations})")}

    def _check_single_cells(self, columns: Sequence[Column], rows: Sequence[Mapping[str, object]]) -> Converted:
        """For what stands outside the records. Each row has `sql.FILE`, `sql.LINE` and the columns' text."""
        schema = pa.schema({FILE: pa.string(), LINE: pa.int64(), **{column.name: pa.string() for column in columns}})
        cells = Cells(spooled(self._db, pa.Table.from_pylist(rows, schema)), FILE)
        return self._checked(cells, columns)

    def _check_preambles(self, files: Sequence[ReadFile]) -> dict[str, set[str]]:
        """For each field of the preamble, the files in which it does not fit."""
        bad = {}
        for column in self._table.compiled.columns:
            cells = {file.name: file.preamble[column.name] for file in files if column.name in file.preamble}
            if cells:
                rows = [{FILE: name, LINE: cell.line, column.name: cell.value} for name, cell in cells.items()]
                checked = self._check_single_cells([column], rows)
                bad[column.name] = self._files_in(self.violations[-1]) if checked.failed else set()
        return bad

    def _check_totals(self, source: Source, totals: ControlTotals, files: Sequence[ReadFile], rows: Handle) -> None:
        def in_file(place: str | int) -> str | int:
            return source.layout.heading(place) if isinstance(place, str) else place

        stated = []
        for file in files:
            row = file.total_row
            if row is None:
                self._refuse(file, missing_row(totals) if totals.required else None)
                continue
            if totals.count is not None:
                self._refuse(file, count_mismatch(row.cell(in_file(totals.count)), file.result.rows or 0, row.line))
            sums = {name: row.cell(in_file(place)) for name, place in totals.places.items()}
            stated.append({FILE: file.name, LINE: row.line, **sums})
        summed = [column for column in source.compiled.columns if column.name in totals.places]
        if stated and summed:
            columns = [replace(types_only(column), required=True) for column in summed]
            self._compare_sums(files, self._check_single_cells(columns, stated).rows, rows, list(totals.places))

    def _compare_sums(self, files: Sequence[ReadFile], stated: Handle, rows: Handle, names: Sequence[str]) -> None:
        """A file with a faulty row has no sums yet."""
        by_name = {file.name: file for file in files if file.name not in self._faulty}
        for name in names:
            sums = f"SELECT _file, sum({quote(name)}) AS actual FROM ({rows.query}) GROUP BY _file"
            both = (
                f"(SELECT _file, _line, {quote(name)} AS stated FROM ({stated.query})) LEFT JOIN ({sums}) USING (_file)"
            )
            for file, line, total, actual in self._db.rows(
                f"SELECT _file, _line, stated, actual FROM {both} ORDER BY 1"
            ):
                if file in by_name:
                    self._refuse(by_name[file], sum_mismatch(name, total, actual or 0, line))

    def _require_rows(self, source: Source, files: Sequence[ReadFile]) -> None:
        """An untouched template breaks no other rule."""
        found, needed = sum(file.result.rows or 0 for file in files), source.rows_needed
        if found < needed:
            has = f"only {counted(found, 'row')}" if found else "no rows below its header"
            problem = f'"{source.role}" has {has}. It needs at least {counted(needed, "row")}.'
            self._refuse(files[0], FileRefused("minRows", problem))

    def _refuse(self, file: ReadFile, refusal: FileRefused | None) -> None:
        if refusal:
            violation = Violation(
                class_="format",
                rule=refusal.rule,
                role=self._table.name,
                file=file.name,
                line=refusal.line,
                column=refusal.column,
                message=refusal.problem.removesuffix("."),
                detail=refusal.detail or refusal.advice,
            )
            self._refusals.append(violation)
