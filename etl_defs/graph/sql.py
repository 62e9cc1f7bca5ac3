"""A pipeline's SQL: parsed when the graph is built, and bound as soon as its columns are known."""

from collections.abc import Mapping

from etl_defs.connectors.settings import params_in, variables_in
from etl_defs.errors import ConfigError, nearest
from etl_defs.sql import literal
from etl_defs.sql.authored import Sql, explained
from etl_defs.sql.parameters import replace_parameters
from etl_defs.sql.tree import parse_expression, parse_query


def expression(text: str, variables: Mapping[str, str]) -> Sql:
    code = _with_variables(text, variables)
    with explained(text, {}):
        parse_expression(code)
    return Sql(text, f"({code})")


def statement(text: str, variables: Mapping[str, str]) -> Sql:
    code = _with_variables(text, variables)
    with explained(text, {}):
        if not parse_query(code):
            raise ConfigError("A query must be exactly one SELECT.")
    return Sql(text, f"({code})")


def _with_variables(text: str, variables: Mapping[str, str]) -> str:
    if not isinstance(text, str):
        raise ConfigError(f"It needs SQL as text, not a {type(text).__name__}. For Python, use apply.")

    def variable(name: str) -> str:
        if name not in variables:
            raise ConfigError(f'There is no parameter "{name}". {nearest(name, variables)}')
        return f"getvariable({literal(variables[name])})"

    if references := params_in(text) + variables_in(text):
        raise ConfigError(
            f"An f-string cannot put {references[0]} into SQL. Write a parameter as $name, without quotes."
        )
    return replace_parameters(text, variable)
