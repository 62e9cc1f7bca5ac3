"""Reads a contract file, and says on which line it is wrong."""

from collections.abc import Sequence
from pathlib import Path

import pydantic
from pydantic_core import ErrorDetails
from ruamel.yaml import MappingNode, Node, SequenceNode

from etl_defs.deliveries.contract.documents import explaining, read_bytes, yaml_reader
from etl_defs.deliveries.contract.model import DeliveryContract
from etl_defs.deliveries.contract.references import check_references
from etl_defs.deliveries.contract.schema_files import schema_files, with_schemas
from etl_defs.errors import ConfigError

_PROBLEMS = {
    "missing": "{key} is missing.",
    "model_type": "{key} must hold keys and values.",
    "dict_type": "{key} must hold keys and values.",
    "list_type": "{key} must be a list.",
    "too_short": "{key} must not be empty.",
    "string_type": "{key} must be text. Put a number, or text that starts with {{ or [, in quotation marks.",
    "string_pattern_mismatch": "{key} must start with a letter or digit, and hold only those, - and _.",
}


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
    with explaining(path, "contract"):
        written = read_bytes(path).decode("utf-8-sig")
        text = with_schemas(written, path)
        document = yaml_reader().load(text)
    try:
        contract = DeliveryContract.model_validate(document)
        check_references(contract)
    except pydantic.ValidationError as error:
        root = yaml_reader().compose(text)
        line, first = min(((_line(root, each["loc"]), each) for each in error.errors()), key=lambda found: found[0])
        files = [file.path for file in schema_files(written) if file.line == line and "schema" in first["loc"]]
        inside = f"In {files[0]}{_within_schema(first['loc'])}: " if len(files) == 1 else ""
        raise ConfigError(f"{path.name}, line {line}: {inside}{_problem(first)}") from None
    return contract


def contract_bytes(path: Path) -> bytes:
    """Give a contract as one file that needs no schema beside it, to store or to hash.

    Args:
        path: The YAML file. If it names no schema by a path, the result is its very content.

    Raises:
        ConfigError: It or one of its schemas cannot be read.

    Example:
        >>> Path("snapshot.yaml").write_bytes(contract_bytes(Path("contract.yaml")))
    """
    with explaining(path, "contract"):
        content = read_bytes(path)
        text = content.decode("utf-8-sig")
        return with_schemas(text, path).encode() if schema_files(text) else content


def _within_schema(place: Sequence[str | int]) -> str:
    keys = place[place.index("schema") + 1 :]
    return f", at /{'/'.join(map(str, keys))}" if keys else ""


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
