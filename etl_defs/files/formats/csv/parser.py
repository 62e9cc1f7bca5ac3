"""Splitting delimited text into records, and telling what is wrong with their quotes."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import count

from etl_defs.files import limits
from etl_defs.files.dialect import Dialect
from etl_defs.files.errors import Fault, FileRefused, too_long
from etl_defs.files.header import Row

_STAND_IN = "\ud800"
"""For a delimiter of several characters, which `csv` lacks. No decoded text holds this one."""
_PADDING = "\0"


class RecordParser:
    """`csv` splits, and lets any quote pass. Regular expressions then hold each record to the grammar."""

    def __init__(self, dialect: Dialect, delimiter: str) -> None:
        self.dialect = dialect
        self.delimiter = delimiter
        self._mark = delimiter if len(delimiter) == 1 else _STAND_IN
        self._doubled = dialect.double_quote or dialect.escape_char == dialect.quote_char
        mark, quote, escape = (re.escape(c or "") for c in (self._mark, dialect.quote_char or '"', dialect.escape))
        escaped = rf"|{escape}[\s\S]" if escape else ""
        inside = f"(?:[^{quote}{escape}]++{f'|{quote}{quote}' if self._doubled else ''}{escaped})*+"
        quoted = f"{quote}{inside}{quote}"
        bare = rf"(?:[^{mark}{escape}\r\n]++{escaped})*+"
        pad = "" if delimiter == " " else rf"[ {_PADDING}]*+"
        tight = f"(?>{quoted}|(?!{pad}{quote}){bare})"
        opening = pad if dialect.skip_initial_space else ""
        loose = rf"(?>{pad}{quoted}{pad}(?=[{mark}\r\n]|\Z)|(?!{opening}{quote}){bare})"
        self._tight = re.compile(rf"{tight}(?:{mark}{tight})*+[\r\n]*").fullmatch
        self._loose = re.compile(rf"{loose}(?:{mark}{loose})*+[\r\n]*").fullmatch
        self._padded_field = re.compile(rf"{pad}({quoted}){pad}({mark}|[\r\n]*\Z)|({bare}{mark}?)")
        self._up_to_bad_quote = re.compile(f"(?:{loose}{mark})*+{pad}({quote}{inside})({quote})?")
        null = dialect.null_sequence
        self._escaped_null = None
        if null and dialect.escape and dialect.escape in null:  # Unescaping would turn \N into N.
            self._escaped_null = re.compile(rf"(?<![^{mark}]){re.escape(null)}(?![^{mark}\r\n])")

    def rows(self, lines: Iterable[tuple[int, str]], number: int = 1) -> Iterator[Row]:
        """The records in numbered lines, of which the first is row `number`. No line is read before it is needed."""
        csv.field_size_limit(max(csv.field_size_limit(), limits.LINE_LENGTH))
        dialect, quote = self.dialect, self.dialect.quote_char
        taken: list[str] = []
        line, comment = 0, False
        rewritten = self._mark != self.delimiter or self._escaped_null

        def feed() -> Iterator[str]:
            nonlocal line, comment
            size, numbers = 0, count(number)
            for at, whole in lines:
                text = whole if taken else whole.lstrip(_PADDING)
                if not taken:
                    line, size = at, 0
                    comment = next(numbers) in dialect.comment_rows or text.startswith(dialect.comment_char or ())
                taken.append(whole)
                size += len(whole)
                if size > limits.LINE_LENGTH:
                    raise self._unclosed(line, "".join(taken)) if taken[1:] else too_long(line)
                yield "\n" if comment else self._rewritten(text) if rewritten else text

        for cells in self._reader(feed()):
            text = "".join(taken)
            fault = None
            if quote and quote in text and not comment:
                marked = (self._rewritten(text) if rewritten else text).lstrip(_PADDING)
                if self._tight(marked):
                    pass
                elif self._loose(marked):
                    cells = next(self._reader([self._padded_field.sub(r"\1\2\3", marked)]))
                else:
                    fault = self._stray_quote(line, text, len(taken))
            if _PADDING in text:
                cells = [cell.strip(_PADDING) for cell in cells]
            if rewritten:
                cells = [cell.replace(_STAND_IN, self.delimiter) for cell in cells]
            yield Row(line, cells, text, fault)
            taken.clear()

    def _reader(self, lines: Iterable[str]) -> Iterator[list[str]]:
        return csv.reader(
            lines,
            delimiter=self._mark,
            quotechar=self.dialect.quote_char or None,
            quoting=csv.QUOTE_MINIMAL if self.dialect.quote_char else csv.QUOTE_NONE,
            doublequote=self._doubled,
            escapechar=self.dialect.escape,
            skipinitialspace=self.dialect.skip_initial_space,
        )

    def _rewritten(self, text: str) -> str:
        text = text.replace(self.delimiter, self._mark)
        return self._escaped_null.sub(self._protected, text) if self._escaped_null else text

    def _protected(self, null: re.Match[str]) -> str:
        return "".join(f"{self.dialect.escape}{character}" for character in null[0])

    def _stray_quote(self, line: int, text: str, lines: int) -> Fault:
        """Within one line it harms one row. Otherwise nobody can tell where the next row begins."""
        bad = self._up_to_bad_quote.match(self._rewritten(text).lstrip(_PADDING))
        if lines > 1 or not bad or not bad[2]:
            raise self._unclosed(line, text)
        message = "A field goes on after its closing quote. Put the whole field in quotes, and double each quote in it"
        return Fault(None, "quote", text.rstrip("\r\n"), message)

    def _unclosed(self, line: int, text: str) -> FileRefused:
        text = self._rewritten(text).lstrip(_PADDING)
        if bad := self._up_to_bad_quote.match(text):
            line += len(re.findall(r"\r\n?|\n", text[: bad.start(1)]))
        cause = "A quote opens a field and never closes it"
        if bad and bad[2] and not re.search(r"[\r\n]", bad[1]):
            cause = "A field goes on after its closing quote, in a row of several lines"
        problem = (
            f"{cause}, so the rows below cannot be told apart. "
            "Remove it, or put the whole field in quotes and double each quote in it."
        )
        return FileRefused("quote", problem, line)
