"""Spelling names, values and expressions in DuckDB's SQL, and the columns that travel unseen with a record."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias, TypeVar

from etl_defs.errors import ConfigError
from etl_defs.sql.types import MAX_DIGITS, SqlType

Columns: TypeAlias = Mapping[str, SqlType]
"""Column names with their DuckDB types, in order."""

Named = TypeVar("Named", bound=Iterable[str])

Record: TypeAlias = dict[str, Any]
"""One record as a Python function gets it: a dict from column names to values."""

HIDDEN = "__etl_"
"""The prefix of the library's own columns. No contract, function or sink sees them."""

FILE = f"{HIDDEN}file"
LINE = f"{HIDDEN}line"
ROW = f"{HIDDEN}row"
"""A number that tells a record from the others during one step."""
POSITION = f"{HIDDEN}position"
"""A row's place in a query, for a later query to restore the order."""

FAULTS = f"{HIDDEN}faults"
"""What the reader found wrong with a row, or null. `column` is null for a fault of the whole row."""
FAULTS_TYPE = 'STRUCT("column" VARCHAR, rule VARCHAR, "value" VARCHAR, message VARCHAR)[]'


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(text: str | None) -> str:
    if text is None:
        return "NULL::VARCHAR"
    quoted = "'" + text.replace("'", "''") + "'"
    return "(" + quoted.replace("\0", "' || chr(0) || '") + ")" if "\0" in text else quoted


def literals(texts: Iterable[str]) -> str:
    """These texts as what follows `IN`."""
    return f"({', '.join(map(literal, texts)) or 'NULL'})"


def json_pointer(key: str) -> str:
    return literal("/" + key.replace("~", "~0").replace("/", "~1"))


def names(columns: Iterable[str]) -> str:
    return ", ".join(map(quote, columns))


def any_of(predicates: Iterable[str]) -> str:
    return " OR ".join(f"({predicate})" for predicate in dict.fromkeys(predicates)) or "false"


def case(branches: Mapping[str, str], otherwise: str | None = None) -> str:
    """The value of the first branch whose test holds. DuckDB evaluates a branch only for the rows that reach it."""
    if not branches:
        return otherwise or "NULL"
    whens = " ".join(f"WHEN {test} THEN {value}" for test, value in branches.items())
    return f"CASE {whens}{f' ELSE {otherwise}' if otherwise else ''} END"


def let(name: str, value: str, body: str) -> str:
    """Evaluates `value` once, however often `body` names it."""
    return f"list_transform([{value}], lambda {name}: {body})[1]"


def matches(text: str, regex: str) -> str:
    """Whether the whole text matches."""
    return f"regexp_full_match({text}, {literal(regex)})"


def extract(text: str, regex: str, group: int = 0) -> str:
    return f"regexp_extract({text}, {literal(regex)}, {group})"


def rewrite(text: str, regex: str, replacement: str, options: str = "") -> str:
    return f"regexp_replace({text}, {literal(regex)}, {literal(replacement)}, '{options}')"


def escape(text: str) -> str:
    """A regular expression for exactly this text."""
    return "".join(f"\\{char}" if char in r"\.^$*+?()[]{}|-" else char for char in text)


def aliased(expressions: Mapping[str, str]) -> str:
    """A select list from column names and their expressions."""
    return ", ".join(f"{expression} AS {quote(name)}" for name, expression in expressions.items())


def nothing(columns: Mapping[str, str]) -> str:
    """A query with these columns and no rows."""
    nulls = {name: f"NULL::{type_}" for name, type_ in columns.items()} or {ROW: "NULL::BIGINT"}
    return f"SELECT {aliased(nulls)} WHERE false"


def replacing(query: str, expressions: Mapping[str, str]) -> str:
    """The query with these expressions in place of some of its columns."""
    return f"SELECT * REPLACE ({aliased(expressions)}) FROM ({query})" if expressions else query


def union_by_name(queries: Iterable[str]) -> str:
    """All their rows, in the types that DuckDB chooses. `spool.united` chooses types that keep every value."""
    return " UNION ALL BY NAME ".join(f"({query})" for query in queries)


def has_union(query: str) -> bool:
    return "UNION ALL" in query


def visible(columns: Columns) -> dict[str, SqlType]:
    return {name: type_ for name, type_ in columns.items() if not name.startswith(HIDDEN)}


def distinct_names(columns: Named) -> Named:
    """Refuses names that SQL would take for one."""
    seen: dict[str, str] = {}
    for name in columns:
        if (other := seen.setdefault(name.lower(), name)) != name:
            raise ConfigError(f'The columns "{other}" and "{name}" differ only in letter case.')
    return columns


def tight_decimals(tables: Iterable[Columns]) -> dict[str, SqlType]:
    """The columns that a `UNION` of these tables would round, since no decimal type has digits for all of them.

    Each comes with the type that keeps every decimal place. A cast to it fails on a number that is too large.
    """
    types = defaultdict(list)
    for columns in tables:
        for name, type_ in columns.items():
            types[name].append(type_)
    scales = {name: max(type_.scale for type_ in found) for name, found in types.items()}
    return {
        name: SqlType.decimal(MAX_DIGITS, widest)
        for name, widest in scales.items()
        if any(type_.whole_digits + widest > MAX_DIGITS for type_ in types[name])
    }
