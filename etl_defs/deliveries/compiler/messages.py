"""Compiles a rule's message, with its `{column}` and `{column:format}` placeholders, to SQL."""

import re
from collections.abc import Collection

from etl_defs.errors import ConfigError, nearest
from etl_defs.sql import literal, quote, rewrite

_PLACEHOLDER = re.compile(r"\{\{|\}\}|\{([^{}]+)\}")
_NUMBER_FORMAT = re.compile(r"(?P<plus>\+)?(?P<group>[,_])?(?:\.(?P<places>1?\d)(?P<kind>[f%])|d)?")
_DATE_FORMAT = re.compile(r"[^%]*(?:%[dmyYbBaAHMS][^%]*)+")


def message_sql(message: str, columns: Collection[str]) -> str:
    """The message's text for each row with these columns."""
    parts, end = [], 0
    for match in _PLACEHOLDER.finditer(message):
        value = _placeholder(match[1].strip(), columns) if match[1] else literal(match[0][0])
        parts += [literal(message[end : match.start()]), value]
        end = match.end()
    parts.append(literal(message[end:].rstrip()))
    return f"concat({', '.join(parts)})"


def subject_sql(message: str, columns: Collection[str]) -> str:
    """What the message is about: the texts, dates and unformatted whole numbers that it shows.

    Other numbers measure the fault, and change with each attempt to correct it.
    """
    values = ["NULL"]
    for text in filter(None, _PLACEHOLDER.findall(message)):
        name, format_ = _column_and_format(text.strip(), columns)
        types = "VARCHAR|ENUM|UUID|DATE|TIME" + ("" if format_ else "|INTEGER|BIGINT")
        values.append(f"if(regexp_matches(typeof({quote(name)}), '^({types})'), {quote(name)}::VARCHAR, NULL)")
    return f"nullif(concat_ws(', ', {', '.join(values)}), '')"


def _column_and_format(text: str, columns: Collection[str]) -> tuple[str, str]:
    known = {column.lower() for column in columns}
    name, _, format_ = (text, "", "") if text.lower() in known else text.partition(":")
    if name.lower() not in known:
        raise ConfigError(f"""The rule's message references an unknown column "{name}". {nearest(name, columns)}""")
    return name, format_


def _placeholder(text: str, columns: Collection[str]) -> str:
    """A value that does not suit its format is shown as it is, since a message must not fail its rule."""
    name, format_ = _column_and_format(text, columns)
    formatted = _formatted(quote(name), format_) if format_ else "NULL"
    return f"coalesce({formatted}, {_plain(quote(name))}, '(empty)')"


def _plain(column: str) -> str:
    """A quotient has 15 decimal places, of which a person wants those that say something."""
    text = f"{column}::VARCHAR"
    short = rewrite(text, r"(\.\d\d\d*?)0*$", r"\1")
    return f"CASE WHEN typeof({column}) LIKE 'DECIMAL(38,__)' THEN {short} ELSE {text} END"


def _formatted(column: str, format_: str) -> str:
    if number := _NUMBER_FORMAT.fullmatch(format_):
        return _number(column, number)
    if _DATE_FORMAT.fullmatch(format_):
        return f"strftime(TRY_CAST({column} AS TIMESTAMP), {literal(format_)})"
    raise ConfigError(
        f"""The rule's message has the unknown format "{format_}". Use one like ,.2f or +.1% or %d.%m.%Y."""
    )


def _number(column: str, format_: re.Match[str]) -> str:
    """DuckDB's own `format` would pass a decimal through a double."""
    text, suffix = _plain(column), ""
    if format_["kind"] == "f":
        text = f"TRY_CAST({column} AS DECIMAL(38, {format_['places']}))::VARCHAR"
    elif format_["kind"] == "%":
        places, suffix = int(format_["places"]), "%"
        text = f"TRY((TRY_CAST({column} AS DECIMAL(38, {places + 2})) * 100)::DECIMAL(38, {places}))::VARCHAR"

    parts = f"regexp_extract({text}, '^(-?)(\\d+)(\\.\\d+|)$', ['sign', 'whole', 'fraction'])"
    sign = f"coalesce(nullif({parts}.sign, ''), {literal(format_['plus'] or '')})"
    whole = f"TRY_CAST({parts}.whole AS HUGEINT)"
    if format_["group"]:
        whole = f"replace(format('{{:,}}', {whole}), ',', {literal(format_['group'])})"
    return f"{sign} || {whole} || {parts}.fraction || {literal(suffix)}"
