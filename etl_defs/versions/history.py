"""A folder with one pipeline's `changelog.yaml`, and the plan of each version as `<number>.json`."""

import datetime
import io
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ConfigDict, ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from etl_defs.errors import ConfigError, first_fault
from etl_defs.plan.document import Json
from etl_defs.scratch import write_atomically

FORMAT = 1


class Version(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    version: int
    date: datetime.date
    tickets: list[str] = []
    entries: list[str]


class _Changelog(BaseModel):
    versions: list[Version]


@dataclass(frozen=True)
class History:
    folder: Path

    @property
    def changelog(self) -> Path:
        return self.folder / "changelog.yaml"

    def versions(self) -> list[Version]:
        """Newest first."""
        try:
            versions = _Changelog.model_validate(self._changelog()).versions
        except ValidationError as error:
            raise ConfigError(f"{self.changelog}: {first_fault(error.errors())}.") from None
        if len({entry.version for entry in versions}) < len(versions):
            raise ConfigError(f"{self.changelog} gives two versions the same number.")
        return sorted(versions, key=lambda entry: -entry.version)

    def plan(self, version: int) -> Json:
        path = self.folder / f"{version}.json"
        if not path.is_file():
            raise ConfigError(f"There is no snapshot of version {version}: {path} is missing.")
        plan: Json = _read(path, json.loads)["plan"]
        return plan

    def record(self, plan: Json, entries: Sequence[str], tickets: Sequence[str] = ()) -> Version:
        number = max((entry.version for entry in self.versions()), default=0) + 1
        version = Version(version=number, date=datetime.date.today(), tickets=list(tickets), entries=list(entries))
        changelog, text, yaml = self._changelog(), io.StringIO(), YAML()
        changelog["versions"].insert(0, version.model_dump(exclude_defaults=True))
        yaml.indent(sequence=4, offset=2)
        yaml.width = 120
        yaml.dump(changelog, text)

        # The snapshot comes first: until the changelog names it, it is only a stray file.
        snapshot = json.dumps({"format": FORMAT, "plan": plan}, indent=2, ensure_ascii=False) + "\n"
        write_atomically(self.folder / f"{number}.json", snapshot)
        write_atomically(self.changelog, text.getvalue())
        return version

    def _changelog(self) -> Json:
        """With its comments, so that they outlive a new version."""
        return _read(self.changelog, YAML().load) if self.changelog.exists() else {"format": FORMAT, "versions": []}


def _read(path: Path, parse: Callable[[str], object]) -> Json:
    try:
        content = parse(path.read_text(encoding="utf-8-sig"))
    except (ValueError, YAMLError) as error:
        raise ConfigError(f"Cannot read {path}: {error}") from None
    if not isinstance(content, dict) or not isinstance(content.get("format"), int):
        raise ConfigError(f'Cannot read {path}: it has no "format" number.')
    if content["format"] > FORMAT:
        raise ConfigError(f"{path} has format {content['format']}, which needs a newer release of etl-defs.")
    return content
