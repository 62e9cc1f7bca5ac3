"""What a finished graph must satisfy, and what its sources learn from the nodes below them."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from etl_defs.connectors.base import Sink
from etl_defs.connectors.settings import params_in
from etl_defs.contracts import Column, name_key
from etl_defs.errors import ConfigError, nearest
from etl_defs.plan.model import Node, Outlet, Plan
from etl_defs.plan.order import order_of, reachable


def finished(plan: Plan, discarded: Collection[Outlet]) -> Plan:
    if not plan.nodes:
        raise ConfigError(f'The pipeline "{plan.name}" has no nodes.')
    _nothing_dangles(plan, discarded)
    for rule in (
        _catch_branches_reach_a_sink,
        _origins_are_in_scope,
        _lineage_gets_through,
        _references_exist,
        _replaced_parts_come_whole,
        order_of,
    ):
        rule(plan)
    return replace(plan, nodes={id: _informed(plan, node) for id, node in plan.nodes.items()})


def check_repeats(plan: Plan, replaced: Collection[str]) -> None:
    """Refuses a source that reads rows again above a sink that would then write them twice.

    The sinks that a test has `replaced` do not count.
    """
    repeating: dict[str, str] = {}
    for id, node in plan.nodes.items():
        above = [repeating[each.node] for each in node.inputs if not each.catch and each.node in repeating]
        watermark = getattr(node.step.connector, "watermark", None)
        if not node.inputs and watermark and watermark.repeats_unasked:
            repeating[id] = id
        elif above:
            repeating[id] = above[0]
        appends = node.sink_mode in ("append", "per-run")
        if above and appends and id not in replaced:
            raise ConfigError(
                f'Node "{id}": it appends, so it would write twice the rows that the watermark of "{above[0]}" '
                'reads again. Give the sink mode="upsert". Or give the Watermark strictly_increasing=True, if each '
                "new row has a greater value than all before it, or else accept_repeats=True."
            )


def _nothing_dangles(plan: Plan, discarded: Collection[Outlet]) -> None:
    for id, node in plan.nodes.items():
        if node.step.kind != "sink" and Outlet(id) not in plan.consumers and Outlet(id) not in discarded:
            raise ConfigError(f'Node "{id}": its records go nowhere. Lead them to a sink, or call .discard().')


def _catch_branches_reach_a_sink(plan: Plan) -> None:
    for id, node in plan.nodes.items():
        policy = node.step.guard_policy
        if policy and not policy.discard and not _keeps_every_envelope(plan, node):
            raise ConfigError(
                f'Node "{id}": some caught records could be lost. Give its catch branch a path to a sink that filters '
                "nothing and meets no ordinary flow, which a fatal error would stop, or say discard=True."
            )


def _keeps_every_envelope(plan: Plan, guard: Node) -> bool:
    finished = reachable(guard.inputs, lambda outlet: () if outlet.catch else plan.nodes[outlet.node].inputs)

    def passing_all_on(outlet: Outlet) -> Iterator[Outlet]:
        """A join must follow the envelopes, and consult only what has finished before the guard."""
        for node in plan.consumers.get(outlet, []):
            can_run = not node.consulted or (node.inputs[0] == outlet and finished.issuperset(node.consulted))
            if can_run and node.catching and not node.step.filters:
                yield Outlet(node.id)

    complete = reachable([Outlet(guard.id, catch=True)], passing_all_on)
    return any(node.step.kind == "sink" for outlet in complete for node in plan.consumers.get(outlet, []))


def _origins_are_in_scope(plan: Plan) -> None:
    guarded = [id for id, node in plan.nodes.items() if node.guard]
    for id, node in plan.nodes.items():
        for origin in set(node.step.origins).difference(guarded):
            raise ConfigError(f'Node "{id}": no guard covers a node "{origin}". {nearest(origin, guarded)}')


def _lineage_gets_through(plan: Plan) -> None:
    for id, node in plan.nodes.items():
        guards = (plan.nodes[guard].step.guard_policy for guard in node.guards)
        snapshots = any(guard and guard.guard_snapshots for guard in guards)
        if not node.step.keeps_lineage and (plan.record_ids or snapshots):
            option = "record_ids" if plan.record_ids else "guard_snapshots"
            raise ConfigError(f'Node "{id}": {option} cannot follow records through {node.step.operation}.')


def _references_exist(plan: Plan) -> None:
    for id, connector in plan.connectors():
        for name in (name for text in connector.texts() for name in params_in(text) if name not in plan.params):
            raise ConfigError(f'Node "{id}": there is no parameter "{name}". {nearest(name, plan.params)}')


def _replaced_parts_come_whole(plan: Plan) -> None:
    def followers(outlet: Outlet) -> Iterator[Outlet]:
        return (Outlet(node.id) for node in plan.consumers.get(outlet, []) if outlet not in node.consulted)

    for id, source in plan.nodes.items():
        watermark = getattr(source.step.connector, "watermark", None)
        if source.inputs or not watermark:
            continue
        for outlet in reachable([Outlet(id)], followers):
            sink = plan.nodes[outlet.node].step.connector
            if isinstance(sink, Sink) and sink.loses_rows_below(watermark.column, watermark.param.name):
                raise ConfigError(
                    f'Node "{outlet.node}": it replaces whole partitions or days, but the watermark of "{id}" brings '
                    "only their changed rows, so the others would be lost. Read them whole, without a watermark. "
                    'Or give the sink mode="upsert" for a table, or mode="per-run" for files.'
                )


def _informed(plan: Plan, node: Node) -> Node:
    if node.inputs:
        return node
    wanted: dict[str, Column] = {}
    for end, remapped in _first_readers(plan, node):
        if end.step.validates and end.step.contract and not remapped:
            for column in end.step.contract.columns:
                wanted.setdefault(name_key(column.name), column)
    only_contracts = faults_reach_contracts(plan, node)
    return replace(node, step=node.step.feeding(list(wanted.values()), only_contracts=only_contracts))


def faults_reach_contracts(plan: Plan, source: Node) -> bool:
    """Whether every path below a source leads a malformed row to a contract."""
    ends = [end for end, _ in _first_readers(plan, source)]
    return bool(ends) and all(end.step.validates for end in ends)


def _first_readers(plan: Plan, source: Node) -> Iterator[tuple[Node, bool]]:
    """The nodes at which a malformed row would stop, each with whether its columns may have changed on the way."""
    pending, seen = [(source, False)], set()
    while pending:
        node, remapped = pending.pop()
        for consumer in plan.consumers.get(Outlet(node.id), []):
            if not consumer.step.passes_faults:
                yield consumer, remapped
            elif consumer.id not in seen:
                seen.add(consumer.id)
                pending.append((consumer, remapped or not consumer.step.keeps_columns))
