"""What batches must undergo before their union, for it to meet the wishes of its reader."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import TypeAlias

import pyarrow as pa

from etl_defs.spool.arrays import Wishes, own_texts, table_of

Types: TypeAlias = Mapping[str, pa.DataType]


class Amendments:
    def __init__(self, wishes: Wishes, tables: Sequence[Types]) -> None:
        by_name = {name: wishes(name) for name in dict.fromkeys(chain(*tables))}
        self._fills = {name: wish.if_absent for name, wish in by_name.items() if wish.if_absent}
        self._spellings = {
            name: wish.respell for name, wish in by_name.items() if wish.respell and _is_mixed(name, tables)
        }

    def change(self, table: Types) -> bool:
        return bool(self._fills.keys() - table.keys() or self._typed(table))

    def applied_to(self, batch: pa.RecordBatch) -> pa.Table:
        columns = dict(zip(batch.schema.names, batch.columns, strict=True))
        for name, fill in self._fills.items():
            if name not in columns:
                columns[name] = table_of([{name: fill()} for _ in range(len(batch))])[name]
        for name in self._typed({name: values.type for name, values in columns.items()}):
            columns[name] = own_texts(columns[name].to_pylist(), self._spellings[name])
        return pa.table(columns)

    def _typed(self, table: Types) -> list[str]:
        """The columns that have yet to be spelt. The union makes JSON of nested ones."""
        types = {name: table[name] for name in self._spellings if table.get(name, pa.null()) != pa.null()}
        return [name for name, type_ in types.items() if pa.types.is_primitive(type_) or pa.types.is_decimal(type_)]


def _is_mixed(name: str, tables: Sequence[Types]) -> bool:
    types = {table[name] for table in tables if name in table} - {pa.null()}
    return len({(type_.id, getattr(type_, "scale", 0)) for type_ in types}) > 1
