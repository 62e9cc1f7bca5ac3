"""The project that `etl init` lays out: this project's own reference pipelines, their tests and Dagster settings."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

import etl_defs
from etl_defs.catalogue import Catalogue
from etl_defs.errors import ConfigError

_COPIED = ("pipelines", "sub_pipelines", "dagster.yaml", "workspace.yaml", "tests/test_reference_pipelines.py")
_PYPROJECT = """\
[project]
name = "{name}"
version = "0.1.0"
requires-python = ">=3.11"

[tool.etl]
# The modules and contract files whose pipelines `etl` and Dagster know.
catalogue = [
{entries}]

[tool.pytest.ini_options]
pythonpath = ["."]

[tool.dg]
directory_type = "project"

[tool.dg.project]
root_module = "pipelines"
code_location_target_module = "etl_defs.definitions"
code_location_name = "etl_defs.definitions"
"""
_KEEP_HISTORY = b"""
# Without this, `dagster dev` forgets its runs when it stops, and so loads each sensor's files again.
# The folder is relative to where a command starts, so start Dagster in the project's folder.
storage:
  sqlite:
    base_dir: .dagster
"""
_IGNORED = b".env\n.venv/\n.dagster/\n.tmp_dagster_home_*/\n__pycache__/\n/out/\n/storage/\n"


def lay_out(folder: Path) -> None:
    files = dict(_files(folder))
    files[Path("dagster.yaml")] += _KEEP_HISTORY
    if taken := [name for name in files if (folder / name).exists()]:
        raise ConfigError(f"{folder} already has {taken[0]}, so nothing was written. Choose another folder.")
    if not (folder / ".gitignore").exists():
        files[Path(".gitignore")] = _IGNORED
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def _files(folder: Path) -> Iterator[tuple[Path, bytes]]:
    # The wheel carries them inside the package; a checkout has them beside it.
    package = Path(etl_defs.__file__).parent
    starter = package / "_starter" if (package / "_starter").is_dir() else package.parent
    name = re.sub(r"[^a-z0-9]+", "-", folder.resolve().name.lower()).strip("-") or "pipelines"
    entries = "".join(f"    {json.dumps(entry)},\n" for entry in Catalogue.find(starter).entries)
    yield Path("pyproject.toml"), _PYPROJECT.format(name=name, entries=entries).encode()
    for top in _COPIED:
        for path in sorted([starter / top, *(starter / top).rglob("*")]):
            if path.is_file() and "__pycache__" not in path.parts:
                yield path.relative_to(starter), path.read_bytes()
