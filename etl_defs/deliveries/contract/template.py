"""An empty workbook for providers to fill in."""

from dataclasses import replace
from pathlib import Path

from etl_defs.contracts import Column
from etl_defs.deliveries.contract.model import DeliveryContract, Source
from etl_defs.files import Dialect
from etl_defs.files.formats.xlsx.writer import Sheet, SheetColumn, write_workbook
from etl_defs.sql.types import BIGINT, BOOLEAN, DATE, OPEN_DECIMAL, TIME, TIMESTAMPTZ

_CELLS = {
    BIGINT: ("A whole number", "0"),
    BOOLEAN: ("Yes or no", None),
    DATE: ("A date", "yyyy-mm-dd"),
    TIME: ("A time of day", "hh:mm:ss"),
    TIMESTAMPTZ: ("A date and time, in UTC", "yyyy-mm-dd hh:mm:ss"),
    OPEN_DECIMAL: ("A number", None),
}


def write_template(contract: DeliveryContract, path: Path) -> None:
    """Write an empty workbook for providers to fill in, with a sheet for each role and a note on each column.

    Args:
        contract: The contract whose sources become sheets. `contract.in_layout(name)` gives a provider's own.
        path: The xlsx file to write.

    Example:
        >>> write_template(load_contract("contract.yaml"), Path("template.xlsx"))
    """
    write_workbook(path, map(_sheet, contract.sources))


def _sheet(source: Source) -> Sheet:
    dialect = source.dialect or Dialect()
    places = {source.layout.heading(field.name): (field.row, field.column_number) for field in source.preamble}
    in_file = source.layout.as_in_file([_with_own_codes(source, column) for column in source.compiled.columns])
    columns = [_sheet_column(column) for column in in_file if column.name not in places]
    above = {places[column.name]: _nameless(_sheet_column(column)) for column in in_file if column.name in places}
    header_row = min(dialect.header_rows or [1 + max((row for row, _ in above), default=0)])
    columns = columns if dialect.header else list(map(_nameless, columns))
    return Sheet(source.sheet, columns, header_row=header_row, above=above)


def _with_own_codes(source: Source, column: Column) -> Column:
    own = {code: spelt for spelt, code in source.layout.translations(column.name).items()}
    return replace(column, enum=column.enum and tuple(own.get(choice, choice) for choice in column.enum))


def _nameless(column: SheetColumn) -> SheetColumn:
    """For a cell that is read as data."""
    return replace(column, name="", note=f"{column.name}\n{column.note}")


def _sheet_column(column: Column) -> SheetColumn:
    kind, format_ = _CELLS.get(column.type, ("Text", "@"))
    if column.type.is_decimal:
        scale = column.type.scale
        # "#" shows a place too many, which "0.00" would hide by rounding.
        kind, format_ = f"A number with at most {scale} decimal places", f"0.{'0' * scale}####" if scale else None
    if column.negative_marks:
        marks = ", ".join(filter(None, (*column.positive_marks, *column.negative_marks)))
        kind, format_ = f"{kind}, with its sign as one of: {marks}", None
    choices = column.true_values[:1] + column.false_values[:1] if column.type == BOOLEAN else column.enum or ()
    note = "\n".join(filter(None, [column.description, kind, *column.rules()]))
    return SheetColumn(column.name, format_, note, [choice for choice in choices if isinstance(choice, str)])
