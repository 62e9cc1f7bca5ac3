"""Choosing the delimiter that yields a file's header."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice, tee

from etl_defs.files.dialect import Dialect
from etl_defs.files.encoding import lines_of, open_text
from etl_defs.files.errors import FileRefused
from etl_defs.files.formats.csv.parser import RecordParser
from etl_defs.files.header import (
    SAMPLE_ROWS,
    SURVEY_ROWS,
    Header,
    Row,
    find_header,
    first_rows,
    guess_header,
    is_blank,
    is_wording,
)
from etl_defs.files.input import InputFile
from etl_defs.files.layout import Layout, NoHeader

DELIMITERS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "vertical bars"}
_SEP_LINE = re.compile(r'(?i)"?sep=(.)"?(?:\1|[,;\t ])*[\r\n]*')
_UNIFORM = 0.9
_GLANCE_ROWS = 1 + SAMPLE_ROWS - int(_UNIFORM * SAMPLE_ROWS)
"""Once so many rows are as wide as the header, no other width can be uniform in the sample."""


@dataclass(frozen=True)
class Reading:
    """A file's beginning, as one delimiter splits it."""

    parser: RecordParser
    header: Header
    glance: list[Row]
    """The very first rows of data. They are all that a plain file needs."""
    read_sample: Callable[[], list[Row]]

    @cached_property
    def sample(self) -> list[Row]:
        """The first rows of data."""
        return self.read_sample()

    @property
    def is_split(self) -> bool:
        """Whether the delimiter occurs in the header or, without one, in the first rows."""
        return any(len(row.cells) > 1 for row in (self.header.rows[-1:] if self.header.line else self.sample))

    @cached_property
    def usual_width(self) -> int:
        """How many fields a row has, with the empty ones that some programs write after the last column."""
        columns = len(self.header.labels)
        in_header = max(columns, len(self.header.rows[-1].cells)) if self.header.line else columns
        if sum(len(row.cells) == columns == in_header for row in self.glance) >= _GLANCE_ROWS:
            return columns
        widths = Counter(len(r.cells) for r in self.sample if len(r.cells) >= columns and is_blank(r.cells[columns:]))
        usual = max(widths, key=lambda width: (widths[width], width == in_header, -width), default=in_header)
        # Rows that a delimiter has shifted look the same, so a habit that the header lacks must be all but uniform.
        is_uniform = widths[usual] >= 2 and widths[usual] >= _UNIFORM * widths.total()
        return usual if usual <= in_header or is_uniform else in_header

    @property
    def agreeing(self) -> int:
        """How many rows of the sample are as wide as a header of several columns."""
        width = len(self.header.labels)
        return sum(1 < width <= len(r.cells) and is_blank(r.cells[width:]) and not r.fault for r in self.sample)


class DelimitedFile:
    def __init__(self, file: InputFile) -> None:
        self._file = file
        with open_text(file) as stream:
            announced = _SEP_LINE.fullmatch(stream.readline(10_000))
        self.sep_line = announced[0] if announced else ""
        """A first line that tells Excel the delimiter. It is a line, but no row."""
        self.delimiters = [announced[1]] if announced else list(DELIMITERS)
        if file.suffix == ".tsv":  # It decides where nothing else does, as in a single column.
            self.delimiters.sort(key=lambda mark: mark != "\t")

    @contextmanager
    def rows(self, parser: RecordParser) -> Iterator[Iterator[Row]]:
        with open_text(self._file) as stream:
            stream.read(len(self.sep_line))
            yield parser.rows(enumerate(lines_of(stream), 2 if self.sep_line else 1))

    def reading(self, layout: Layout) -> Reading:
        pinned = layout.dialect.delimiter
        if not pinned:
            marks = {mark for column in layout.columns for mark in (column.decimal_char, column.group_char)}
            return self._best(layout, sorted(self.delimiters, key=marks.__contains__))
        try:
            reading = self._best(layout, [pinned])
        except FileRefused as refusal:
            if not isinstance(refusal, NoHeader) or not refusal.found:
                self._refuse_other_delimiter(layout, pinned)
            raise
        named = layout.columns and layout.dialect.header
        if not named and len(layout.columns) != 1 and not reading.is_split:
            self._refuse_other_delimiter(layout, pinned)
        return reading

    def guess(self) -> Reading:
        """The likeliest reading of a file that has no contract yet."""
        readings = []
        for delimiter in self.delimiters:
            parser = RecordParser(Dialect(), delimiter)
            head: list[Row] = []
            with suppress(FileRefused), self.rows(parser) as rows:  # Another delimiter may do better.
                head.extend(islice(rows, SURVEY_ROWS))
            if header := guess_header(head):
                data = head[len(header.rows) :]
                readings.append(Reading(parser, header, glance=[], read_sample=data.copy))
        return max(readings, key=_plausibility) if readings else self.reading(Layout())

    def _best(self, layout: Layout, delimiters: list[str]) -> Reading:
        readings: list[Reading] = []
        refusals: list[FileRefused] = []
        for delimiter in delimiters:
            if any(_rules_out(reading, delimiter, layout) for reading in readings):
                continue
            within = min((len(reading.header.rows) for reading in readings), default=None) if layout.columns else None
            try:
                readings.append(self._read_with(RecordParser(layout.dialect, delimiter), layout, within))
            except FileRefused as refusal:
                refusals.append(refusal)
        decisive = [refusal for refusal in refusals if refusal.rule in ("limit", "encoding")]
        if decisive or not readings:
            raise max(decisive or refusals, key=lambda r: r.found if isinstance(r, NoHeader) else 0.5)
        if len(readings) == 1:
            return readings[0]
        if layout.columns and layout.dialect.header:
            return max(readings, key=lambda r: (-len(r.header.rows), len(layout.found(r.header.labels)), r.agreeing))
        return max(readings, key=lambda r: (r.agreeing, len(r.header.labels)))

    def _read_with(self, parser: RecordParser, layout: Layout, within: int | None) -> Reading:
        with self.rows(parser) as rows:
            searched, again = tee(rows)
            header = find_header(searched, layout, within)
            glance = _data(again, header, _GLANCE_ROWS)
        return Reading(parser, header, glance, partial(self._sample, parser, header))

    def _sample(self, parser: RecordParser, header: Header) -> list[Row]:
        with self.rows(parser) as rows:
            return _data(rows, header, SAMPLE_ROWS)

    def _refuse_other_delimiter(self, layout: Layout, pinned: str) -> None:
        try:
            other = self._best(
                layout, [mark for mark in dict.fromkeys([*self.delimiters, *DELIMITERS]) if mark != pinned]
            )
        except FileRefused:
            return
        if other.agreeing or (layout.dialect.header and len(other.header.labels) > 1):
            used, agreed = (DELIMITERS.get(mark, f'"{mark}"') for mark in (other.parser.delimiter, pinned))
            problem = f"The columns are separated by {used}; the agreed format uses {agreed}."
            raise FileRefused("delimiter", problem, other.header.line)


def _data(rows: Iterator[Row], header: Header, count: int) -> list[Row]:
    """Those of the first rows below the header that are not blank."""
    data: list[Row] = []
    with suppress(FileRefused):  # Reading the data will meet the same fault.
        data.extend(row for row in first_rows(islice(rows, len(header.rows), None), count) if not is_blank(row.cells))
    return data


def _rules_out(reading: Reading, delimiter: str, layout: Layout) -> bool:
    """Whether the first row is a header of several columns, which this delimiter would not split at all."""
    header = reading.header
    if header.line is None or len(header.rows) > 1 or delimiter in header.rows[0].text:
        return False
    return len(layout.found(header.labels) if layout.columns else header.labels) > 1


def _plausibility(found: Reading) -> tuple[bool, float, int]:
    """Decimal commas split the rows evenly too, but then the first of them passes for a header."""
    labels = found.header.labels
    rows = sum(not is_blank(row.cells) for row in found.sample)
    share = found.agreeing / rows if rows else 1
    return is_wording(labels) and len(labels) > 1, share, len(labels) if share else 0
