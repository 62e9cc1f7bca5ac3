"""Makes the pipeline that replays a file of envelopes, or a corrected workbook."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from etl_defs.connectors.files import FileSink
from etl_defs.database import Database
from etl_defs.errors import ConfigError, nearest
from etl_defs.files import FAULT_RULES
from etl_defs.graph.pipeline import DerivedPipeline, Pipeline
from etl_defs.plan.model import Plan
from etl_defs.replay.column_types import InputTypes
from etl_defs.replay.reach import below_skipped_sql, reach_of
from etl_defs.replay.rejects import EnvelopeTable, Rejects, read_envelopes
from etl_defs.replay.rewiring import SUFFIX, rewired
from etl_defs.replay.workbook import read_corrected
from etl_defs.sql import literal

_HELD = (
    "Held back {} that repeated another record's key, and could overwrite it. "
    "To replay one, empty its _held cell in a workbook from `etl rejects`."
)
_RESULTS = (
    "Left out {} that a batch function had made, and that broke its contract: their envelopes hold its result, "
    "not its input."
)
_MALFORMED = (
    "Left out {} that the file's reader could not read, and that a map or a filter above the contract has therefore "
    "not seen. Correct those in the file."
)
_IS_READERS_FAULT = f"""(
    split_part(reason, ':', -1) IN ({", ".join(map(literal, [*FAULT_RULES, "unparsed"]))})
    OR (kind = 'ExtractError' AND ends_with(reason, ':type'))
)"""


@dataclass(frozen=True)
class Replay(DerivedPipeline):
    """It runs under a name of its own, so that no schedule takes it for one of the pipeline's runs."""

    notes: Sequence[str] = field(kw_only=True)
    """What it leaves out, in sentences."""


def replay_of(
    db: Database,
    pipeline: Pipeline,
    place: Path | EnvelopeTable,
    params: Mapping[str, object],
    *,
    append: bool = False,
    only: Collection[str] = (),
    runs: Collection[str] = (),
    types: Mapping[str, str] | None = None,
) -> Replay:
    """The replay reads from the scratch folder of `db`, which must outlast its run."""
    rejects, other_sheets = _read(db, pipeline.name, place, runs)
    plan, notes = pipeline.plan(), []
    batched = [
        literal(id)
        for id, node in plan.nodes.items()
        if node.step.contract and not (node.step.raw_is_input or node.step.reads_envelopes)
    ]
    is_result = f"kind = 'ValidationError' AND node IN [{', '.join(batched)}]"
    skipped = ", ".join(map(literal, below_skipped_sql(plan)))
    is_unseen = f"{_IS_READERS_FAULT} AND node IN [{skipped}]"
    for condition, note in {"held": _HELD, is_result: _RESULTS, is_unseen: _MALFORMED}.items():
        rejects, count = rejects.without(db, condition)
        notes += [note.format(count)] if count else []
    if not (entries := _entries(db, plan, rejects, only)):
        raise ConfigError(" ".join([*notes, "There are no records to replay."]))
    reach = reach_of(plan, entries, append=append)
    notes += [f'Left out "{sink}": {reason}.' for sink, reason in reach.left_out.items()]
    notes += [
        f'The records of "{node}" reach no sink, and are not replayed.' for node in entries if node not in reach.live
    ]
    notes += [f'The sheet "{sheet}" has no column _node, and is not replayed.' for sheet in other_sheets]
    if not reach.live:
        raise ConfigError(" ".join([*notes, "Correct the input instead, and run the pipeline again."]))

    def failures_sink() -> FileSink:
        path = place if isinstance(place, Path) else Path(pipeline.name + ".parquet")
        return FileSink(path.with_name(f"{path.stem}-again.parquet"), mode="per-run")

    replay = rewired(plan, entries, reach.live, InputTypes(db, plan, rejects, params, types or {}), failures_sink)
    return Replay(replay.name, pipeline.declare, pipeline.about, derived=replay, notes=notes)


def _read(db: Database, pipeline: str, place: Path | EnvelopeTable, runs: Collection[str]) -> tuple[Rejects, list[str]]:
    """Also gives the names of a workbook's sheets that hold no records."""
    if isinstance(place, Path) and place.suffix.lower() == ".xlsx":
        if runs:
            raise ConfigError("A workbook does not say which run a record failed in. Choose the run in `etl rejects`.")
        return read_corrected(db, place)
    rejects = read_envelopes(db, [place], runs)
    if isinstance(place, EnvelopeTable):  # Pipelines may share one.
        rejects, _ = rejects.without(db, f"pipeline NOT IN ({literal(pipeline)}, {literal(pipeline + SUFFIX)})")
    return rejects.once_each(db), []


def _entries(db: Database, plan: Plan, rejects: Rejects, only: Collection[str]) -> list[str]:
    for (name,) in db.rows(f"SELECT DISTINCT pipeline FROM {rejects.table} WHERE pipeline IS NOT NULL"):
        if name.removesuffix(SUFFIX) != plan.name:
            raise ConfigError(f'These records failed in the pipeline "{name}", not in "{plan.name}".')
    nodes = rejects.nodes(db)
    for node in set(only).difference(nodes):
        raise ConfigError(f'No record here failed in "{node}". {nearest(node, nodes)}')
    entries = list(only or nodes)
    for node in set(entries).difference(plan.nodes):
        raise ConfigError(f'The pipeline has no node "{node}" any more. {nearest(node, plan.nodes)}')
    for id in entries:
        step, inputs = plan.nodes[id].step, plan.nodes[id].inputs
        if len(inputs) > 1:
            raise ConfigError(f'"{id}" has several inputs, so no single record goes back in there.')
        if step.reads_envelopes or any(outlet.catch for outlet in inputs):
            raise ConfigError(f'"{id}" takes envelopes. Replay those that its guard caught instead.')
    return entries
