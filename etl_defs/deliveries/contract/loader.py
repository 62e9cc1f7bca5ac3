"""Reads a contract file, and says on which line it is wrong."""

from collections.abc import Sequence
from decimal import Decimal, InvalidOperation
from itertools import chain
from pathlib import Path

import pydantic
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML, MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from etl_defs.deliveries.contract.model import DeliveryContract
from etl_defs.deliveries.contract.references import check_references
from etl_defs.errors import ConfigError

MOST_BYTES = 5_000_000
MOST_VALUES = 200_000
"""Both limits count an alias as what it stands for: a few nested ones can stand for billions of values."""

_QUOTING = "Text that starts with *, { or [, or holds a colon and a space, needs quotation marks."
_PROBLEMS = {
    "missing": "{key} is missing.",
    "model_type": "{key} must hold keys and values.",
    "dict_type": "{key} must hold keys and values.",
    "list_type": "{key} must be a list.",
    "too_short": "{key} must not be empty.",
    "string_type": "{key} must be text. Put a number, or text that starts with {{ or [, in quotation marks.",
    "string_pattern_mismatch": "{key} must start with a letter or digit, and hold only those, - and _.",
}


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


class _Oversized(Exception):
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
            raise _Oversized(f"{MOST_VALUES:,} values")
        if characters > MOST_BYTES:
            raise _Oversized(f"{MOST_BYTES:,} bytes")


def load_contract(path: Path | str) -> DeliveryContract:
    """Read a contract file and check that its parts fit each other.

    Args:
        path: The YAML file.

    Raises:
        ConfigError: The file is no valid contract. The message names the file and the line.

    Example:
        >>> contract = load_contract("pipelines/monthly_ledger/contract.yaml")
        >>> [source.role for source in contract.sources]
        ['journal', 'rent_roll', 'vat']
    """
    path = Path(path)
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _Constructor
    try:
        if path.stat().st_size > MOST_BYTES:
            raise _Oversized(f"{MOST_BYTES:,} bytes")
        text = path.read_text(encoding="utf-8-sig")
        contract = DeliveryContract.model_validate(yaml.load(text))
        check_references(contract)
    except _Oversized as limit:
        raise ConfigError(
            f"{path.name} is too large: with any aliases written out, it has more than {limit}. "
            "Move long lists of values into a catalogue."
        ) from None
    except OSError as error:
        raise ConfigError(f"The contract {path} cannot be opened: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path.name} is not UTF-8. Save it in that encoding.") from None
    except MarkedYAMLError as error:
        line = (error.problem_mark or error.context_mark).line + 1
        problem = str(error.problem).partition(" with value")[0]
        advice = "" if "duplicate key" in problem else f" {_QUOTING}"
        raise ConfigError(f"{path.name}, line {line}: This is not valid YAML: {problem}.{advice}") from None
    except (YAMLError, RecursionError) as error:
        raise ConfigError(f"{path.name} is not valid YAML.", detail=str(error)) from None
    except pydantic.ValidationError as error:
        root = yaml.compose(text)
        line, first = min(((_line(root, each["loc"]), each) for each in error.errors()), key=lambda found: found[0])
        raise ConfigError(f"{path.name}, line {line}: {_problem(first)}") from None
    return contract


def _problem(error: ErrorDetails) -> str:
    if "message" in error.get("ctx", {}):
        return error["msg"]
    keys = [part for part in error["loc"] if isinstance(part, str)]
    key = f'"{keys[-1]}"' if keys else "A contract"
    if error["loc"] and isinstance(error["loc"][-1], int):
        key = f"Each item of {key}"
    if error["type"] in _PROBLEMS:
        return _PROBLEMS[error["type"]].format(key=key)
    words = error["msg"].partition(" should ")[2]
    return f"{key} must {words}." if words else f"{key}: {error['msg']}."


def _line(node: Node | None, place: Sequence[str | int]) -> int:
    """The line of a key or an item, or else of the nearest thing that holds it."""
    line = 0
    for part in place:
        if isinstance(node, MappingNode) and (pairs := [pair for pair in node.value if pair[0].value == part]):
            line, node = pairs[0][0].start_mark.line, pairs[0][1]
        elif isinstance(node, SequenceNode) and isinstance(part, int):
            node = node.value[part]
            line = node.start_mark.line
    return line + 1
