"""Lets a condition protect what follows it, as in `q <> 0 AND a / q > 1` and `sum(a / q) FILTER (q <> 0)`.

DuckDB computes all operands of `AND` and `OR`, and an aggregate's arguments, for every row. A branch of `CASE` it
computes only for the rows that reach it.
"""

from etl_defs.sql.tree import (
    Tree,
    arguments_of,
    copied,
    fill,
    function_of,
    has_star,
    is_volatile,
    keep_column_names,
    overwrite,
    walk,
)

_CANNOT_FAIL = """
    ~~ !~~ ~~* !~~* || lower upper trim ltrim rtrim length len contains starts_with ends_with nullif getvariable
    year quarter month day hour minute list_value row
"""
_ROW_FILTERS = ("where_clause", "condition", "having", "qualify")


def short_circuited(tree: Tree) -> Tree | None:
    """An expression or query in which conditions protect what may fail, or None if there is nothing to protect."""
    tree = copied(tree)
    # DuckDB does stop early at a filter's own `AND`, and has to see its parts in order to plan a join.
    filters = {id(node.get(clause)) for node in walk(tree) for clause in _ROW_FILTERS}
    found = [
        node
        for node in walk(tree)
        if _needs_protection(node) and not (node["type"] == "CONJUNCTION_AND" and id(node) in filters)
    ]
    keep_column_names(tree, found)
    for node in reversed(found):
        if node["class"] == "CONJUNCTION":
            _protect_operands(node)
        else:
            _protect_arguments(node)
    return tree if found else None


def _needs_protection(node: Tree) -> bool:
    if node.get("class") == "CONJUNCTION":
        return bool(_conditions(node)) and not has_star(node)
    condition = _filter_of(node)
    return condition is not None and bool(_risky_arguments(node)) and _is_repeatable(condition) and not has_star(node)


def _conditions(conjunction: Tree) -> list[Tree]:
    """The operands that come before one that may fail."""
    operands = conjunction["children"]
    last = max((position for position, operand in enumerate(operands) if _may_fail(operand)), default=0)
    return list(filter(_is_repeatable, operands[:last]))


def _protect_operands(conjunction: Tree) -> None:
    conditions = {f"c{position}": each for position, each in enumerate(_conditions(conjunction))}
    branch = "WHEN NOT ${} THEN false" if conjunction["type"] == "CONJUNCTION_AND" else "WHEN ${} THEN true"
    branches = " ".join(map(branch.format, conditions))
    overwrite(conjunction, fill(f"CASE {branches} ELSE $whole END", **conditions, whole=dict(conjunction)))


def _protect_arguments(call: Tree) -> None:
    condition = _filter_of(call)
    assert condition
    for argument in _risky_arguments(call):
        overwrite(argument, fill("CASE WHEN $condition THEN $value END", condition=condition, value=dict(argument)))


def _filter_of(call: Tree) -> Tree | None:
    return call.get("filter") or call.get("filter_expr") if function_of(call) else None


def _risky_arguments(call: Tree) -> list[Tree]:
    orders = call["arg_orders"] if call["class"] == "WINDOW" else call["order_bys"]["orders"]
    return list(filter(_may_fail, [*arguments_of(call), *(order["expression"] for order in orders)]))


def _may_fail(expression: Tree) -> bool:
    """Whether it could fail on some rows and not on others."""
    for node in walk(expression):
        casts = node.get("class") == "CAST" and not node["try_cast"]
        calls = function_of(node) not in (None, *_CANNOT_FAIL.split())
        depends_on_the_row = (casts or calls) and any(part.get("class") == "COLUMN_REF" for part in walk(node))
        if depends_on_the_row or function_of(node) == "error":
            return True
    return False


def _is_repeatable(condition: Tree) -> bool:
    return not any(is_volatile(node) for node in walk(condition))
