"""The text whose meaning nothing has declared: unconverted columns, their fields, and what SQL takes out of JSON."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from etl_defs.sql import Columns, literal, quote
from etl_defs.sql.tree import Tree, arguments_of, copied, function_of, render, walk
from etl_defs.sql.types import JSON, TEXT, SqlType

TEXT_EXTRACTORS = ("->>", "json_extract_string", "json_extract_path_text")
JSON_EXTRACTORS = ("json_extract", "json_extract_path", "json_value")


@dataclass(frozen=True, eq=False)
class Text:
    label: str
    """What a message calls it."""
    table: int | None
    """The position of the table that it is in, or None if the SQL computes what it is taken from."""
    values: str
    """A query for its values, over a table called `records`."""
    column: str | None = None
    path: tuple[str, ...] = ()
    """The fields that lead to it within the column."""
    node: Tree | None = None
    """The expression that takes it out of JSON."""
    is_json: bool = False


def texts_in_column(table: int, column: str, type_: SqlType) -> Iterator[Text]:
    def leaves(type_: SqlType, path: tuple[str, ...], values: str) -> Iterator[Text]:
        if type_ == TEXT:
            yield Text(".".join(map(quote, (column, *path))), table, values, column, path)
        elif type_.is_list:
            yield from leaves(type_.item, path, f"SELECT unnest(v) AS v FROM ({values})")
        elif type_.is_struct:
            for name, field in type_.fields.items():
                yield from leaves(field, (*path, name), f"SELECT v[{literal(name)}] AS v FROM ({values})")

    return leaves(type_, (), f"SELECT {quote(column)} AS v FROM records")


def collated(type_: SqlType, paths: Collection[tuple[str, ...]], collation: str) -> str:
    """An expression of the type, with a collation on the text at each of these paths."""
    if not paths:
        return f"NULL::{type_}"
    if type_.is_list:
        return f"[{collated(type_.item, paths, collation)}]"
    if type_.is_struct:
        fields = (
            f"{literal(name)}: {collated(field, [path[1:] for path in paths if path[0] == name], collation)}"
            for name, field in type_.fields.items()
        )
        return f"{{{', '.join(fields)}}}"
    return f"NULL::VARCHAR COLLATE {collation}"


def texts_from_json(tree: Tree, tables: Sequence[Columns]) -> Iterator[Text]:
    """Each whole path into JSON, such as `payload -> 'total' ->> 'net'` or `payload.total`."""
    json_columns = {name.lower() for columns in tables for name, type_ in columns.items() if type_ == JSON}

    def is_path(node: Tree) -> bool:
        steps = _steps(node)
        root = steps[-1].get("column_names", [])
        is_subscripted = len(steps) > 1 and root and root[-1].lower() in json_columns
        has_fields = json_columns.intersection(name.lower() for name in root[:-1])
        return bool(is_subscripted or has_fields or any(map(_extracts, steps)))

    for node in filter(is_path, walk(tree, prune=is_path)):
        path = copied(node)
        table = _rooted(_steps(path)[-1], tables)
        values = f"SELECT TRY({render(path)}) AS v FROM records"
        is_json = function_of(node) not in TEXT_EXTRACTORS
        values = f"SELECT v ->> '$' AS v FROM ({values})" if is_json else values
        yield Text(render(node), table, values, node=node, is_json=is_json)


def _extracts(node: Tree) -> bool:
    """Whether it takes one value out of JSON. A wildcard or a list of paths gives a list."""
    if node.get("syntax_type") == "SINGLE_ARROW" and node["expr"]["class"] == "CONSTANT":
        path = node["expr"]
    elif function_of(node) in (*TEXT_EXTRACTORS, *JSON_EXTRACTORS) and len(node["arguments"]) == 2:
        path = arguments_of(node)[1]
    else:
        return False
    return function_of(path) != "list_value" and "*" not in str(path.get("literal"))


def _steps(node: Tree) -> list[Tree]:
    """The node, what it takes a part of, and so on down to the root."""
    if _extracts(node):
        whole = node["lhs"] if node["class"] == "LAMBDA" else arguments_of(node)[0]
        is_cast_to_json = whole.get("type_expr", {}).get("type_name", "").upper() == JSON
        return [node, *_steps(whole["child"] if is_cast_to_json else whole)]
    if node.get("type") in ("ARRAY_EXTRACT", "STRUCT_EXTRACT"):
        return [node, *_steps(node["children"][0])]
    return [node]


def _rooted(root: Tree, tables: Sequence[Columns]) -> int | None:
    """The position of the table that has the column. Its name is taken off the reference."""
    names = root.get("column_names", [])
    for start, name in enumerate(names[:2]):
        for position, columns in enumerate(tables):
            if name.lower() in map(str.lower, columns):
                root["column_names"] = names[start:]
                return position
    return None
