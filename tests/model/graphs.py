"""Random graphs with random faulty records, as plain data."""

from dataclasses import dataclass, field, replace

from tests.model.vocabulary import CONDITIONS, NUMBERS, RULES, Keyed, Row

MALFORMED = "a,row,with,too,many,fields"


@dataclass(frozen=True)
class Node:
    id: str
    kind: str
    inputs: tuple[str, ...]
    """Node ids. `<guard>!` is a guard's catch branch."""
    options: dict


@dataclass(frozen=True)
class Graph:
    nodes: list[Node]
    """Flattened: an `instance` is followed by its inner nodes, and then by each `port`."""
    record_ids: bool


@dataclass(frozen=True)
class Flow:
    """What must be known of a flow to put only valid nodes below it."""

    id: str
    typed: bool
    ordered: bool = True
    """Whether "the first record" has a meaning, which a join and a catch branch do not promise."""
    guards: tuple[str, ...] = ()


def random_graph(random):
    maker = _Maker(random, record_ids=random.random() < 0.3)
    flows = [maker.source() for _ in range(random.choice([1, 1, 2]))]
    if random.random() < 0.5:  # Under one guard, few errors are fatal and any two flows may meet.
        flows = maker.guard("", flows[0], flows) + flows[1:]
        flows.reverse()
    maker.grow("", flows, random.randint(2, 8))
    maker.drain("", flows)
    return Graph(maker.nodes, maker.record_ids)


@dataclass
class _Maker:
    random: object
    record_ids: bool
    nodes: list = field(default_factory=list)
    snapshots: set = field(default_factory=set)
    open_guards: list = field(default_factory=list)
    """The id of each guard whose catch branch is still to be made, with the flow into it."""

    def add(self, prefix, kind, flows, **options):
        id = f"{prefix}{kind}{len(self.nodes)}"
        if flows and not flows[0].ordered:
            options["unordered"] = True
        self.nodes.append(Node(id, kind, tuple(flow.id for flow in flows), options))
        return replace(flows[0], id=id) if flows else Flow(id, typed=False)

    def chance(self, share):
        return self.random.random() < share

    def budget(self):
        return self.random.choice([{}] * 8 + [{"max_count": self.random.randint(0, 3)}, {"max_share": 0.5}])

    def dead_letter(self, flow):
        """Without a guard most nodes get one, or few runs would get far."""
        return {"dead_letter": self.budget()} if self.chance(0.2 if flow.guards else 0.85) else {}

    def contract(self, flow):
        return self.random.choice([each for each in RULES if flow.ordered or each is not Keyed])

    def source(self):
        pick, form = self.random.choice, self.random.choice(["numbers", "parquet", "text", "csv", "csv"])
        records = [
            {
                "tag": f"s{len(self.nodes)}r{number}",
                "k": pick([None, 0, 1, 1, 2, 2, 3, 4]),
                "n": None if self.chance(0.1) else self.random.randint(-3, 30),
            }
            for number in range(pick([0, 1, 3, 5, 6, 8, 10]))
        ]
        if form in ("text", "csv"):
            for record in records:
                record.update({name: "" if record[name] is None else str(record[name]) for name in "kn"})
                record["n"] = "x" if self.chance(0.1) else record["n"]
        if form == "csv":
            records = [MALFORMED if self.chance(0.1) else record for record in records]
        file = pick(["csv", "csv", "csv.gz", "csv.zst", "zip/member.csv"]) if form == "csv" else form
        flow = self.add("", "source", [], form=form, file=file, records=records, **self.dead_letter(Flow("", False)))
        return replace(flow, typed=form in ("numbers", "parquet"))

    def grow(self, prefix, flows, steps):
        for _ in range(steps):
            flow = flows[-1] if self.chance(0.65) else self.random.choice(flows)
            kinds = [self.validate, self.guard, self.guard, self.union, self.instance, self.catch, self.chain]
            if flow.typed:
                kinds += [self.map, self.filter, self.apply, self.lookup, self.join, self.join, self.group, self.group]
                kinds += [self.sink, self.catch, self.explode, *([self.latest] if flow.ordered else [])]
                if not self.record_ids and not self.snapshots.intersection(flow.guards):
                    kinds += [self.batch, self.query]
            else:
                kinds += [self.validate, self.validate, self.sift]
            flows += self.random.choice(kinds)(prefix, flow, flows)

    def drain(self, prefix, flows):
        """Leads every loose end to a sink."""
        while True:
            read = {id for node in self.nodes for id in node.inputs}
            for flow in flows:
                if flow.id not in read:
                    self.sink(prefix, flow, flows)
            if not self.guards_of(prefix):
                return
            flows = self.catch(prefix, None, flows)

    def guards_of(self, prefix):
        return [(id, flow) for id, flow in self.open_guards if id.startswith(prefix)]

    def validate(self, prefix, flow, flows):
        made = self.add(prefix, "validate", [flow], contract=self.contract(flow), **self.dead_letter(flow))
        return [replace(made, typed=True)]

    def chain(self, prefix, flow, flows):
        """Row-by-row nodes from which nothing else branches off, so that they share a pass."""
        for _ in range(self.random.randint(2, 5)):
            typed = [self.map, self.map, self.filter, self.join] if flow.typed else [self.sift]
            if not any(other.typed for other in flows):
                typed = typed[:3]
            [flow] = self.random.choice([self.validate, self.validate, self.guard, *typed])(prefix, flow, flows)
        return [flow]

    def sift(self, prefix, flow, flows):
        return [self.add(prefix, "sift", [flow])]

    def map(self, prefix, flow, flows):
        columns = {name: self.random.choice(NUMBERS) for name in self.random.choice([["n"], ["n"], ["extra", "n"]])}
        return [self.add(prefix, "map", [flow], columns=columns, **self.dead_letter(flow))]

    def filter(self, prefix, flow, flows):
        return [self.add(prefix, "filter", [flow], condition=self.random.choice(CONDITIONS), **self.dead_letter(flow))]

    def latest(self, prefix, flow, flows):
        return [self.add(prefix, "latest", [flow])]

    def explode(self, prefix, flow, flows):
        return [self.add(prefix, "explode", [self.add(prefix, "listed", [flow])], **self.dead_letter(flow))]

    def apply(self, prefix, flow, flows):
        contract = self.random.choice([None, self.contract(flow)])
        return [self.add(prefix, "apply", [flow], contract=contract, **self.dead_letter(flow))]

    def batch(self, prefix, flow, flows):
        return [self.add(prefix, "batch", [flow], size=self.random.choice([2, 100]), **self.dead_letter(flow))]

    def lookup(self, prefix, flow, flows):
        options = {"miss": self.random.choice(["null", "fail"]), "table": self.chance(0.3)}
        return [self.add(prefix, "lookup", [flow], **options, **self.dead_letter(flow))]

    def join(self, prefix, flow, flows):
        right, many = self.random.choice([other for other in flows if other.typed]), self.chance(0.4)
        if not many and self.chance(0.7):
            [right] = self.group(prefix, right, flows)
        how = self.random.choice(["left", "inner"])
        joined = self.add(prefix, "join", [flow, right], how=how, many=many, right_unordered=not right.ordered)
        return [replace(joined, ordered=False)]

    def union(self, prefix, flow, flows):
        others = [other for other in flows if other.typed == flow.typed and other.guards[:1] == flow.guards[:1]]
        other = self.random.choice(others)
        common = tuple(ours for ours, theirs in zip(flow.guards, other.guards, strict=False) if ours == theirs)
        no_files = all(node.options.get("form") not in ("csv", "parquet") for node in self.nodes)
        united = self.add(prefix, "union", [flow, other])
        return [replace(united, guards=common, ordered=flow.ordered and other.ordered and no_files)]

    def group(self, prefix, flow, flows):
        argument = self.random.choice(NUMBERS) if self.chance(0.3) else NUMBERS[0]
        contract = self.contract(flow) if self.chance(0.2) else None
        groups = replace(self.add(prefix, "group", [flow], argument=argument, contract=contract), ordered=True)
        return self.validate(prefix, groups, flows) if self.chance(0.4) else [groups]

    def query(self, prefix, flow, flows):
        return [replace(self.add(prefix, "query", [flow], value=self.random.choice(NUMBERS[:2])), ordered=False)]

    def guard(self, prefix, flow, flows):
        limits = {"mode": "circuit-breaker"} if self.chance(0.1) else self.budget()
        guard = self.add(prefix, "guard", [flow], guard_snapshots=self.chance(0.5), **limits)
        if self.nodes[-1].options["guard_snapshots"]:
            self.snapshots.add(guard.id)
        self.open_guards.append((guard.id, flow))
        return [replace(guard, guards=(*flow.guards, guard.id))]

    def catch(self, prefix, flow, flows):
        if not self.guards_of(prefix):
            return []
        guard, above = self.random.choice(self.guards_of(prefix))
        self.open_guards.remove((guard, above))
        caught = Flow(f"{guard}!", typed=False, ordered=False, guards=above.guards)
        if self.chance(0.2):
            caught = self.add(prefix, "log", [caught])
        self.add(prefix, "sink", [caught], refuses=None, mode=self.random.choice(["append", "replace"]))
        if self.chance(0.5):
            return []
        if (below := [node.id for node in self.nodes if guard in node.inputs[:1]]) and self.chance(0.4):
            caught = self.add(prefix, "born_in", [caught], origin=self.random.choice(below))
        restored = self.add(prefix, "restore", [caught], contract=self.contract(caught), **self.dead_letter(caught))
        return [replace(restored, typed=True)]

    def instance(self, prefix, flow, flows):
        if prefix.count("/") == 2:
            return []
        entry = self.add(prefix, "instance", [flow], contract=self.contract(flow), **self.dead_letter(flow))
        inside, inner = f"{entry.id}/", [replace(entry, typed=True)]
        if self.chance(0.4):
            inner += self.guard(inside, inner[0], inner)
            inner += self.random.choice([self.map, self.apply, self.validate])(inside, inner[-1], inner)
        self.grow(inside, inner, self.random.randint(1, 3))
        leaving = [inner[-1], *([self.random.choice(inner)] if self.chance(0.3) else [])]
        self.drain(inside, [each for each in inner if each not in leaving])
        ports = []
        for each in leaving:
            outer = replace(each, guards=tuple(guard for guard in each.guards if not guard.startswith(inside)))
            ports.append(self.add(inside, "port", [outer], contract=self.contract(each) if outer.guards else Row))
        return ports

    def sink(self, prefix, flow, flows):
        refuses = self.random.choice([None] * 6 + ["each", "each", "narrowing", "narrowing", "all"])
        options = self.dead_letter(flow) if refuses in ("each", "narrowing") else {}
        mode = self.random.choice(["append", "replace"])
        if not refuses and self.chance(0.4):
            mode, options = "replace", {"parquet": "partitions" if flow.typed and self.chance(0.4) else "file"}
        elif not refuses and flow.typed and self.chance(0.5):
            mode, options = self.random.choice(["upsert", "scd2"]), self.dead_letter(flow)
        self.add(prefix, "sink", [flow], refuses=refuses, mode=mode, **options)
        return []
