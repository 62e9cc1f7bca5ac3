"""What an approver signs, in a few figures: each entity's rows and sums."""

from decimal import Decimal
from pathlib import Path

from etl_defs.database import DATA_ERRORS, Database
from etl_defs.deliveries.contract.model import DeliveryContract, Entity, Source
from etl_defs.deliveries.package.exports import scan
from etl_defs.deliveries.results.model import Model
from etl_defs.engine.staging.folder import scratch_database
from etl_defs.sql import quote


class Total(Model):
    """A field's sum, and its two sides: the sum of balanced bookings is always zero. Each is None if too large."""

    sum: Decimal | None
    positive: Decimal | None
    negative: Decimal | None


class EntityTotals(Model):
    """An entity's number of `rows`, and the `sums` of its fields by name."""

    entity: str
    rows: int
    sums: dict[str, Total]


def entity_totals(contract: DeliveryContract, results: Path) -> list[EntityTotals]:
    """Count each entity's rows, and sum its fields of type `number` or `integer` that are not part of a key.

    A field may come from a catalogue, so the figures are for the organisation.

    Args:
        contract: The contract that the files were checked against.
        results: The check's `out` folder. An entity that it lacks is left out.

    Example:
        >>> [(each.entity, each.rows) for each in entity_totals(contract, Path("out"))]
        [('bookings', 8), ('units', 3)]
    """
    files = [(table, results / "entities" / f"{table.name}.parquet") for table in contract.targets]
    with scratch_database() as db:
        return [_totals(db, table, scan(db, file)) for table, file in files if file.is_file()]


def _totals(db: Database, table: Source | Entity, rows: str) -> EntityTotals:
    schema = table.compiled
    keys = {name for key in (*schema.unique_keys, *(key.columns for key in schema.foreign_keys)) for name in key}
    fields = [each.name for each in table.table_schema.fields if each.type in ("number", "integer")]
    sums = {name: _total(db, quote(name), rows) for name in fields if name not in keys}
    return EntityTotals(entity=table.name, rows=db.count(rows), sums=sums)


def _total(db: Database, column: str, rows: str) -> Total:
    sides = [f"coalesce(sum({column}) FILTER ({test}), 0)" for test in ("true", f"{column} > 0", f"{column} < 0")]
    try:
        both, positive, negative = db.row(f"SELECT {', '.join(sides)} {rows}")
    except DATA_ERRORS:
        both = positive = negative = None
    return Total(sum=both, positive=positive, negative=negative)
