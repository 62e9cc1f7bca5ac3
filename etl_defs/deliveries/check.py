"""Checks one delivery, as one run of its contract's pipeline."""

import hashlib
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from etl_defs.deliveries.compiler.pipeline import catalogue_paths, pipeline_of
from etl_defs.deliveries.contract.loader import contract_bytes, load_contract
from etl_defs.deliveries.contract.model import DeliveryContract
from etl_defs.deliveries.delivery import DeliveredFile, Delivery
from etl_defs.deliveries.nodes.base import Setup
from etl_defs.deliveries.nodes.result import PARSED, TRANSFORMED
from etl_defs.deliveries.package.descriptor import InputFile, Inputs, sha256_of
from etl_defs.deliveries.package.read import Package, read_package
from etl_defs.deliveries.package.write import ensure_replaceable, write_package
from etl_defs.deliveries.period import Period
from etl_defs.deliveries.results.model import CheckResult, Stage, Violation, Waiver
from etl_defs.deliveries.results.outputs import write_failure
from etl_defs.errors import CancelledError, ConfigError, EtlError, LoadError
from etl_defs.orchestration.launch import launch
from etl_defs.report.failure import build_failed_report, error_of
from etl_defs.report.model import GraphRunReport, NodeReport
from etl_defs.report.progress import ProgressReporter


def check_delivery(
    contract_path: Path,
    files: Sequence[DeliveredFile],
    *,
    period: Period | None = None,
    provider: str | None = None,
    context: Mapping[str, str] | None = None,
    layout: str | None = None,
    previous: Path | Package | None = None,
    first_period: bool = False,
    waivers: Sequence[Waiver] = (),
    out: Path | None = None,
    catalogues: Mapping[str, Path] | None = None,
    keep_delivered: bool = False,
    on_stage: Callable[[Stage, float], None] | None = None,
) -> CheckResult:
    """Check a provider's files against a contract. Whatever is wrong with either is in the result.

    Args:
        contract_path: The contract's YAML file.
        files: The delivered files.
        period: The days that the delivery covers, for `$period_start` and `$period_end`.
        provider: Who delivers, for `$provider`.
        context: Further values for the contract's SQL, each as `$name`.
        layout: The name of the contract's layout in which the files come.
        previous: For a contract with an `approved` catalogue, the provider's package for the period before.
        first_period: Whether there is none because this is the provider's first. Otherwise the gap blocks.
        waivers: The violations that were accepted, and so no longer block.
        out: A folder for the typed tables and all violations.
        catalogues: Files to read instead of the contract's own catalogues, by name.
        keep_delivered: Also write `delivered/<role>.parquet` to `out`, with every row as text.
        on_stage: Called with each stage that is completed, and its milliseconds.

    Raises:
        CancelledError: The run was interrupted.

    Example:
        >>> files = [DeliveredFile(None, Path("journal.csv")), DeliveredFile("rent_roll", Path("rents.xlsx"))]
        >>> check_delivery(Path("contract.yaml"), files, period=Period.parse("2026-03")).health
        'ok'
    """
    try:
        contract = load_contract(contract_path)
        contract.in_layout(layout)
        if previous and not contract.reads_previous:
            raise ConfigError('The contract has no "approved" catalogue, so nothing would read the previous package.')
    except ConfigError as error:
        return unfinished(contract_path, error, out)
    results: list[CheckResult] = []
    paths = catalogue_paths(contract, contract_path) | dict(catalogues or {})
    package = previous if isinstance(previous, Package) else None
    setup = Setup(contract, paths, [file.name for file in files], keep_delivered, results.append, waivers, package)
    params: dict[str, Any] = {
        "files": [file.argument for file in files],
        "period": period and period.label,
        "provider": provider,
        "context": dict(context or {}),
        "out": out,
    }
    if contract.layouts:
        params["layout"] = layout
    if contract.reads_previous:
        params |= {"previous": package.path if package else previous, "first_period": first_period}
    clock = _StageClock(on_stage)
    report = launch(pipeline_of(setup, contract_path), params, reporters=[clock])
    if report.error and report.error.type == CancelledError.__name__:
        raise error_of(report)
    if not results or (report.error and results[0].error_class != "system"):
        return _without_result(report, out)
    if results[0].stage == "VALIDATED":
        clock.tell("VALIDATED")
    return results[0].model_copy(update={"report": report.model_dump(mode="json"), "durations": clock.durations})


def check_and_package(
    package: Path, contract_path: Path, files: Sequence[DeliveredFile], *, out: Path | None = None, **options: Any
) -> CheckResult:
    """As `check_delivery`, but also writes an unapproved package, unless the delivery is blocked."""
    ensure_replaceable(package)
    with TemporaryDirectory() as temporary:
        out = out or Path(temporary)
        result = check_delivery(contract_path, files, out=out, **options)
        if result.health == "blocked":
            return result
        about = {key: value for key, value in options.items() if key not in ("previous", "first_period")}
        if options.get("previous"):
            about["previous"] = read_package(options["previous"]).id
        contract = load_contract(contract_path)
        inputs = _inputs(contract.in_layout(options.get("layout")), contract_path, files)
        try:
            write_package(package, contract, out, omissions=result.omissions, inputs=inputs, **about)
        except LoadError as error:
            return result.with_system_error(error.message)
    return result


def _inputs(contract: DeliveryContract, path: Path, files: Sequence[DeliveredFile]) -> Inputs:
    by_role = Delivery.of(contract, files).files
    return Inputs(
        contract=hashlib.sha256(contract_bytes(path)).hexdigest(),
        catalogues={name: sha256_of(file) for name, file in catalogue_paths(contract, path).items()},
        files=[
            InputFile(role=role, name=file.shown, sha256=file.sha256()) for role, own in by_role.items() for file in own
        ],
    )


def unfinished(contract_path: Path, error: EtlError, out: Path | None = None) -> CheckResult:
    """The result of a check that could not start, or was cut off."""
    return _without_result(build_failed_report(contract_path.stem, error), out)


def _without_result(report: GraphRunReport, out: Path | None) -> CheckResult:
    """No earlier check's violations stay in `out`."""
    assert report.error
    violation = Violation(class_="system", message=report.error.message)
    if out:
        write_failure(out, violation)
    return CheckResult.failed("CREATED", violation, report.model_dump(mode="json"))


class _StageClock(ProgressReporter):
    def __init__(self, on_stage: Callable[[Stage, float], None] | None) -> None:
        self.durations: dict[Stage, float] = {}
        self._on_stage = on_stage
        self._stage: Stage = "PARSED"
        self._since = time.perf_counter()

    def on_run_start(self, pipeline: str, run_id: str, node_ids: list[str]) -> None:
        self._since = time.perf_counter()

    def on_node_complete(self, node: NodeReport, node_report: Any) -> None:
        self.durations[self._stage] = (time.perf_counter() - self._since) * 1000
        if node.id in (PARSED, TRANSFORMED) and node.finished_at:
            done, self._stage = self._stage, "TRANSFORMED" if node.id == PARSED else "VALIDATED"
            self.tell(done)
            self._since = time.perf_counter()

    def tell(self, stage: Stage) -> None:
        if self._on_stage:
            self._on_stage(stage, self.durations[stage])
