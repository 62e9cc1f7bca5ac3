"""Reads a contract's SQL with SQLGlot: what it may do, which tables it reads and which values it needs.

DuckDB runs the author's own text, so that no rewriting can change what it means. Only an average is spelt anew.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from datetime import date
from itertools import pairwise
from typing import Self, TypeAlias

import sqlglot
from sqlglot import Token, TokenType, exp
from sqlglot.errors import ParseError, SqlglotError
from sqlglot.optimizer.normalize_identifiers import normalize_identifiers
from sqlglot.optimizer.scope import traverse_scope

from etl_defs.errors import ConfigError, nearest
from etl_defs.sql import literal

DIALECT = "duckdb"
ONLY_TABLES = "may only read the delivery's tables and the catalogues"

Values: TypeAlias = Mapping[str, str | date | None]
"""What each `$name` stands for."""

_WRITING = (exp.DML, exp.DDL, exp.Into, exp.Command, exp.Describe, exp.Summarize)
_HARMLESS_TABLES = (exp.Identifier, exp.GenerateSeries, exp.Unnest, exp.Subquery, exp.Values)
_OUTSIDE_FUNCTIONS = {"current_setting", "current_query", "getenv", "getvariable", "sleep_ms", "write_log"}
_NUMERIC = (exp.Add, exp.Sub, exp.Mul, exp.Div, exp.Mod, exp.Neg, exp.GT, exp.GTE, exp.LT, exp.LTE, exp.Between)
_HOW_TO_GIVE = {"provider": "a provider", "period_start": "a period", "period_end": "a period"}


@dataclass(frozen=True)
class Statement:
    """One query or one expression. Making it refuses anything that writes or reads outside the tables."""

    subject: str
    """What messages call it, such as "The rule"."""
    text: str
    tree: exp.Expr

    @classmethod
    def query(cls, subject: str, text: str) -> Self:
        statement = cls._parse(subject, text, None)
        if not isinstance(statement.tree, exp.Query):
            raise ConfigError(f"{subject} must be one SELECT query.")
        return statement

    @classmethod
    def expression(cls, subject: str, text: str) -> Self:
        return cls._parse(subject, text, exp.Condition)

    @property
    def parameters(self) -> set[str]:
        return {name.text for _, name in self._placeholders()}

    @property
    def is_row_part(self) -> bool:
        return _is_row_part(self.tree)

    @property
    def aggregates(self) -> bool:
        """Whether it sums up the rows, as a window or a subquery does not."""
        outside = self.tree.walk(prune=lambda node: isinstance(node, exp.Window | exp.Query))
        return any(isinstance(node, exp.AggFunc) for node in outside)

    def tables(self, allowed: Collection[str]) -> list[str]:
        """Those of the allowed tables that it reads."""
        known = {name.lower(): name for name in allowed}
        query = normalize_identifiers(exp.select(exp.paren(self.tree)), dialect=DIALECT)
        scopes = traverse_scope(query)
        own = {id(t) for scope in scopes for t in scope.tables if not t.db and t.name in scope.cte_sources}
        read = []
        for table in query.find_all(exp.Table):
            if isinstance(table.this, exp.Identifier) and id(table) not in own:
                name = ".".join(part.name for part in table.parts)
                if name.lower() not in known:
                    raise ConfigError(f'{self.subject} references an unknown table "{name}". {nearest(name, allowed)}')
                read.append(known[name.lower()])
        return list(dict.fromkeys(read))

    def sql(self, values: Values) -> str:
        """The text in parentheses, with a constant for each `$name`."""
        text = self.text
        numbers = {node.name for node in self.tree.find_all(exp.Placeholder) if isinstance(node.parent, _NUMERIC)}
        for sign, name in reversed(list(self._placeholders())):
            if name.text not in values:
                wanted = _HOW_TO_GIVE.get(name.text, f'the context value "{name.text}"')
                raise ConfigError(f"{self.subject} uses ${name.text}, but the delivery was not given {wanted}.")
            constant = _constant(values[name.text], name.text in numbers)
            text = f"{text[: sign.start]} {constant} {text[name.end + 1 :]}"
        return f"({text})"

    def row_parts(self) -> Iterator["Statement"]:
        """The largest parts of an expression that are computed from one row, outside any aggregate or window."""
        for node in self.tree.walk(prune=lambda node: _is_row_part(node) or isinstance(node, exp.Query)):
            if _is_row_part(node) and node.find(exp.Column):
                yield self if node is self.tree else Statement(self.subject, node.sql(DIALECT), node)

    def divisors(self) -> Iterator["Statement"]:
        """What its row parts divide by."""
        for part in self.row_parts():
            for division in part.tree.find_all(exp.Div, exp.IntDiv, exp.Mod):
                yield Statement(self.subject, division.expression.sql(DIALECT), division.expression)

    @classmethod
    def _parse(cls, subject: str, text: str, into: type[exp.Expr] | None) -> Self:
        try:
            tokens = sqlglot.tokenize(text, DIALECT)
            while tokens and tokens[-1].token_type == TokenType.SEMICOLON:
                tokens.pop()
            if not tokens or any(token.token_type == TokenType.SEMICOLON for token in tokens):
                raise ConfigError(f"{subject} must be one {'expression' if into else 'SELECT query'}.")
            text = text[tokens[0].start : tokens[-1].end + 1]
            statement = cls(subject, text, sqlglot.parse_one(text, dialect=DIALECT, into=into))
        except (SqlglotError, RecursionError) as error:
            place = error.errors[0].get("highlight") if isinstance(error, ParseError) and error.errors else None
            near = f' near "{place}"' if place else ""
            raise ConfigError(f"{subject} is not valid SQL{near}.", detail=str(error)) from None
        statement._refuse_outside_access()
        if statement.tree.find(exp.Avg):
            exact = _with_exact_averages(statement.tree)
            return cls(subject, exact.sql(DIALECT), exact)
        return statement

    def _refuse_outside_access(self) -> None:
        for node in self.tree.walk():
            if isinstance(node, _WRITING):
                raise ConfigError(f"{self.subject} {ONLY_TABLES}.")
            if isinstance(node, exp.Table | exp.Lateral) and not isinstance(node.this, _HARMLESS_TABLES):
                function = node.this.sql(DIALECT).partition("(")[0]
            elif isinstance(node, exp.Anonymous) and node.name.lower() in _OUTSIDE_FUNCTIONS:
                function = node.name
            else:
                continue
            raise ConfigError(f'{self.subject} calls "{function.lower()}", but {ONLY_TABLES}.')

    def _placeholders(self) -> Iterator[tuple[Token, Token]]:
        tokens = sqlglot.tokenize(self.text, DIALECT)
        return ((a, b) for a, b in pairwise(tokens) if a.token_type == TokenType.PARAMETER and a.text == "$")


def _is_row_part(node: exp.Expr) -> bool:
    return isinstance(node, exp.Condition | exp.Paren) and not node.find(exp.AggFunc, exp.Window, exp.Query)


def _with_exact_averages(tree: exp.Expr) -> exp.Expr:
    """DuckDB's average is a double, and a sandbox's quotient is not."""
    root = exp.paren(tree)
    for average in reversed(list(root.find_all(exp.Avg))):
        whole: exp.Expr = average
        while isinstance(whole.parent, exp.Filter | exp.Window) and whole.arg_key == "this":
            whole = whole.parent
        total, count = (_with_aggregate(whole, kind(this=average.this.copy())) for kind in (exp.Sum, exp.Count))
        whole.replace(exp.paren(exp.Div(this=total, expression=exp.func("nullif", count, "0"))))
    return root.unnest()


def _with_aggregate(call: exp.Expr, aggregate: exp.Expr) -> exp.Expr:
    """Another aggregate under the same filter and window."""
    if isinstance(call, exp.Avg):
        return aggregate
    copy = call.copy()
    copy.set("this", _with_aggregate(call.this, aggregate))
    return copy


def _constant(value: str | date | None, as_number: bool) -> str:
    """DuckDB reads a text constant as the type that it meets, which would round a fraction."""
    if value is None:
        return "NULL"
    if isinstance(value, date):
        return f"DATE '{value}'"
    return (
        f"({value})"
        if as_number and re.fullmatch(r"-?(0|[1-9]\d{0,17})\.\d{1,18}", value, re.ASCII)
        else literal(value)
    )
