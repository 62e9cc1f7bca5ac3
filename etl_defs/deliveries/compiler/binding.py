"""What can be learnt from a contract's SQL without any data."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory

from etl_defs.deliveries.compiler import mapping, rules
from etl_defs.deliveries.compiler.sandbox import Sandbox
from etl_defs.deliveries.compiler.statements import Values
from etl_defs.deliveries.contract.model import DeliveryContract
from etl_defs.deliveries.contract.references import PROVENANCE
from etl_defs.errors import ConfigError
from etl_defs.sql import nothing, quote

_BUILT_IN: Values = {"provider": "", "period_start": date(2000, 1, 1), "period_end": date(2000, 1, 1)}


def context_names(contract: DeliveryContract) -> list[str]:
    """The context values that the SQL uses. Broken SQL uses none."""
    statements = []
    for transformer in contract.transformers:
        with suppress(ConfigError):
            statements += mapping.Mapping(contract, transformer).statements
    for rule in contract.all_rules:
        with suppress(ConfigError):
            statements.append(rules.statement_of(rule))
    return sorted({name for statement in statements for name in statement.parameters} - set(_BUILT_IN))


def check_sql(contract: DeliveryContract) -> None:
    """Raises a `ConfigError` for the first mapping or rule that could run on no delivery."""
    values = {**dict.fromkeys(context_names(contract)), **_BUILT_IN}
    inputs = {name: nothing(table.compiled.types | PROVENANCE) for name, table in contract.inputs.items()}
    tables = {name: nothing(rules.columns_seen(table)) for name, table in contract.tables.items()}
    with TemporaryDirectory() as scratch:
        with Sandbox(Path(scratch), inputs, 0) as sandbox:
            for transformer in contract.transformers:
                with _blaming(f'Transformer "{transformer.name}"'), sandbox.explaining(mapping.SUBJECT):
                    sandbox.columns(sandbox.exact(mapping.Mapping(contract, transformer, values).query()))
        with Sandbox(Path(scratch), tables, 0) as sandbox:
            entities = {rule.id: entity.name for entity in contract.entities for rule in entity.rules}
            for rule in contract.all_rules:
                with _blaming(f'Rule "{rule.id}"'), sandbox.explaining(rules.SUBJECT):
                    statement = rules.statement_of(rule)
                    statement.tables(tables)
                    query = statement.sql(values)
                    if rule.id in entities:
                        query = f"SELECT *, {query} FROM {quote(entities[rule.id])}"
                    rules.says_of(rule, sandbox.columns(sandbox.exact(query)))


@contextmanager
def _blaming(part: str) -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"{part}: {error.message}", detail=error.detail) from None
