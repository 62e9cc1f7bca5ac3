"""What the builder and the engine need to know of any step."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from etl_defs.connectors.base import Connector
from etl_defs.contracts import Schema
from etl_defs.database import Database
from etl_defs.errors import ConfigError
from etl_defs.report.model import Kind
from etl_defs.sql import HIDDEN, Columns, distinct_names


@dataclass(frozen=True)
class Step:
    operation: ClassVar[str]
    kind: ClassVar[Kind] = "transform"
    per_record: ClassVar[bool] = True
    """Whether each record that comes in is written, filtered or failed, so that the counts must add up."""
    keeps_lineage: ClassVar[bool] = True
    passes_faults: ClassVar[bool] = False
    """Whether a file's malformed row can go through it untouched, on its way to a contract."""
    final: ClassVar[bool] = False
    """Whether it runs even after a fatal error, with None for each input that never came."""

    contract: Schema | None = field(default=None, kw_only=True)
    """What the node's output is held to."""

    @property
    def purpose(self) -> str:
        """Stands in where the author gives none."""
        return self.operation.capitalize()

    @property
    def isolates(self) -> bool:
        """Whether it can fail one record and go on with the others."""
        return True

    @property
    def filters(self) -> bool:
        """Whether a record can come in and leave no trace."""
        return False

    @property
    def is_check(self) -> bool:
        """Whether it holds records to a contract or a rule, and so is an asset check in Dagster."""
        return self.contract is not None

    @property
    def connector(self) -> Connector | None:
        return None

    def shape(self, db: Database, inputs: Sequence[Columns]) -> Columns | None:
        """The columns that it makes of these inputs, before its contract. Raises a `ConfigError` if they don't fit."""
        return inputs[0]

    def behaviour(self) -> dict[str, Any]:
        """What decides its result, besides its contract and connector, as JSON for plans and their differences."""
        return {}


def check_at_least(least: int, **options: object) -> None:
    for name, value in options.items():
        if not isinstance(value, int) or value < least:
            raise ConfigError(f"{name} must be a whole number, {least} or more.")


def check_new_columns(*names: str) -> None:
    for name in names:
        if not name or name.startswith(HIDDEN):
            raise ConfigError(f'A column\'s name cannot be empty, or start with "{HIDDEN}".')
    distinct_names(dict.fromkeys(names, ""))
