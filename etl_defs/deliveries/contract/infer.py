"""Drafting a contract from sample files."""

import glob
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

from etl_defs import sql
from etl_defs.contracts import Column, name_key
from etl_defs.database import Database
from etl_defs.deliveries.contract.infer_types import guess_fields
from etl_defs.deliveries.contract.references import PROVENANCE
from etl_defs.engine.staging.folder import scratch_database
from etl_defs.errors import ConfigError
from etl_defs.files import Dialect, Member, Survey, members_of, read_file, split_compression, survey
from etl_defs.sql.types import TEXT

_INTRODUCTION = """\
# A draft from sample files. Check each type, and add what a sample cannot show:
# required fields (constraints: {required: true}), keys and rules.
"""
_PERIOD = re.compile(r"[\W_]*(?:(?<![^\W_])[qQ])?\d[\d\W_qQ]*$")


class _File(NamedTuple):
    path: Path
    member: Member | None = None

    @property
    def name(self) -> str:
        """Without an ending such as .gz, so that the draft also takes the plain file."""
        return split_compression(self.member.file_name if self.member else self.path.name)[0]


class _Sample(NamedTuple):
    file: _File
    found: Survey
    fields: list[str]

    @property
    def subject(self) -> str:
        """The file's name without a period at its end."""
        stem = Path(self.file.name).stem
        return _PERIOD.sub("", stem) or stem

    @property
    def dialect(self) -> dict[str, str]:
        return {"sheetName": self.found.sheets[0]} if self.found.sheets[1:] else {}


def infer_contract(paths: Sequence[Path], *, encoding: str | None = None) -> str:
    """Draft a contract that accepts some sample files.

    Args:
        paths: The samples, or zip archives of them. Those whose names differ only in a period share one source.
        encoding: The encoding of text files, if it is not UTF-8.

    Returns:
        The contract as YAML, with comments on what a person should check.

    Example:
        >>> Path("contract.yaml").write_text(infer_contract([Path("expenses.csv")]))
    """
    files = [file for path in dict.fromkeys(paths) for file in _files_in(path)]
    with scratch_database() as db:
        groups: dict[object, list[_Sample]] = defaultdict(list)
        for file in files:
            found = survey(db, file.path, encoding, file.member)
            sample = _Sample(file, found, _fields(file, found.header.labels))
            groups[sample.subject.casefold(), frozenset(sample.fields), *sample.dialect.values()].append(sample)
        roles = _roles([samples[0].subject for samples in groups.values()])
        sources = [
            "".join(f"  {line}\n" for line in _source(db, role, samples, files, encoding))
            for role, samples in zip(roles, groups.values(), strict=True)
        ]
    name = roles[0].replace("_", "-") if len(roles) == 1 else "delivery"
    return f"{_INTRODUCTION}name: {_yaml(name)}\nversion: 1\n\nsources:\n" + "\n".join(sources)


def _files_in(path: Path) -> list[_File]:
    return [_File(path, member) for member in members_of(path, path.name) or ()] or [_File(path)]


def _fields(file: _File, labels: Sequence[str]) -> list[str]:
    """A contract can name only the columns whose label is theirs alone."""
    uses = Counter(name_key(label).removeprefix(sql.HIDDEN) for label in labels)
    fields = [re.sub(r"\s", " ", label.strip()) for label in labels if label.strip() and uses[name_key(label)] == 1]
    if fields := [field for field in fields if field.casefold() not in PROVENANCE]:
        return fields
    raise ConfigError(f"{file.name} has no header with distinct column names.")


def _roles(subjects: Sequence[str]) -> list[str]:
    roles: list[str] = []
    for subject in subjects:
        role = stem = re.sub(r"[\W_]+", "_", subject.lower())[:80].strip("_") or "data"
        while role in roles:
            role = f"{stem}_{len(roles) + 1}" if role == stem else f"{role}_"
        roles.append(role)
    return roles


def _source(
    db: Database, role: str, samples: list[_Sample], files: Sequence[_File], encoding: str | None
) -> Iterator[str]:
    first = samples[0]
    columns = [Column(field, TEXT) for field in first.fields]
    dialect = Dialect.model_validate(first.dialect)
    tables = [
        read_file(
            db, path, columns, name=member.name if member else None, member=member, dialect=dialect, encoding=encoding
        )
        for path, member in (sample.file for sample in samples)
    ]
    sound = [
        f"SELECT {sql.names(first.fields)} FROM ({table.query})"
        + (f" WHERE {sql.FAULTS} IS NULL" if sql.FAULTS in db.columns(table.query) else "")
        for table in tables
    ]
    staged = db.stage(" UNION ALL ".join(sound))

    yield f"- role: {_yaml(role)}"
    if (match := _match(role, samples, files)) != f"{role}.*":
        yield f"  match: {_yaml(match)}"
    if samples[1:]:
        yield "  multiple: true"
    if encoding and any(sample.found.is_text for sample in samples):
        yield f"  encoding: {_yaml(encoding)}"
    if first.dialect:
        yield f"  dialect: {_yaml(first.dialect)}  # not read: {_yaml(list(first.found.sheets[1:]))}"
    if any(cell.strip() for row in first.found.header.above for cell in row.cells):
        yield f"  # The rows above the header in line {first.found.header.line} are skipped. `preamble` can read them."
    if unsound := sum(table.count for table in tables) - staged.count:
        yield f"  # {unsound:,} of the sample's rows cannot be read. `etl delivery check` says why."
    yield "  schema:"
    if surplus := list(dict.fromkeys(name for table in tables for name in table.surplus)):
        yield f"    fieldsMatch: subset  # left out, for want of a name of their own: {_yaml(surplus)}"
    yield "    fields:"
    usual_mark = None if first.found.delimiter in (";", "\t", "|") else "."
    for name, (properties, remark) in guess_fields(db, staged.query, first.fields, usual_mark).items():
        yield f"      - {_yaml({'name': name, **properties})}" + (f"  # {remark}" if remark else "")


def _match(role: str, samples: Sequence[_Sample], files: Sequence[_File]) -> str:
    """The widest glob that takes these samples and none of the others."""
    names = {sample.file.name for sample in samples}
    subject = glob.escape(samples[0].subject)
    patterns = [f"{role}.*", f"{subject}.*", f"{subject}*", f"{subject}[-_ .0-9][0-9qQ]*"]
    for pattern in patterns:
        if {file.name for file in files if fnmatchcase(file.name.lower(), pattern.lower())} == names:
            return pattern
    return patterns[-1] if samples[1:] else glob.escape(samples[0].file.name)


def _yaml(value: Any) -> str:
    """On one line, and in double quotes wherever a person would expect them."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_yaml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_yaml, value)) + "]"
    if re.fullmatch(r"[^\W\d_][\w ()/.-]*(?<! )", value) and value.lower() not in ("true", "false", "null"):
        return str(value)
    escaped = re.sub(r'["\\]', r"\\\g<0>", value)
    return '"' + "".join(c if c.isprintable() else rf"\U{ord(c):08x}" for c in escaped) + '"'
