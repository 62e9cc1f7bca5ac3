"""Reads a contract file, and says on which line it is wrong."""

from collections.abc import Sequence
from decimal import Decimal, InvalidOperation
from pathlib import Path

import pydantic
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML, MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from etl_defs.deliveries.contract import DeliveryContract
from etl_defs.deliveries.references import check_references
from etl_defs.errors import ConfigError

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

    def construct_decimal(self, node: ScalarNode) -> Decimal | float:
        try:
            return Decimal(node.value)
        except InvalidOperation:
            return float(self.construct_yaml_float(node))


_Constructor.add_constructor("tag:yaml.org,2002:float", _Constructor.construct_decimal)
_Constructor.add_constructor("tag:yaml.org,2002:timestamp", _Constructor.construct_yaml_str)


def load_contract(path: Path | str) -> DeliveryContract:
    """Raises a `ConfigError` that names the file and the line."""
    path = Path(path)
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _Constructor
    try:
        text = path.read_text(encoding="utf-8-sig")
        contract = DeliveryContract.model_validate(yaml.load(text))
        check_references(contract)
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
