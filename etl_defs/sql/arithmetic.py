"""Exact arithmetic: what integers and decimals give in an author's SQL, in pipelines and deliveries alike.

DuckDB divides them as floating-point numbers, so that `round(2.01 / 2, 2)` is 1.0, and drops decimal places where two
types have no common one. Each such operation is spelt anew for the types of its operands. DuckDB's binder tells those:
the operation is replaced by a probe, which fails to bind with the types in its message.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeAlias

import duckdb

from etl_defs.errors import ConfigError
from etl_defs.sql import HIDDEN, quote
from etl_defs.sql.division import (
    QUOTIENT_PLACES,
    Size,
    divide_exactly,
    formula_parts,
    once,
    rounded_product,
    size_of,
    unscaled,
)
from etl_defs.sql.tree import (
    Tree,
    arguments_of,
    copied,
    fill,
    function_of,
    has_star,
    is_aggregate,
    keep_column_names,
    overwrite,
    render,
    walk,
)
from etl_defs.sql.types import JSON, MAX_DIGITS, SqlType

_FEW = 8
"""So many operations are probed one by one."""
_PROBED = re.compile(rf'Could not find key "{HIDDEN}(\d+)\t(.*?)\t" in struct', re.DOTALL)

Bind: TypeAlias = Callable[[str], object]
"""Binds SQL where it is to run, and raises DuckDB's error if it cannot."""


@dataclass(frozen=True, eq=False)
class Operation:
    """A node whose meaning depends on the types of its operands."""

    node: Tree
    operands: list[Tree]
    rewrite: Callable[["Operation", Sequence[SqlType]], bool]
    """Changes the tree for these types of the operands, and says whether it had to."""


def exact(tree: Tree, bind: Bind) -> Tree | None:
    """An expression or query with exact arithmetic, or None if it is exact as written.

    SQL that does not bind is rewritten as far as it binds, and fails when it is used.
    """
    tree = copied(tree)
    pending = [each for each in _operations(tree) if each.operands and not has_star(each.node)]
    if not pending:
        return None
    keep_column_names(tree, [operation.node for operation in pending])
    spellings = {operation: _spelling(operation.node) for operation in pending}
    seen: dict[str, Sequence[SqlType]] = {}
    changed, in_groups = False, len(pending) > _FEW
    while pending:
        found = _probed(tree, pending, _groups(tree, pending) if in_groups else [], bind)
        if found is None:
            break  # What is left is never bound, as in a WITH clause that nothing reads.
        if not found and in_groups:  # One of a group may name an alias that comes after the group's first.
            in_groups = False
            continue
        # A repeat of a GROUP BY expression binds only when it is spelt like that one.
        repeats = ((each, seen[spellings[each]]) for each in reversed(pending) if spellings[each] in seen)
        found = found or dict(islice(repeats, 1))
        if not found:
            with suppress(duckdb.Error):
                bind(render(tree))
                raise ConfigError("The SQL calculates in a place where its types cannot be told. Use a subquery.")
            break
        for operation, types in found.items():
            seen[spellings[operation]] = types
            pending.remove(operation)
            changed |= operation.rewrite(operation, types)
    return tree if changed else None


def _operations(tree: Tree) -> Iterator[Operation]:
    in_formulas: set[int] = set()
    for node in walk(tree):
        name = function_of(node)
        if id(node) in in_formulas:
            continue
        operators, operands = formula_parts(node)
        if operators:
            in_formulas.update(map(id, operators))
            yield Operation(node, operands, _divide)
        elif node.get("type") == "SET_OPERATION_NODE":
            yield Operation(node, node["children"], _align_columns)
        elif node.get("class") == "CASE":
            results = [check["then_expr"] for check in node["case_checks"]]
            yield Operation(node, [*results, node["else_expr"]], _align)
        elif node.get("type") == "OPERATOR_COALESCE":
            yield Operation(node, node["children"], _align)
        elif name == "quantile_cont" and len(node["arguments"]) == 1:  # WITHIN GROUP
            yield Operation(node, [order["expression"] for order in node["order_bys"]["orders"]], _median)
        elif name in _REWRITES:
            yield Operation(node, arguments_of(node)[1 if name == "if" else 0 :], _REWRITES[name])


def _spelling(node: Tree) -> str:
    """The same for two nodes that differ only in naming a column's table."""
    parts = (
        part.get("column_names", [""])[-1] + str(part.get("function_name", part.get("text"))) for part in walk(node)
    )
    return " ".join(parts).lower()


def _groups(tree: Tree, pending: Sequence[Operation]) -> list[list[Operation]]:
    """The operations whose operands hold no others, by the clause whose columns they see. One probe serves a group."""
    nodes = {id(operation.node): operation for operation in pending}
    groups: dict[object, list[Operation]] = defaultdict(list)
    parts: list[tuple[Any, object]] = [(tree, None)]
    while parts:
        part, clause = parts.pop()
        if isinstance(part, list):
            parts += ((item, clause) for item in reversed(part))
        elif isinstance(part, dict):
            if id(part) in nodes and "class" in part and not any(id(node) in nodes for node in walk([*part.values()])):
                groups[clause].append(nodes[id(part)])
            inside = (clause, part["class"]) if is_aggregate(part) or part.get("class") == "WINDOW" else clause
            has_clauses = part.get("class") == "LAMBDA" or ("type" in part and "class" not in part)
            parts += ((item, (id(part), key) if has_clauses else inside) for key, item in reversed(part.items()))
    return list(groups.values())


def _probed(
    tree: Tree, pending: Sequence[Operation], groups: Sequence[list[Operation]], bind: Bind
) -> dict[Operation, Sequence[SqlType]] | None:
    """The types that the first probe to be bound gives. Empty if something else fails, None if nothing does."""
    members = {operation: [operation] for operation in pending} | {group[0]: group for group in groups}
    originals = [dict(operation.node) for operation in pending]
    inner_first = pending[::-1]
    leaders_first = sorted(inner_first, key=lambda operation: len(members[operation]) == 1)
    for operation in leaders_first:
        overwrite(operation.node, _probe(pending.index(operation), members[operation]))
    sql = render(tree)
    for operation, original in zip(pending, originals, strict=True):
        operation.node.clear()
        operation.node.update(original)
    try:
        bind(sql)
    except duckdb.Error as error:
        if not (probed := _PROBED.search(str(error))):
            return {}
        types = map(SqlType, probed[2].replace('""', '"').split("\t"))
        return {each: list(islice(types, len(_typed(each)))) for each in members[pending[int(probed[1])]]}
    return None


def _typed(operation: Operation) -> list[Tree]:
    """What has the types of the operands, where the operation stands."""
    if operation.rewrite in (_average, _median):
        return [_calling(operation.node, "any_value", operation.operands[:1])]
    return operation.operands


def _probe(number: int, operations: Sequence[Operation]) -> Tree:
    operands = (operand for operation in operations for operand in _typed(operation))
    parts = {f"{HIDDEN}{position}": operand for position, operand in enumerate(operands)}
    node = operations[0].node
    # In a list, since the binder does not work out `typeof` for an operand whose type is NULL.
    types = ", ".join(f"typeof([{'$' * ('class' in node)}{name}])[:-3]" for name in parts)
    probe = f"struct_extract({{'x': 0}}, concat_ws(chr(9), $number, {types}, ''))"
    parts["number"] = {**fill("'text'"), "literal": {"kind": "STRING", "text": f"{HIDDEN}{number}"}}
    if "class" in node:
        return fill(probe, **parts)
    tables = ", ".join(f"(FROM {name}) AS {name}" for name in parts if name != "number")
    return {**fill(f"SELECT {probe} FROM {tables}", **parts), "cte_map": node["cte_map"]}


def _sizes(types: Sequence[SqlType]) -> list[Size] | None:
    """None unless all are exact numbers."""
    sizes = [size for size in map(size_of, types) if size]
    return sizes if len(sizes) == len(types) else None


def _calling(call: Tree, function: str, arguments: Sequence[Tree]) -> Tree:
    """Another aggregate with the same filter and window."""
    given = [{"expression": argument} for argument in arguments]
    return {**call, "function_name": function, "qualified_name": {"path": [function]}, "arguments": given}


def _divide(operation: Operation, types: Sequence[SqlType]) -> bool:
    sizes = {id(operand): size_of(type_) for operand, type_ in zip(operation.operands, types, strict=True)}
    return divide_exactly(operation.node, sizes)


def _divide_to_whole(operation: Operation, types: Sequence[SqlType]) -> bool:
    """DuckDB's `//` cuts the fraction off only for integers."""
    sizes = _sizes(types)
    if not sizes or not any(type_.is_decimal for type_ in types):
        return False
    scale = max(size.scale for size in sizes)
    whole = f"({unscaled('$a', scale)} // {unscaled('$b', scale)})::DECIMAL(38, 0)"
    overwrite(operation.node, once(whole, *operation.operands))
    return True


def _multiply(operation: Operation, types: Sequence[SqlType]) -> bool:
    """A product of two quotients has the places of one. With those of both, it would overflow at 100 million."""
    sizes = _sizes(types)
    if not sizes or min(size.scale for size in sizes) < QUOTIENT_PLACES:
        return False
    overwrite(operation.node, once(rounded_product(max(size.scale for size in sizes)), *operation.operands))
    return True


def _count_items(operation: Operation, types: Sequence[SqlType]) -> bool:
    """DuckDB takes JSON for text, and would count the characters of a list or an object."""
    if list(types) != [JSON]:
        return False
    count = """CASE json_type($a)
        WHEN 'ARRAY' THEN json_array_length($a)::BIGINT
        WHEN 'OBJECT' THEN len(json_keys($a))
        ELSE length(json_extract_string($a, '$'))
    END"""
    overwrite(operation.node, fill(count, a=operation.operands[0]))
    return True


def _average(operation: Operation, types: Sequence[SqlType]) -> bool:
    sizes = _sizes(types)
    if sizes:
        _widen(operation.operands[0], max(QUOTIENT_PLACES, sizes[0].scale))
        overwrite(operation.node, _calling(operation.node, "decimal_average", operation.operands))
    return bool(sizes)


def _median(operation: Operation, types: Sequence[SqlType]) -> bool:
    """DuckDB cuts the middle of two decimals down to their own places."""
    sizes = _sizes(types)
    if not sizes or not types[0].is_decimal:
        return False
    _widen(operation.operands[0], max(QUOTIENT_PLACES, sizes[0].scale))
    return True


def _align(operation: Operation, types: Sequence[SqlType]) -> bool:
    scale = _lost_scale(types)
    if scale:
        for operand in operation.operands:
            _widen(operand, scale)
    return bool(scale)


def _align_columns(operation: Operation, types: Sequence[SqlType]) -> bool:
    """As `_align`, for each column of a `UNION`, `EXCEPT` or `INTERSECT`."""
    by_name = operation.node["setop_type"] == "UNION_BY_NAME"
    tables = [
        {
            name.lower() if by_name else position: (name, SqlType(type_))
            for position, (name, type_) in enumerate(columns)
        }
        for columns in (duckdb.sqltype(row).children for row in types)
    ]
    keys = {key for table in tables for key in table}
    scales = {key: _lost_scale([table[key][1] for table in tables if key in table]) for key in keys}
    if not any(scales.values()):
        return False
    for query, table in zip(operation.operands, tables, strict=True):
        columns = (
            f"{quote(name)}::DECIMAL(38, {scales[key]}) AS {quote(name)}" if scales[key] else quote(name)
            for key, (name, _) in table.items()
        )
        overwrite(query, fill(f"SELECT {', '.join(columns)} FROM (FROM branch)", branch=dict(query)))
    return True


def _lost_scale(types: Sequence[SqlType]) -> int:
    """The most places among these types, if no decimal type has both those and all their whole digits. Else 0."""
    sizes = _sizes(types) or []
    scale = max((size.scale for size in sizes), default=0)
    return scale if any(size.precision - size.scale + scale > MAX_DIGITS for size in sizes) else 0


def _widen(operand: Tree, scale: int) -> None:
    """The cast fails on a number that is too large, where DuckDB's own would round another."""
    overwrite(operand, fill(f"$operand::DECIMAL(38, {scale})", operand=dict(operand)))


_REWRITES: dict[str | None, Callable[[Operation, Sequence[SqlType]], bool]] = {
    "*": _multiply,
    **dict.fromkeys(["//", "divide"], _divide_to_whole),
    **dict.fromkeys(["len", "length"], _count_items),
    **dict.fromkeys(["avg", "mean"], _average),
    **dict.fromkeys(["median", "quantile_cont"], _median),
    **dict.fromkeys(["%", "mod", "if", "greatest", "least", "list_value"], _align),
}
