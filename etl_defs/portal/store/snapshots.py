"""The project's contracts as they are now, and the snapshots of them that deliveries are bound to."""

import hashlib
import json
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from django.db.models import Exists, OuterRef, Q, QuerySet

from etl_defs.catalogue import Catalogue
from etl_defs.deliveries import DeliveryContract, contract_bytes, load_contract
from etl_defs.deliveries.package.descriptor import sha256_of
from etl_defs.errors import ConfigError, nearest
from etl_defs.portal.errors import Refused
from etl_defs.portal.store.models import CLOSED, Assignment, Delivery, Revision, Snapshot, Status
from etl_defs.portal.store.storage import Storage, scratch


@dataclass(frozen=True)
class CurrentContracts:
    contracts: dict[str, DeliveryContract]
    paths: dict[str, Path]
    contents: dict[str, bytes]
    """Each as one file, with the schemas that it names by a path."""
    problems: list[str]
    """Why contracts that the catalogue lists are not among `contracts`."""

    def named(self, name: str) -> DeliveryContract:
        if name not in self.contracts:
            hint = " ".join(self.problems) or nearest(name, self.contracts)
            raise Refused(f'The project has no usable contract "{name}". {hint}')
        return self.contracts[name]

    def title(self, name: str) -> str:
        return (name in self.contracts and self.contracts[name].title) or name


def current_contracts() -> CurrentContracts:
    """Reads the catalogue afresh, so that a changed contract needs no restart."""
    try:
        paths = Catalogue.find().contracts
    except ConfigError as error:
        return CurrentContracts({}, {}, {}, [error.message])
    current = CurrentContracts({}, {}, {}, [])
    for path in paths:
        try:
            content = contract_bytes(path)
            contract = _loaded(path, content)
        except ConfigError as error:
            current.problems.append(str(error))
            continue
        if current.paths.setdefault(contract.name, path) == path:
            current.contracts[contract.name], current.contents[contract.name] = contract, content
        else:
            current.problems.append(f'{path} has the name "{contract.name}", which an earlier contract has taken.')
    return current


def take_snapshot(name: str) -> Snapshot:
    """A catalogue that cannot be read is left out, for the check to report as a system error."""
    current, storage = current_contracts(), Storage()
    current.named(name)
    path = current.paths[name]
    with scratch() as folder:
        (folder / "contract").write_bytes(current.contents[name])
        sha256 = storage.put_content(folder / "contract")
    contract = _stored(sha256)
    files = {catalogue.name: path.parent / catalogue.path for catalogue in contract.file_catalogues}
    catalogues = {name: storage.put_copy(file) if file.is_file() else None for name, file in files.items()}
    return Snapshot.objects.get_or_create(
        digest=hashlib.sha256(json.dumps([sha256, catalogues]).encode()).hexdigest(),
        defaults={
            "title": contract.title or contract.name,
            "version": "" if contract.version is None else str(contract.version),
            "contract_sha256": sha256,
            "catalogues": catalogues,
        },
    )[0]


def newer_parts(delivery: Delivery) -> list[str]:
    """What has changed in the project since an open delivery's snapshot, such as 'the catalogue "accounts"'."""
    if delivery.status in CLOSED:
        return []
    parts = _newer_files(current_contracts(), delivery.contract, delivery.revision.snapshot)
    assigned = delivery.provider.assignments.filter(contract=delivery.contract)
    return [*parts, "the layout"] if assigned.exclude(layout=delivery.revision.layout).exists() else parts


def outdated(contract: str) -> QuerySet:
    """The deliveries under a contract that have `newer_parts`, unless their export has begun."""
    current = current_contracts()
    movable = Delivery.objects.filter(contract=contract).exclude(status__in=(*CLOSED, Status.EXPORTING))
    in_use = Snapshot.objects.filter(pk__in=movable.values("revision__snapshot"))
    old = [snapshot for snapshot in in_use if _newer_files(current, contract, snapshot)]
    assigned = Assignment.objects.filter(provider=OuterRef("provider"), contract=contract)
    has_another_layout = Exists(assigned.exclude(layout=OuterRef("revision__layout")))
    return movable.filter(Q(revision__snapshot__in=old) | has_another_layout).order_by("id")


def _newer_files(current: CurrentContracts, name: str, snapshot: Snapshot) -> list[str]:
    if name not in current.contracts:
        return []
    path = current.paths[name]
    parts = [] if hashlib.sha256(current.contents[name]).hexdigest() == snapshot.contract_sha256 else ["the contract"]
    for catalogue in current.contracts[name].file_catalogues:
        if _differs(path.parent / catalogue.path, snapshot.catalogues.get(catalogue.name)):
            parts.append(f'the catalogue "{catalogue.name}"')
    return parts


def contract_of(snapshot: Snapshot) -> DeliveryContract:
    """The contract as it was when the snapshot was taken."""
    return _stored(snapshot.contract_sha256)


def contract_in_layout(revision: Revision) -> DeliveryContract:
    """A revision's contract, with its sources as the provider lays them out."""
    return contract_of(revision.snapshot).in_layout(revision.layout or None)


def restore(snapshot: Snapshot, folder: Path) -> tuple[Path, dict[str, Path]]:
    """Lays a snapshot out in a folder, and returns the paths of its contract and of its catalogues."""
    storage = Storage()
    catalogues = {}
    for catalogue in contract_of(snapshot).file_catalogues:
        catalogues[catalogue.name] = folder / "catalogues" / catalogue.name / Path(catalogue.path).name
        if sha256 := snapshot.catalogues[catalogue.name]:
            storage.fetch_content(sha256, catalogues[catalogue.name])
    return storage.fetch_content(snapshot.contract_sha256, folder / "contract.yaml"), catalogues


def _differs(file: Path, sha256: str | None) -> bool:
    """A file that cannot be read is not a newer version."""
    try:
        status = file.stat()
        return _sha256(file, status.st_size, status.st_mtime_ns, status.st_ctime_ns) != sha256
    except OSError:
        return False


@lru_cache(maxsize=256)
def _sha256(file: Path, *_version: int) -> str:
    """A catalogue can be large, and each view of a delivery asks."""
    return sha256_of(file)


@lru_cache(maxsize=256)
def _loaded(path: Path, _content: bytes) -> DeliveryContract:
    return load_contract(path)


@lru_cache(maxsize=256)
def _stored(sha256: str) -> DeliveryContract:
    with scratch() as folder:
        return load_contract(Storage().fetch_content(sha256, folder / "contract.yaml"))
