"""How a database sink writes its table."""

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, get_args

from etl_defs.connectors.settings import params_in, variables_in
from etl_defs.errors import ConfigError

WriteMode: TypeAlias = Literal["append", "upsert", "scd2", "replace"]
NewColumns: TypeAlias = Literal["fail", "add"]

VALID_FROM, VALID_TO = "valid_from", "valid_to"
TRUST_TRIGGERS = "If that is by design, give the sink trust_triggers=True"


@dataclass(frozen=True)
class WriteOptions:
    """`DatabaseSink` documents each."""

    mode: WriteMode
    key: tuple[str, ...]
    version: str | None
    update_equal_versions: bool
    delete_when: str | None
    replace_where: str | None
    create: bool
    new_columns: NewColumns
    trust_triggers: bool

    def __post_init__(self) -> None:
        if self.mode not in get_args(WriteMode):
            raise ConfigError(f'A database sink\'s mode is "append", "upsert", "scd2" or "replace", not "{self.mode}".')
        if self.new_columns not in get_args(NewColumns):
            raise ConfigError(f'new_columns is "fail" or "add", not "{self.new_columns}".')
        is_keyed = self.mode in ("upsert", "scd2")
        if is_keyed and not self.key:
            raise ConfigError(f'mode="{self.mode}" needs a key.')
        if not is_keyed and (self.key or self.version or self.delete_when):
            raise ConfigError('key, version and delete_when need mode="upsert" or mode="scd2".')
        if self.version in self.key:
            raise ConfigError(f'The version "{self.version}" cannot be part of the key.')
        if self.update_equal_versions and not (self.mode == "upsert" and self.version):
            raise ConfigError('update_equal_versions needs mode="upsert" and a version.')
        if self.replace_where and self.mode != "replace":
            raise ConfigError('replace_where needs mode="replace".')
        for name, sql in {"delete_when": self.delete_when, "replace_where": self.replace_where}.items():
            if sql is not None and not sql.strip():
                raise ConfigError(f"{name} is empty. Give it a condition in SQL, or leave it out.")
            if sql and (params_in(sql) or variables_in(sql)):
                raise ConfigError(f"Nothing is pasted into {name}. Write a parameter as $name, without quotes.")

    def settings(self) -> dict[str, Any]:
        """Options at their defaults are None, so that adding one changes no plan."""
        return {
            "mode": self.mode,
            "key": list(self.key) or None,
            "version": self.version,
            "updateEqualVersions": self.update_equal_versions or None,
            "deleteWhen": self.delete_when,
            "replaceWhere": self.replace_where,
            "create": self.create or None,
            "newColumns": self.new_columns if self.new_columns != "fail" else None,
            "trustTriggers": self.trust_triggers or None,
        }
