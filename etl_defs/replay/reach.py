"""Which part of a plan the replayed records may flow through, and which sinks they must stay out of."""

from collections.abc import Collection
from dataclasses import dataclass

from etl_defs.plan.model import Node, Outlet, Plan


@dataclass(frozen=True)
class Reach:
    live: frozenset[str]
    """The nodes that get replayed records, and that lead them to a sink."""
    left_out: dict[str, str]
    """The sinks below the replayed nodes that get nothing, each with the reason."""


def reach_of(plan: Plan, entries: Collection[str], *, append: bool) -> Reach:
    below_state: dict[str, str] = {}
    reached: set[str] = set()
    blocked: dict[str, str] = {}
    written_before: set[str] = set()
    superseded: dict[str, list[tuple[Node, bool]]] = {}
    """The `latest` nodes that records have come through, each with whether any may have been dropped since."""
    for id, node in plan.nodes.items():
        inputs = [outlet.node for outlet in node.inputs if not outlet.catch]
        followed = node.step.followed(inputs)
        if node.step.stateful and not node.step.keeps_newest:
            below_state[id] = f'it is below "{id}", which needs all records at once'
        elif followed and all(above in below_state for above in followed):
            below_state[id] = below_state[followed[0]]
        fed_by = [above for above in inputs if above in reached]
        if id in entries or fed_by:
            reached.add(id)
            passed = [latest for above in fed_by for latest in superseded[above]]
            superseded[id] = [(latest, dropped or node.step.filters) for latest, dropped in passed]
            superseded[id] += [(node, False)] if node.step.keeps_newest else []
            rematches = node.step.repeats_followed and inputs[0] not in fed_by
            if rematches or written_before.intersection(fed_by):
                written_before.add(id)
            if id in written_before and node.sink_mode in ("append", "per-run"):
                blocked[id] = "it appends, and already has the records on the left of the join"
            elif reason := (
                below_state.get(id)
                or _unversioned(node, superseded[id])
                or _obstacle(node, fed_by, blocked, id in entries, append)
            ):
                blocked[id] = reason

    live: set[str] = set()
    for id in reversed(list(plan.nodes)):
        consumers = plan.consumers.get(Outlet(id), [])
        leads_on = plan.nodes[id].sink_mode or any(consumer.id in live for consumer in consumers)
        if id in reached and id not in blocked and leads_on:
            live.add(id)
    return Reach(frozenset(live), {id: why for id, why in blocked.items() if plan.nodes[id].sink_mode})


def _unversioned(node: Node, above: list[tuple[Node, bool]]) -> str | None:
    """A replayed record may be older than one that `latest` has passed on. Only the table can tell, by its version."""
    settings = node.step.connector.settings() if node.sink_mode and node.step.connector else None
    for latest, may_have_dropped in above if settings else ():
        assert settings and latest.step.keeps_newest
        key, by = latest.step.keeps_newest
        if may_have_dropped:
            return f'a node below "{latest.id}" may have filtered out a newer record'
        if set(settings.get("key") or ()) != set(key) or (settings.get("version"),) != by:
            return (
                f'it is below "{latest.id}", so it must upsert on the key {", ".join(key)} '
                f"with the version {', '.join(by)}"
            )
    return None


def _obstacle(node: Node, fed_by: list[str], blocked: dict[str, str], is_entry: bool, append: bool) -> str | None:
    reasons = [blocked[above] for above in fed_by if above in blocked]
    if node.consulted and len(fed_by) == 2:
        return next(iter(reasons), f'both inputs of "{node.id}" would be replayed; replay one --node at a time')
    if reasons and len(reasons) == len(fed_by) and not is_entry:
        return reasons[0]
    if node.sink_mode == "replace":
        return "it replaces its content"
    if node.sink_mode in ("append", "per-run") and not append:
        return "it appends; add --append to feed it"
    return None


def below_skipped_sql(plan: Plan) -> list[str]:
    """The nodes at which a file's malformed row fails after it has gone through a map or a filter untouched."""
    has_skipped: dict[str, bool] = {}
    ends = []
    for id, node in plan.nodes.items():
        above = [has_skipped[each.node] for each in node.inputs if not each.catch and each.node in has_skipped]
        if node.step.defers_faults:
            has_skipped[id] = False
        elif above and node.step.passes_faults:
            has_skipped[id] = any(above) or node.step.skips_faults
        elif any(above):
            ends.append(id)
    return ends
