"""Writes the schemas that a contract names by their paths into its text.

The result stands alone, so one hash and one stored copy cover a contract with all its schemas.
"""

import json
import re
from collections.abc import Iterator
from decimal import Decimal
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from ruamel.yaml import MappingNode, Node, ScalarNode, SequenceNode

from etl_defs.deliveries.contract.documents import MOST_BYTES, Oversized, explaining, parse, read_bytes, yaml_reader
from etl_defs.errors import ConfigError

_MAY_NAME_A_FILE = re.compile(r"""schema["']?\s*:\s*+(?!\{|\w+:\s)""")
"""Parsing is slow, and needless if every schema begins as a mapping does."""
_NOT_FOR_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ud800-\udfff\ufeff\ufffe\uffff]")
"""What JSON may have in a string as it is, and YAML only as an escape."""


class SchemaFile(NamedTuple):
    """A path that stands for a schema, and its place in the contract's text."""

    start: int
    end: int
    line: int
    path: str
    anchor: str | None


@lru_cache(maxsize=64)
def schema_files(text: str) -> tuple[SchemaFile, ...]:
    if not _MAY_NAME_A_FILE.search(text):
        return ()
    root = yaml_reader().compose(text)
    lists = (node for key in ("sources", "catalogues", "entities") for node in _values(root, key))
    tables = (table for node in lists if isinstance(node, SequenceNode) for table in node.value)
    found = {
        SchemaFile(node.start_mark.index, node.end_mark.index, node.start_mark.line + 1, node.value, node.anchor)
        for table in tables
        for node in _values(table, "schema")
        if isinstance(node, ScalarNode) and str(node.tag).endswith(":str")
    }
    return tuple(sorted(found))


def with_schemas(text: str, contract: Path) -> str:
    """Each schema takes one line, so that all lines keep their numbers."""
    for file in reversed(schema_files(text)):
        anchor = f"&{file.anchor} " if file.anchor else ""
        line_ends = "\n" * text.count("\n", file.start, file.end)
        text = f"{text[: file.start]}{anchor}{_schema(file, contract)}{line_ends}{text[file.end :]}"
        if len(text) > MOST_BYTES:
            raise Oversized(f"{MOST_BYTES:,} bytes")
    return text


def _schema(file: SchemaFile, contract: Path) -> str:
    place, path = f"{contract.name}, line {file.line}", contract.parent / file.path.strip()
    if re.match(r"\w+://", file.path):
        raise ConfigError(f"{place}: A schema is not downloaded. Save it beside the contract, and give its path.")
    if not path.is_file():
        raise ConfigError(
            f'{place}: "schema" must hold keys and values, or be a file\'s path. There is no {file.path}.'
        )
    with explaining(path, "schema"):
        schema = parse(read_bytes(path).decode("utf-8-sig"), path.suffix)
        if not isinstance(schema, dict):
            raise ConfigError(f"{place}: {file.path} is no Table Schema, which holds keys and values.")
        return _NOT_FOR_YAML.sub(lambda found: f"\\u{ord(found[0]):04x}", _on_one_line(schema))


def _on_one_line(value: Any) -> str:
    """As JSON, with each digit of its numbers."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_on_one_line(str(key))}: {_on_one_line(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_on_one_line, value))}]"
    return str(value) if isinstance(value, Decimal) else json.dumps(value, ensure_ascii=False, default=str)


def _values(node: Node | None, key: str) -> Iterator[Node]:
    if isinstance(node, MappingNode):
        yield from (value for name, value in node.value if name.value == key)
