"""Quick tests for the rows on which an expression is likely to fail.

After one failure, `TRY` computes its whole vector again row by row, and for a column from Parquet it goes through the
whole dictionary for each of those rows. Kept apart, the suspects slow only themselves.
"""

from collections.abc import Iterator

from etl_defs.sql import Columns, any_of, case
from etl_defs.sql.authored import Sql, reads_a_column
from etl_defs.sql.parameters import replace_parameters
from etl_defs.sql.tree import (
    Tree,
    arguments_of,
    fill,
    function_of,
    has_star,
    is_volatile,
    parse_expression,
    render,
    walk,
)
from etl_defs.sql.types import TEXT

DIVISIONS = ("/", "//", "%", "mod")


def with_suspects_apart(tried: str, sql: Sql, columns: Columns) -> str:
    """`tried` is the expression in a `TRY`. Both branches are that, so a wrong guess costs only time."""
    tests = [f"TRY({render(test)})" for test in _tests(sql, columns) if _stands_alone(test)]
    return case({any_of(tests): tried}, tried) if tests else tried


def _tests(sql: Sql, columns: Columns) -> Iterator[Tree]:
    """From the author's own text, since exact arithmetic hides the divisors."""
    texts = {name.lower() for name, type_ in columns.items() if type_ == TEXT}

    def is_text(node: Tree) -> bool:
        """Whether it comes from text, and is quick enough to compute twice."""
        reads_text = any(part.get("column_names", [""])[-1].lower() in texts for part in walk(node))
        return function_of(node) == "->>" or (reads_text and Sql.of(node).is_cheap)

    tree = parse_expression(replace_parameters(sql.text, lambda name: f"${name}"))  # Without a closing semicolon.
    for node in walk(tree, prune=lambda node: node.get("class") in ("LAMBDA", "SUBQUERY")):
        if function_of(node) in DIVISIONS:
            yield fill("$divisor = 0", divisor=arguments_of(node)[-1])
        elif node.get("class") == "CAST" and not node["try_cast"] and is_text(node["child"]):
            yield fill("$converted IS NULL", converted={**node, "try_cast": True})
        elif node.get("class") == "CASE":
            yield from (each["when_expr"] for each in node["case_checks"] if function_of(each["then_expr"]) == "error")
        elif function_of(node) == "strptime" and len(node["arguments"]) == 2:
            text, format_ = arguments_of(node)
            yield fill("try_strptime($text, $format) IS NULL", text=text, format=format_)


def _stands_alone(test: Tree) -> bool:
    is_refused = any(node.get("class") == "PARAMETER" or is_volatile(node) for node in walk(test))
    return reads_a_column(test) and not is_refused and not has_star(test)
