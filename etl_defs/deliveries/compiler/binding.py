"""What can be learnt from a contract's SQL without any data."""

from collections.abc import Collection
from contextlib import suppress
from datetime import date

from etl_defs.deliveries.compiler import mapping, rules
from etl_defs.deliveries.compiler.sandbox import Sandbox
from etl_defs.deliveries.compiler.statements import Values
from etl_defs.deliveries.contract.model import DeliveryContract, Rule
from etl_defs.deliveries.contract.references import PROVENANCE
from etl_defs.engine.staging.folder import scratch_database
from etl_defs.errors import ConfigError, blaming
from etl_defs.sql import nothing, quote

_BUILT_IN: Values = {"provider": "", "period_start": date(2000, 1, 1), "period_end": date(2000, 1, 1)}


def context_names(contract: DeliveryContract) -> list[str]:
    """List the context values that a contract's SQL uses, each as `$name`.

    Args:
        contract: The contract. A statement of it that is not valid SQL uses none.

    Returns:
        The names in alphabetical order, without `provider`, `period_start` and `period_end`.

    Example:
        >>> context_names(load_contract("contract.yaml"))
        ['currency', 'tolerance']
    """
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
    with scratch_database() as db:
        scratch = db.new_file("").parent
        with Sandbox(scratch, inputs, 0) as sandbox:
            for transformer in contract.transformers:
                with blaming(f'Transformer "{transformer.name}"'), sandbox.explaining(mapping.SUBJECT):
                    sandbox.columns(sandbox.exact(mapping.Mapping(contract, transformer, values).query()))
        for table in (*contract.sources, *contract.entities, None):
            if own := contract.rules if table is None else table.rules:
                known = {
                    name: nothing(rules.columns_seen(each)) for name, each in contract.tables_beside(table).items()
                }
                with Sandbox(scratch, known, 0) as sandbox:
                    for rule in own:
                        _bind_rule(sandbox, rule, known, values, table.name if table else None)


def _bind_rule(sandbox: Sandbox, rule: Rule, known: Collection[str], values: Values, table: str | None) -> None:
    with blaming(f'Rule "{rule.id}"'), sandbox.explaining(rules.SUBJECT):
        statement = rules.statement_of(rule)
        statement.tables(known)
        query = f"SELECT *, {statement.sql(values)} FROM {quote(table)}" if table else statement.sql(values)
        rules.rule_columns(rule, sandbox.columns(sandbox.exact(query)))
