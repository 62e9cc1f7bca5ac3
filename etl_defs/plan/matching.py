"""Which column of a table each column of a contract reads."""

from collections.abc import Iterable

from etl_defs.contracts import ContractLike, Schema, name_key, schema_of
from etl_defs.errors import ConfigError, nearest
from etl_defs.sql import Columns


def contract_of(declared: ContractLike) -> Schema:
    contract = schema_of(declared)
    if contract.ordered:
        raise ConfigError(f"A pipeline matches columns by name, so {contract.name} cannot fix their order.")
    return contract


def contract_if_any(declared: ContractLike | None) -> Schema | None:
    return None if declared is None else contract_of(declared)


def sources_of(contract: Schema, columns: Columns, *, schemaless: bool = False) -> dict[str, str]:
    """The contract's columns that the table has, each with its name there. A `schemaless` table may lack any."""
    by_key: dict[str, list[str]] = {}
    for name in columns:
        by_key.setdefault(name_key(name), []).append(name)
    sources = {}
    for column in contract.columns:
        keys = dict.fromkeys(map(name_key, (column.name, *column.aliases)))
        match [name for key in keys for name in by_key.get(key, [])]:
            case [name]:
                sources[column.name] = name
            case [] if not (schemaless or column.may_be_absent):
                hint = nearest(column.name, columns, listing=False)
                raise ConfigError(f'The contract {contract.name} needs a column "{column.name}". {hint}'.strip())
            case [first, second, *_]:
                raise ConfigError(f'Both "{first}" and "{second}" could be the column "{column.name}".')
    surplus = [name for name in columns if name not in sources.values()]
    if surplus and contract.closed and not schemaless:
        raise ConfigError(f'The contract {contract.name} allows no other columns, but there is "{surplus[0]}".')
    return sources


def check_fit(contract: Schema, columns: Columns) -> None:
    """Refuses columns, known when the graph is built, that cannot meet the contract."""
    types = {column.name: column.sql_type for column in contract.columns}
    for name, source in sources_of(contract, columns).items():
        if types[name].is_decimal and columns[source].is_float:
            raise ConfigError(
                f'"{source}" is a floating-point number, but {contract.name} wants an exact decimal. '
                f"Say how to round it, with CAST(... AS {types[name]})."
            )


def require(names: Iterable[str], columns: Columns, where: str = "") -> None:
    for name in names:
        if name not in columns:
            raise ConfigError(f'There is no column "{name}"{where}. {nearest(name, columns, listing=False)}'.strip())
