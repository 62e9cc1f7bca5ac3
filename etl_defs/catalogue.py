"""A project's pipelines, sub-pipelines and contracts: those that `[tool.etl]` in its pyproject.toml lists."""

import sys
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

from etl_defs.errors import ConfigError, nearest
from etl_defs.graph.pipeline import Pipeline, describe_error
from etl_defs.graph.sub_pipeline import SubPipeline
from etl_defs.graph.triggers import Alert

if TYPE_CHECKING:
    from dagster import JobDefinition

T = TypeVar("T", Pipeline, SubPipeline[Any, ..., Any])

_LISTED = "A module or contract counts once the catalogue in pyproject.toml lists it."
_CONTRACT_SUFFIXES = (".yaml", ".yml", ".json")


@dataclass(frozen=True)
class Catalogue:
    root: Path
    entries: tuple[str, ...]

    @classmethod
    def find(cls, start: Path | None = None) -> Self:
        """The catalogue of the nearest project, in this folder or above it."""
        start = (start or Path.cwd()).absolute()
        for root in (start, *start.parents):
            if (file := root / "pyproject.toml").is_file() and (settings := _settings(file)) is not None:
                for key in settings.keys() - {"catalogue"}:
                    raise ConfigError(f'[tool.etl] in {file} has no setting "{key}". {nearest(key, ["catalogue"])}')
                entries = settings.get("catalogue", [])
                if not isinstance(entries, list) or not all(isinstance(entry, str) for entry in entries):
                    raise ConfigError(f"The catalogue in {file} must be a list of modules and contract files.")
                return cls(root, tuple(entries))
        raise ConfigError(f"No pyproject.toml with [tool.etl] is in {start} or above it. Make one with `etl init DIR`.")

    @property
    def contracts(self) -> list[Path]:
        return [self.root / entry for entry in self.entries if entry.endswith(_CONTRACT_SUFFIXES)]

    @cached_property
    def pipelines(self) -> dict[str, Pipeline]:
        return self._by_name(Pipeline)

    @cached_property
    def sub_pipelines(self) -> dict[str, SubPipeline[Any, ..., Any]]:
        return self._by_name(SubPipeline)

    @property
    def alerts(self) -> list[Alert]:
        modules = (entry for entry in self.entries if not entry.endswith(_CONTRACT_SUFFIXES))
        return list(
            dict.fromkeys(found for entry in modules for found in self._load(entry) if isinstance(found, Alert))
        )

    def pipeline(self, name: str) -> Pipeline:
        """Loads no more than it must, so that one broken entry does not stop the others from running."""
        names, broken = list[str](), list[str]()
        for entry in self.entries:
            try:
                pipelines = {found.name: found for found in self._load(entry) if isinstance(found, Pipeline)}
            except ConfigError as error:
                broken.append(error.message)
                continue
            if name in pipelines:
                return pipelines[name]
            names += pipelines
        raise ConfigError(" ".join([f'There is no pipeline "{name}".', *(broken or [nearest(name, names), _LISTED])]))

    def _by_name(self, kind: type[T]) -> dict[str, T]:
        named: dict[str, T] = {}
        for entry in self.entries:
            for found in self._load(entry):
                if isinstance(found, kind) and named.setdefault(found.name, found).declare is not found.declare:
                    raise ConfigError(f'The catalogue has two pipelines named "{found.name}"; one is in {entry}.')
        return named

    def _load(self, entry: str) -> Iterator[object]:
        if entry.endswith(_CONTRACT_SUFFIXES):
            from etl_defs.deliveries import contract_pipeline

            yield contract_pipeline(self.root / entry)
            return
        if str(self.root) not in sys.path:
            sys.path.insert(0, str(self.root))
        try:
            module = import_module(entry)
        except (Exception, SystemExit) as error:
            raise ConfigError(f"Cannot import {entry}: {describe_error(error)}") from None
        yield from vars(module).values()


def job_named(name: str) -> "JobDefinition":
    """How a step's own process loads its job: from the project that it was started in, wherever that is."""
    from etl_defs.orchestration.job import build_job

    pipeline = Catalogue.find().pipeline(name)
    return build_job(pipeline, pipeline.plan())


def _settings(file: Path) -> dict[str, Any] | None:
    try:
        settings: dict[str, Any] | None = tomllib.loads(file.read_text(encoding="utf-8-sig")).get("tool", {}).get("etl")
    except ValueError as error:
        raise ConfigError(f"Cannot read {file}: {error}") from None
    return settings
