"""Writes a delivery's stored results as a Data Package. The same inputs give the same bytes."""

import json
import re
import shutil
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from etl_defs.contracts import Column, table_schema_of
from etl_defs.database import Database
from etl_defs.deliveries.compiler.mapping import mappings_of
from etl_defs.deliveries.compiler.waivers import is_among
from etl_defs.deliveries.contract.model import DeliveryContract, Entity, Source
from etl_defs.deliveries.contract.references import PROVENANCE
from etl_defs.deliveries.package.descriptor import Inputs, PackageId, SignOff, sha256_of
from etl_defs.deliveries.package.exports import WRITERS, drafting, scan
from etl_defs.deliveries.package.verify import DESCRIPTOR, FORMAT, read_descriptor, verify_package
from etl_defs.deliveries.period import Period
from etl_defs.deliveries.results.model import LISTED_VIOLATIONS, Omission, Violation, Waiver
from etl_defs.errors import LoadError
from etl_defs.sql import literal

_PROFILE = "https://datapackage.org/profiles/2.0/datapackage.json"
_SHOWN = {"role", "file", "line", "column", "value", "message", "fingerprint"}
"""Providers get their packages, so `detail` is not among them."""


def write_package(
    target: Path,
    contract: DeliveryContract,
    results: Path,
    *,
    omissions: Sequence[Omission],
    provider: str | None = None,
    period: Period | None = None,
    context: Mapping[str, str] | None = None,
    sign_offs: Sequence[SignOff] = (),
    layout: str | None = None,
    delivery: int | None = None,
    revision: int | None = None,
    supersedes: Sequence[PackageId] = (),
    previous: PackageId | None = None,
    inputs: Inputs | None = None,
    waivers: Sequence[Waiver] = (),
) -> dict[str, Any]:
    """Write a check's tables as a Data Package, whole or not at all.

    Args:
        target: The package's folder, or its archive if the name ends in `.zip`.
        contract: The contract that the files were checked against.
        results: The check's `out` folder.
        omissions: The optional sources that were not delivered, as the check's result lists them.
        provider: Who delivered.
        period: The days that the delivery covers.
        context: The delivery's context values.
        sign_offs: Who confirmed and approved it. Without an approval the package says `approved: false`.
        layout: The name of the layout in which the files came.
        delivery: The delivery's number.
        revision: The revision's number.
        supersedes: All earlier packages for the same provider, contract, period and context.
        previous: The package of the period before, if the check has read it.
        inputs: The hashes of the contract, the catalogues and the delivered files.
        waivers: Those that the check was given. The package lists each that holds for a violation.

    Returns:
        The content of `datapackage.json`.

    Raises:
        LoadError: A table is missing, or `target` exists and is not an unapproved package.

    Example:
        >>> result = check_delivery(path, files, out=Path("out"))
        >>> write_package(Path("march.zip"), load_contract(path), Path("out"), omissions=result.omissions)
    """
    target = target.resolve()
    ensure_replaceable(target)
    with drafting(target, target.parent) as scratch, Database(scratch) as db:
        draft = scratch / "package"
        (draft / "data").mkdir(parents=True)
        omitted = {omission.role for omission in omissions}
        violations = results / "violations.parquet"
        about = {
            "$schema": _PROFILE,
            "name": _slug(contract.name) or "delivery",
            "title": contract.title,
            "etl:format": FORMAT,
            "contract": {"name": contract.name, "version": contract.version},
            "provider": provider,
            "period": period and {"label": period.label, "start": str(period.start), "end": str(period.end)},
            "context": dict(sorted(context.items())) if context else None,
            "layout": layout,
            "delivery": delivery,
            "revision": revision,
            "supersedes": [earlier.model_dump(exclude_none=True) for earlier in supersedes],
            "previous": previous and previous.model_dump(exclude_none=True),
            "inputs": inputs and inputs.model_dump(),
            "approved": any(sign_off.action == "approved" for sign_off in sign_offs),
            "signOffs": [sign_off.model_dump(mode="json") for sign_off in sign_offs],
            "omissions": [omission.model_dump() for omission in omissions],
            "omittedEntities": [table.name for table in contract.targets if _is_omitted(contract, table, omitted)],
            # Without the file, the package does not claim that there were none.
            "warnings": list(_warnings_in(db, violations)) if violations.is_file() else None,
            "waivers": list(_waivers_in(db, violations, waivers)),
            "resources": list(_resources(db, contract, results, draft, omitted)),
        }
        descriptor = {key: value for key, value in about.items() if value is not None}
        (draft / DESCRIPTOR).write_text(json.dumps(descriptor, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
        if target.suffix.lower() == ".zip":
            draft = _zipped(draft)
        if target.is_dir():
            target.rename(scratch / "replaced")
        draft.replace(target)
    return descriptor


def ensure_replaceable(target: Path) -> None:
    """Only an untouched package that nobody approved may give way to a new one."""
    if not target.exists() or (target.is_dir() and not any(target.iterdir())):
        return
    if verify_package(target) or read_descriptor(target).get("approved") is not False:
        raise LoadError(f"{target} exists, and is not an unapproved package that could be replaced. Choose a new name.")


def _resources(
    db: Database, contract: DeliveryContract, results: Path, draft: Path, omitted: set[str]
) -> Iterator[dict[str, Any]]:
    tables = [table for table in contract.targets if not _is_omitted(contract, table, omitted)]
    stored = {table.name: results / "entities" / f"{table.name}.parquet" for table in tables}
    if lost := [path.name for path in stored.values() if not path.is_file()]:
        raise LoadError(f"The results lack entities/{lost[0]}, so the package would be incomplete.")
    if not tables:
        raise LoadError("Nothing was delivered, so there is nothing to export.")
    slugs: dict[str, str] = {}
    for number, table in enumerate(tables, 1):
        slug = _slug(table.name)
        slugs[table.name] = slug if slug and slug not in slugs.values() else f"{slug or 'table'}.{number}"
    for table in tables:
        for position, format_ in enumerate(dict.fromkeys(contract.export.formats)):
            path = f"data/{slugs[table.name]}.{format_}"
            reading = WRITERS[format_](db, stored[table.name], draft / path)
            yield {
                "name": slugs[table.name] + (f".{format_}" if position else ""),
                "title": table.name,
                "type": "table",
                "path": path,
                "format": format_,
                **reading,
                # frictionless cannot count the bytes of a Parquet file, and would call the package invalid.
                **({} if format_ == "parquet" else {"bytes": (draft / path).stat().st_size}),
                "hash": f"sha256:{sha256_of(draft / path)}",
                "schema": _schema(table, slugs),
            }


def _is_omitted(contract: DeliveryContract, table: Source | Entity, omitted: set[str]) -> bool:
    if isinstance(table, Source):
        return table.role in omitted
    return all(mapping.is_skipped(omitted) for mapping in mappings_of(contract, table.name))


def _schema(table: Source | Entity, slugs: Mapping[str, str]) -> dict[str, Any]:
    """The schema of the typed rows, with the author's own properties, and the keys that stay inside the package."""
    schema = table.compiled
    described = table_schema_of(
        replace(
            schema,
            columns=(*schema.columns, *(Column(name, type_) for name, type_ in PROVENANCE.items())),
            foreign_keys=tuple(
                replace(key, resource=slugs[key.resource or table.name])
                for key in schema.foreign_keys
                if (key.resource or table.name) in slugs
            ),
        )
    )
    fields = table.fields if isinstance(table, Source) else table.table_schema.fields
    for written, declared in [(described, table.table_schema), *zip(described["fields"], fields, strict=False)]:
        kept = {"title", "description", *(declared.model_extra or ())}
        written.pop("description", None)
        written |= declared.model_dump(mode="json", include=kept, exclude_none=True)
    return described


def _slug(name: str) -> str:
    """Readers of the standard's first version take only lower-case ASCII names."""
    return re.sub(r"[^a-z0-9_-]", "", unicodedata.normalize("NFKD", name.casefold()))


def _zipped(folder: Path) -> Path:
    archive = folder.with_suffix(".zip")
    with ZipFile(archive, "w") as zipped:
        for path in [folder / DESCRIPTOR, *sorted((folder / "data").iterdir())]:
            member = ZipInfo(path.relative_to(folder).as_posix())  # Without a time, for the same bytes each time.
            member.compress_type = ZIP_DEFLATED
            member.file_size = path.stat().st_size
            member.external_attr = 0o644 << 16
            with path.open("rb") as source, zipped.open(member, "w") as packed:
                shutil.copyfileobj(source, packed)
    return archive


def _warnings_in(db: Database, violations: Path) -> Iterator[dict[str, Any]]:
    warnings = f"{scan(db, violations)} WHERE severity = 'warning'"
    for (rule,) in db.rows(f"SELECT DISTINCT rule {warnings} ORDER BY rule"):
        yield {"rule": rule, **_count_and_examples(db, f"{warnings} AND rule = {literal(rule)}")}


def _waivers_in(db: Database, violations: Path, waivers: Sequence[Waiver]) -> Iterator[dict[str, Any]]:
    """Those that still hold for a violation."""
    for waiver in waivers:
        named = f"rule = {literal(waiver.rule)} AND {is_among(db, waiver.fingerprints)}"
        listed = _count_and_examples(db, f"{scan(db, violations)} WHERE {named} ORDER BY file_row_number")
        if listed["count"]:
            yield waiver.model_dump(mode="json", exclude={"fingerprints"}) | listed


def _count_and_examples(db: Database, query: str) -> dict[str, Any]:
    rows = [row for batch in db.batches(f"{query} LIMIT {LISTED_VIOLATIONS}") for row in batch.to_pylist()]
    first = [Violation(**row).model_dump(include=_SHOWN, exclude_none=True) for row in rows]
    return {"count": db.count(query), "violations": first}
