"""Finds where an author's SQL takes text for numbers, dates or lists, as in `max(amount)` over "9.50" and "100".

The text is given a collation as a mark. DuckDB's binder carries that through functions, aliases and subqueries, and
its plan shows where marked text is sorted or compared. Whether that does harm then depends on the values.
"""

import json
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from etl_defs.sql import Columns, aliased, literal, nothing
from etl_defs.sql.authored import Sql
from etl_defs.sql.text_values import JSON_EXTRACTORS, TEXT_EXTRACTORS, Text, collated, texts_from_json, texts_in_column
from etl_defs.sql.tree import Tree, copied, fill, overwrite, render, walk

Misuse: TypeAlias = Literal["ordered", "rounded", "taken apart"]
"""`amount = 5` rounds "5.4", and `len(items)` takes "[1, 2]" apart into its characters."""

_MARK = "posix"
_COMPARISONS = {f"COMPARE_{name}THAN{equal}" for name in ("LESS", "GREATER") for equal in ("", "OREQUALTO")}
_COMPARING = {"greatest", "least"}
_SORTING = {"min", "max", "median", "quantile", "quantile_disc"}
_SORTING |= {f"{kind}_{name}" for kind in ("list", "array") for name in ("sort", "reverse_sort", "grade_up")}
_SORTING_BY_SECOND = ("arg_m", "argm", "min_by", "max_by")
_FOR_TEXT_AND_LISTS = {"len", "length", "array_extract", "list_extract", "list_element", "array_slice", "contains"}
_TEXT_TYPES = ("VARCHAR", "TEXT", "STRING")

_MONTH = "(jan|feb|m[aä]r|apr|ma[iy]|jun|jul|aug|sept?|o[ck]t|nov|de[cz])(r?uary?|ch|il|[eiyz]|ust|[eo]m?ber)?"
_SIGN = r"[-+\x{2212}]"
_CURRENCY = r"\p{Sc}|(?-i:[A-Z]{3}\s|Fr\.|kr\.?|CHF|EUR|GBP|USD|(US|R)\$)"
_PREFIX = rf"({_SIGN}|{_CURRENCY}|[(<>~\s]|{_MONTH}[-.\s])*"
_DIGITS = rf"[.,]?\d({_SIGN}|[.,:/'\x{{2019}}_\s\p{{Zs}}\d]|{_MONTH}[-.,\s\d]|[et]{_SIGN}?\d)*"
_UNIT = rf"([)%°\s\p{{Zs}}\p{{Sc}}]|(\pL{{1,3}}|{_MONTH})\.?$)*"
_QUANTITY = f"(?i){_PREFIX}{_DIGITS}{_UNIT}"
"""A number or a date as people write them, with a sign, a currency or a unit."""
_ISO_8601 = r"\d{4}(-\d\d(-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?Z?)?)?)?|\d\d:\d\d(:\d\d)?"


@dataclass
class Use:
    """One place at which SQL orders text, or converts it without being told to."""

    texts: list[Text] = field(default_factory=list)
    constants: list[str] = field(default_factory=list)
    """What it is compared with."""
    misuse: Misuse = "ordered"

    def misreads(self, values: str) -> str:
        """A query for whether it goes wrong on `values`, a query with one column of text."""
        if self.misuse == "taken apart":
            is_nested = "CASE WHEN ltrim(v)[1] IN ('[', '{') THEN json_valid(v) ELSE false END"
            return f"SELECT count_if({is_nested}) * 2 > count(*) FROM ({values}) AS t(v) WHERE v <> ''"
        if self.misuse == "rounded":
            return rf"SELECT bool_or(NOT regexp_full_match(trim(v), '[-+]?\d+')) FROM ({values}) AS t(v)"
        constants = "".join(f" UNION ALL SELECT {literal(constant)}" for constant in self.constants)
        return rf"""
            WITH all_values AS (
                SELECT v, regexp_full_match(trim(v), {literal(_QUANTITY)}) AS is_quantity
                FROM (SELECT DISTINCT v FROM ({values}{constants}) AS t(v) WHERE v <> '')
            )
            SELECT count(*) * 2 >= (SELECT count(*) FROM all_values)
                AND NOT (bool_and(regexp_full_match(v, '\d+')) AND min(length(v)) = max(length(v)))
                AND NOT (
                    bool_and(regexp_full_match(v, {literal(_ISO_8601)}))
                    AND count(DISTINCT nullif(v[11], '')) <= 1
                )
            FROM all_values WHERE is_quantity
        """


def uses_of_text(
    sql: Sql,
    tables: Sequence[Columns],
    unconverted: Sequence[Collection[str]],
    query: Callable[[str, list[str]], str],
    value: Callable[[str, list[str]], Any],
) -> list[Use]:
    """Where `sql` orders, converts or takes apart text that is unconverted or comes out of JSON.

    Args:
        sql: An expression or a query that binds.
        tables: The columns of each table that it reads.
        unconverted: For each table, the columns whose text no contract has converted.
        query: Makes a whole query of the SQL's code and a query for each table.
        value: Runs a query with parameters, and returns its one value.
    """
    texts = [
        text
        for table, columns in enumerate(tables)
        for name, type_ in sql.used(columns).items()
        if name in unconverted[table]
        for text in texts_in_column(table, name, type_)
    ]
    tree = _without_explicit_choices(sql.tree)
    texts += texts_from_json(tree, tables)

    def places(marked: list[Text]) -> dict[int, Use]:
        samples = [_sample(columns, [text for text in marked if text.table == at]) for at, columns in enumerate(tables)]
        plan = value("SELECT json_serialize_plan(?::VARCHAR)", [query(_with_marks(tree, texts, marked), samples)])
        parsed = json.loads(plan)
        return {0: Use()} if parsed["error"] else dict(_places(parsed))

    if not texts or not places(texts):
        return []
    uses: dict[int, Use] = {}
    for text in texts:
        for place, use in places([text]).items():
            if not (text.is_json and use.misuse == "taken apart"):  # As JSON, it is known to be no text.
                uses.setdefault(place, use).texts.append(text)
    return list(uses.values())


def _sample(columns: Columns, marked: Sequence[Text]) -> str:
    values = {
        name: collated(type_, [text.path for text in marked if text.column == name], _MARK)
        for name, type_ in columns.items()
    }
    return f"SELECT {aliased(values)} WHERE false" if values else nothing({})


def _with_marks(tree: Tree, texts: Sequence[Text], marked: Sequence[Text]) -> str:
    """The SQL with a stand-in for each text that it takes out of JSON."""
    originals = [(text.node, dict(text.node), text in marked) for text in texts if text.node]
    for node, original, is_marked in originals:
        stand_in = "($text IS NULL)::VARCHAR" + f" COLLATE {_MARK}" * is_marked
        overwrite(node, fill(stand_in, text=original))
    code = f"({render(tree)})"
    for node, original, _ in originals:
        overwrite(node, original)
    return code


def _without_explicit_choices(tree: Tree) -> Tree:
    """A cast to text, or a collation, says that text is meant. Other casts become `TRY_CAST`, unlike DuckDB's own."""
    tree = copied(tree)
    for node in reversed(list(walk(tree))):
        if node.get("class") == "COLLATE" or node.get("type_expr", {}).get("type_name", "").upper() in _TEXT_TYPES:
            if node["child"]["class"] != "CONSTANT":
                overwrite(node, fill("($text IS NULL)::VARCHAR", text=node["child"]))
        elif node.get("class") == "CAST":
            node["try_cast"] = True
    return tree


def _places(plan: Tree) -> Iterator[tuple[int, Use]]:
    """Each is numbered by its position among all such places, marked or not."""
    for place, (operands, misuse) in enumerate(found for node in walk(plan) for found in _ordered_by(node)):
        if any(_is_marked(operand) for operand in operands):
            constants = [constant for operand in operands for constant in _constants(operand)]
            yield place, Use(constants=constants, misuse=misuse)


def _ordered_by(node: Tree) -> Iterator[tuple[list[Tree], Misuse]]:
    """The groups of operands that a node of the plan orders, rounds or takes apart."""
    name, children = _function_in(node), node.get("children", [])
    if "null_order" in node and "expression" in node:
        yield [node["expression"]], "ordered"
    elif node.get("comparison") in _COMPARISONS:
        yield [node["left"], node["right"]], "ordered"
    elif node.get("type") in (*_COMPARISONS, "COMPARE_BETWEEN") or name in _COMPARING:
        yield children, "ordered"
    elif name in _SORTING or (name == "list_aggregate" and {"min", "max"} & set(_constants(children[1]))):
        yield children[:1], "ordered"
    elif name.startswith(_SORTING_BY_SECOND):
        yield children[1:2], "ordered"
    elif name in _FOR_TEXT_AND_LISTS and children[0].get("return_type", {}).get("id") == "VARCHAR":
        yield children[:1], "taken apart"
    elif name == "__cast" and not node["function_data"]["try_cast"]:
        target = node["return_type"]["id"]
        if target == "DECIMAL" or "INT" in target.removeprefix("INTERVAL"):
            yield children, "rounded"


def _is_marked(operand: Tree) -> bool:
    """Some functions, such as `split_part`, drop the mark, so it is searched for in all the text that goes in."""

    type_ = operand.get("return_type")
    if type_ and type_["id"] not in ("VARCHAR", "LIST", "STRUCT", "TUPLE"):
        return False
    if any(node.get("collation") == _MARK for node in walk(type_)):
        return True
    name = _function_in(operand)
    is_json = any(node.get("alias") == "JSON" for node in walk(type_))
    if is_json or name in ("struct_extract", *TEXT_EXTRACTORS, *JSON_EXTRACTORS):
        return False  # The rest of what it is a part of does not count.
    inside = walk(list(operand.values()), prune=lambda node: "expression_class" in node)
    return any(_is_marked(node) for node in inside if "expression_class" in node)


def _function_in(node: Tree) -> str:
    return str(node.get("qname", {}).get("path", [""])[-1])


def _constants(operand: Tree) -> list[str]:
    if operand["type"] == "OPERATOR_CAST":
        return _constants(operand["children"][0])
    value = operand["value"].get("value") if operand["type"] == "VALUE_CONSTANT" else None
    return [value] if isinstance(value, str) else []
