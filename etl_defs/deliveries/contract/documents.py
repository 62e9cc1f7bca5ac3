"""Reads the YAML and JSON files of a contract, exactly and within limits."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal, InvalidOperation
from itertools import chain
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, MappingNode, Node, ScalarNode
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from etl_defs.errors import ConfigError

MOST_BYTES = 5_000_000
MOST_VALUES = 200_000
"""Both limits count an alias as what it stands for: a few nested ones can stand for billions of values."""

_QUOTING = "Text that starts with *, { or [, or holds a colon and a space, needs quotation marks."


class _Constructor(SafeConstructor):
    """Keeps each digit of a number, and reads a date as the text that it is in YAML 1.2."""

    def construct_document(self, node: Node) -> object:
        _refuse_oversized(node)
        return super().construct_document(node)

    def construct_decimal(self, node: ScalarNode) -> Decimal | float:
        try:
            return Decimal(node.value)
        except InvalidOperation:
            return float(self.construct_yaml_float(node))


_Constructor.add_constructor("tag:yaml.org,2002:float", _Constructor.construct_decimal)
_Constructor.add_constructor("tag:yaml.org,2002:timestamp", _Constructor.construct_yaml_str)


class Oversized(Exception):
    """The text of the limit that a contract has passed."""


def _refuse_oversized(root: Node) -> None:
    """Walks the document with its aliases written out, as far as the limits. That also ends a circular alias."""
    waiting, values, characters = [root], 1, 0
    while waiting:
        node = waiting.pop()
        if isinstance(node, ScalarNode):
            characters += len(node.value)
        else:
            children = list(chain.from_iterable(node.value)) if isinstance(node, MappingNode) else node.value
            waiting += children
            values += len(children)
        if values > MOST_VALUES:
            raise Oversized(f"{MOST_VALUES:,} values")
        if characters > MOST_BYTES:
            raise Oversized(f"{MOST_BYTES:,} bytes")


def yaml_reader() -> YAML:
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _Constructor
    return yaml


def read_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        content = file.read(MOST_BYTES + 1)
    if len(content) > MOST_BYTES:
        raise Oversized(f"{MOST_BYTES:,} bytes")
    return content


def parse(text: str, suffix: str) -> Any:
    """JSON is YAML too, but may be indented with tabs."""
    return json.loads(text, parse_float=Decimal) if suffix.lower() == ".json" else yaml_reader().load(text)


@contextmanager
def explaining(path: Path, noun: str) -> Iterator[None]:
    """Says why a file cannot be read, and on which line."""
    try:
        yield
    except Oversized as limit:
        raise ConfigError(
            f"{path.name} is too large: with any aliases written out, it has more than {limit}. "
            "Move long lists of values into a catalogue."
        ) from None
    except OSError as error:
        raise ConfigError(f"The {noun} {path} cannot be opened: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path.name} is not UTF-8. Save it in that encoding.") from None
    except json.JSONDecodeError as error:
        raise ConfigError(f"{path.name}, line {error.lineno}: This is not valid JSON: {error.msg}.") from None
    except MarkedYAMLError as error:
        line = (error.problem_mark or error.context_mark).line + 1
        problem = str(error.problem).partition(" with value")[0]
        advice = "" if "duplicate key" in problem else f" {_QUOTING}"
        raise ConfigError(f"{path.name}, line {line}: This is not valid YAML: {problem}.{advice}") from None
    except (YAMLError, RecursionError) as error:
        raise ConfigError(f"{path.name} is not valid YAML.", detail=str(error)) from None
