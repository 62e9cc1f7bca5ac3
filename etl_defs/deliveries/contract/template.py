"""An empty workbook for providers to fill in."""

from dataclasses import replace
from pathlib import Path

from etl_defs.contracts import Column
from etl_defs.deliveries.contract.model import DeliveryContract, Source
from etl_defs.files import Dialect
from etl_defs.files.formats.xlsx.writer import Sheet, SheetColumn, write_workbook
from etl_defs.sql.types import BIGINT, BOOLEAN, DATE, OPEN_DECIMAL, TIME, TIMESTAMPTZ

_ROWS_TO_FILL = 20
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
    columns, rows = _with_total_row(source, columns)
    columns = columns if dialect.header else list(map(_nameless, columns))
    return Sheet(source.sheet, columns, rows, header_row=header_row, above=above)


def _with_total_row(source: Source, columns: list[SheetColumn]) -> tuple[list[SheetColumn], list[list[str | None]]]:
    """The columns' notes say what the total row holds. A required one stands below some empty rows, with its label."""
    totals = source.totals
    if totals is None:
        return columns, []
    headings = [column.name for column in columns]
    figures = [(place, f"the sum of {source.layout.heading(name)}") for name, place in totals.places.items()]
    figures += [] if totals.count is None else [(totals.count, "the number of records")]
    holds = {
        place - 1 if isinstance(place, int) else headings.index(source.layout.heading(place)): figure
        for place, figure in figures
    }
    label_at = next((position for position in range(len(columns)) if position not in holds), None)
    if label_at is not None:
        holds[label_at] = f'"{totals.label}". Insert rows above it as needed'
    noted = [
        replace(column, note=f"{column.note}\nIn the total row: {holds[position]}") if position in holds else column
        for position, column in enumerate(columns)
    ]
    if not totals.required:
        return noted, []
    empty: list[str | None] = [None] * len(columns)
    total_row = [totals.label if position == label_at else None for position in range(len(columns))]
    return noted, [*[empty] * _ROWS_TO_FILL, total_row]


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
