"""What a graph means, one record at a time. It shares nothing with the engine but the classes of errors."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace

from etl_defs import EtlError, LoadError, TransformError, ValidationError
from tests.model import vocabulary
from tests.model.graphs import MALFORMED

VALIDATING = ("validate", "instance", "port")
MALFORMED_RECORD = {"tag": "a", "k": "row", "n": "with", "_unparsed": MALFORMED}


@dataclass(frozen=True)
class Record:
    values: dict
    file: str | None = None
    line: int | None = None
    id: str | None = None
    derived_from: frozenset = frozenset()
    originals: dict = field(default_factory=dict)
    """For each guard that takes snapshots, the positions of the records that entered it and led to this one."""

    @property
    def malformed(self):
        return "_unparsed" in self.values

    def having(self, **values):
        return replace(self, values={**self.values, **values})


class Fatal(Exception):
    def __init__(self, kind, node):
        self.error = (kind, node.id)


class Interpreter:
    def __init__(self, graph):
        self.nodes = {node.id: node for node in graph.nodes}
        self.record_ids = graph.record_ids
        self.guards, self.catching = {}, {}
        for node in graph.nodes:
            self._place(node)

        self.outputs = {}
        self.caught = defaultdict(list)
        self.all_failed = set()
        self.settled = set()

        self.counts = defaultdict(Counter)
        self.reasons = defaultdict(Counter)
        self.committed = {}
        self.error = None
        self.undecided = False
        """Whether it has picked "the first" among records that have no order."""

    def run(self, order):
        """Independent branches may run in any order, so `order` says which to take first."""
        for id in [*order, *self.nodes]:
            self._settle(id)
        return self

    # The shape of the graph

    def _place(self, node):
        followed = node.inputs[:1] if node.kind == "join" else node.inputs
        stacks = [self._guards_below(id) for id in followed]
        guards = [guard for guard in (stacks[0] if stacks else ()) if all(guard in stack for stack in stacks)]
        if node.kind == "port":
            guards = [guard for guard in guards if not guard.startswith(node.id.rpartition("/")[0] + "/")]
        self.guards[node.id] = guards
        self.catching[node.id] = bool(followed) and all(id.endswith("!") or self.catching[id] for id in followed)

    def _guards_below(self, id):
        if id.endswith("!"):
            return self.guards[id[:-1]]
        return self.guards[id] + ([id] if self.nodes[id].kind == "guard" else [])

    def _guard_of(self, node):
        return self.nodes[self.guards[node.id][-1]] if self.guards[node.id] else None

    def _reads(self, id):
        if id.endswith("!"):
            return [id[:-1], *(other for other, guards in self.guards.items() if guards[-1:] == [id[:-1]])]
        return self.nodes[id].inputs

    def is_ordinary_sink(self, id):
        return id in self.nodes and self.nodes[id].kind == "sink" and not self.catching[id]

    def _follows_a_sink(self, id):
        return any(self.is_ordinary_sink(above) or self._follows_a_sink(above) for above in self._reads(id))

    def _will_be_validated(self, id):
        below = [node for node in self.nodes.values() if id in node.inputs]
        return all(
            node.kind in VALIDATING or (node.kind in ("guard", "union", "sift") and self._will_be_validated(node.id))
            for node in below
        )

    # What runs, and when

    def _settle(self, id):
        if id in self.settled:
            return
        for above in self._reads(id):
            self._settle(above)
        if self.is_ordinary_sink(id):
            for other, node in self.nodes.items():
                if node.kind != "sink" and not self.catching[other] and not self._follows_a_sink(other):
                    self._settle(other)
        self.settled.add(id)
        if id.endswith("!"):
            if id[:-1] in self.outputs:
                self.outputs[id] = self.caught[id[:-1]]
        elif self._has_its_inputs(self.nodes[id]) and (self.catching[id] or not self.error):
            try:
                self._run(self.nodes[id])
            except Fatal as fatal:
                self.error = self.error or fatal.error

    def _has_its_inputs(self, node):
        enough = any if node.kind == "union" and self.catching[node.id] else all
        return enough(id in self.outputs for id in node.inputs)

    def _run(self, node):
        inputs, counts = [self.outputs.get(id, []) for id in node.inputs], self.counts[node.id]
        counts["extracted"] = sum(map(len, inputs))
        output = getattr(self, "validate" if node.kind in VALIDATING else node.kind)(node, *inputs)
        counts["written"] = len(output)
        self.outputs[node.id] = output
        causes = node.inputs[:1] if node.kind == "join" and not inputs[0] else node.inputs
        if not output and (counts["rejected"] or counts["caught"] or self.all_failed.intersection(causes)):
            self.all_failed.add(node.id)

    # Where a failing record goes

    def _each(self, node, records, work):
        """`work` gives the new record, or None to filter it out, or raises."""
        passed, failed = [], []
        for record in records:
            try:
                result = work(record)
            except EtlError as error:
                failed.append(self._envelope(node, record, error, raw=self._as_entered(node, record)))
                continue
            except KeyError:
                if self._stops_at_a_refusal(node):
                    self.undecided |= "unordered" in node.options
                    if any(envelope.values["type"] == "TransformError" for envelope in failed):
                        break  # The function never gets this far.
                raise Fatal("TransformError", node) from None
            if result is None:
                self.counts[node.id]["filtered"] += 1
            else:
                passed.append(result)
        self._route(node, failed)
        return passed

    def _stops_at_a_refusal(self, node):
        guard = self._guard_of(node)
        is_caught = guard and guard.options.get("mode") != "circuit-breaker"
        return node.kind == "apply" and "dead_letter" not in node.options and not is_caught

    def _as_entered(self, node, record):
        return record.values["raw"] if node.kind == "restore" else record.values

    def _route(self, node, envelopes):
        guard, counts = self._guard_of(node), self.counts[node.id]
        if "dead_letter" in node.options:
            self.committed[f"{node.id}-rejects"] = [envelope.values for envelope in envelopes]
            self.reasons[node.id].update(envelope.values["reason"] for envelope in envelopes)
            counts["rejected"] = len(envelopes)
            tolerated = _within(node.options["dead_letter"], len(envelopes), counts["extracted"])
        elif guard and envelopes:
            self._catch(node, guard, envelopes)
            tolerated = _within(guard.options, len(self.caught[guard.id]), len(self.outputs[guard.id]))
        else:
            tolerated = not envelopes
        if envelopes and not tolerated:
            self.undecided |= len({each.values["type"] for each in envelopes}) > 1 and "unordered" in node.options
            raise Fatal(envelopes[0].values["type"], node)

    def _catch(self, node, guard, envelopes):
        if guard.options.get("mode") == "circuit-breaker":
            self.undecided |= len(envelopes) > 1 and "unordered" in node.options
            envelopes = [] if self.caught[guard.id] else envelopes[:1]
        self.caught[guard.id] += envelopes
        self.counts[node.id]["caught"] += len(envelopes)

    def _halt(self, node, error, record=None, consumed=None):
        """The node cannot isolate the record: its guard hears of the error, and the run fails."""
        if guard := self._guard_of(node):
            self._catch(node, guard, [self._envelope(node, record or Record({}), error, consumed=consumed)])
        raise Fatal(type(error).__name__, node)

    def _envelope(self, node, record, error, raw=None, consumed=None):
        guard = self._guard_of(node)
        positions = record.originals.get(guard and guard.id, ())
        values = {
            "raw": raw,
            "type": type(error).__name__,
            "reason": error.reason or type(error).__name__,
            "nodeId": node.id,
            "recordId": record.id,
            "derivedFrom": sorted(record.derived_from),
            "source": record.file,
            "line": record.line,
            "lastConsumed": consumed,
            "guardSnapshots": [_cells(self.outputs[guard.id][position]) for position in positions],
        }
        return replace(record, values=values)

    # The kinds of node

    def source(self, node):
        records = []
        for number, values in enumerate(node.options["records"], 1):
            record = Record(MALFORMED_RECORD if values == MALFORMED else values)
            if node.options["form"] == "csv":
                record = replace(record, file=f"{node.id}.{node.options['file']}", line=number + 1)
            elif node.options["form"] == "parquet":
                record = replace(record, file=f"{node.id}.parquet", line=number)
            records.append(replace(record, id=f"{node.id}:{number}" if self.record_ids else None))
        self.counts[node.id]["extracted"] = len(records)
        return self._each(node, records, (lambda record: record) if self._will_be_validated(node.id) else _well_formed)

    def validate(self, node, records):
        return self._each(node, records, _validator(node.options["contract"]))

    def sift(self, node, records):
        return self._each(node, records, lambda r: r if r.malformed or not r.values["tag"].endswith("2") else None)

    def map(self, node, records):
        columns = node.options["columns"]
        return self._each(node, records, lambda r: r.having(**{c: _value(sql, r, c) for c, sql in columns.items()}))

    def filter(self, node, records):
        return self._each(node, records, lambda r: r if _value(node.options["condition"], r, "filter") else None)

    def apply(self, node, records):
        validate = _validator(node.options["contract"])

        def work(record):
            values = vocabulary.reshape(record.values)
            return values and validate(replace(record, values=values))

        return self._each(node, records, work)

    def batch(self, node, records):
        passed = self._each(node, records, lambda record: vocabulary.refuse_in_batch([record.values]) or record)
        return [Record(record.values) for record in passed]

    def lookup(self, node, records):
        def work(record):
            key = record.values["k"]
            unknown = key is None or key > 4 or (key == 3 and node.options["table"])
            answer = None if unknown else vocabulary.look_up([key]).get(key)
            if answer == "x":
                raise ValidationError("no number", reason=f"{column_of(node)}:type")
            if answer is None and node.options["miss"] == "fail":
                raise TransformError("a miss", reason="k:miss")
            self.counts[node.id]["unmatched"] += answer is None
            return record.having(**{column_of(node): answer})

        return self._each(node, records, work)

    def join(self, node, left, right):
        by_key, repeats = defaultdict(list), []
        for record in right:
            if (key := record.values["k"]) is not None:
                repeats += [record] if by_key[key] else []
                by_key[key].append(record.values["n"])
        if repeats and not node.options["many"]:
            self.undecided |= node.options["right_unordered"]
            error = TransformError("a repeated key", reason="k:unique")
            self._halt(node, error, repeats[0], repeats[0].values)
        joined = []
        for record in left:
            if not (matches := by_key[record.values["k"]]):
                self.counts[node.id].update(unmatched=1, filtered=int(node.options["how"] == "inner"))
                matches = [None] if node.options["how"] == "left" else []
            joined += [record.having(**{column_of(node): match}) for match in matches]
        return joined

    def latest(self, node, records):
        oldest_first = sorted(
            enumerate(records), key=lambda each: (each[1].values["n"] is not None, each[1].values["n"])
        )
        newest = {record.values["k"]: position for position, record in oldest_first}
        kept = [r for position, r in enumerate(records) if r.values["k"] is None or position in newest.values()]
        self.counts[node.id]["filtered"] = len(records) - len(kept)
        return kept

    def listed(self, node, records):
        def items(n):
            return list(range(n, n + n % 3)) if n and n > 0 else None

        return [record.having(n=items(record.values["n"])) for record in records]

    def explode(self, node, records):
        with_items = self._each(node, records, lambda record: record if record.values["n"] else None)
        return [record.having(n=item) for record in with_items for item in record.values["n"]]

    def union(self, node, first, second):
        return first + second

    def group(self, node, records):
        groups = defaultdict(list)
        for record in records:
            try:
                groups[record.values["k"]].append((record, _value(node.options["argument"], record, "n")))
            except EtlError as error:
                self.undecided |= "unordered" in node.options
                self._halt(node, error, record, record.values)
        validate, emitted = _validator(node.options["contract"]), []
        for key in sorted(groups, key=lambda key: (key is None, key)):
            members, numbers = zip(*groups[key], strict=True)
            numbers = [number for number in numbers if number is not None]
            values = {"k": key, "tag": min(m.values["tag"] for m in members), "n": sum(numbers) if numbers else None}
            group = _merged(values, members)
            try:
                emitted.append(validate(group))
            except EtlError as error:
                self._halt(node, error, group)
        return emitted

    def query(self, node, records):
        try:
            values = [{**record.values, "n": _value(node.options["value"], record, "n")} for record in records]
        except EtlError:
            self._halt(node, TransformError("the query failed"))
        return [Record(each) for each in values]

    def guard(self, node, records):
        if not node.options["guard_snapshots"]:
            return records
        return [replace(r, originals={**r.originals, node.id: {position}}) for position, r in enumerate(records)]

    def log(self, node, envelopes):
        return envelopes

    def born_in(self, node, envelopes):
        return self._each(node, envelopes, lambda e: e if e.values["nodeId"] == node.options["origin"] else None)

    def restore(self, node, envelopes):
        validate = _validator(node.options["contract"])
        return self._each(node, envelopes, lambda e: e.values["raw"] and validate(_unwrapped(e)))

    def sink(self, node, records):
        ordinary = self.is_ordinary_sink(node.id)
        if ordinary and not any(map(self.is_ordinary_sink, self.committed)):
            for other in self.nodes.values():
                if self._replaces(other) and other.inputs[0] in self.all_failed and not self._follows_a_sink(other.id):
                    raise Fatal("LoadError", other)
        if node.options["mode"] in ("upsert", "scd2"):
            return self._merge(node, records)
        refuse = vocabulary.refuse_in_sink if node.options["refuses"] else lambda values: None
        if node.options["refuses"] == "all":
            try:
                for record in records:
                    refuse(record.values)
            except EtlError as error:
                self._halt(node, error)
        taken = self._each(node, records, lambda record: refuse(record.values) or record)
        if self._replaces(node) and not taken and (records or node.inputs[0] in self.all_failed):
            raise Fatal("LoadError", node)
        self.committed[node.id] = [record.values for record in taken]
        return taken

    def _merge(self, node, records):
        uses = Counter(record.values["k"] for record in records)

        def deletes(record):
            try:
                return _value(vocabulary.DELETE_WHEN, record, "")
            except TransformError:
                raise LoadError("the SQL failed", reason="delete_when") from None

        def placed(record):
            deletes(record)
            if record.values["k"] is None:
                raise LoadError("no key", reason="null key")
            if uses[record.values["k"]] > 1:
                raise LoadError("repeated", reason="duplicate key")
            return record

        taken = self._each(node, records, placed)
        current, closed = {row["k"]: row for row in vocabulary.STORED}, []
        for record in taken:
            old = current.pop(record.values["k"], None)
            if old and node.options["mode"] == "scd2":
                closed.append({**old, "closed": True})
            if deletes(record):
                self.counts[node.id]["deleted" if old else "unchanged"] += 1
            else:
                self.counts[node.id]["updated" if old else "inserted"] += 1
                current[record.values["k"]] = record.values
        self.committed[node.id] = [*closed, *current.values()]
        return taken

    def _replaces(self, node):
        return self.is_ordinary_sink(node.id) and node.options["mode"] == "replace"


def column_of(node):
    """The column that a join or a lookup adds."""
    return node.id.rpartition("/")[2]


def _within(budget, failed, entered):
    if budget.get("mode") == "circuit-breaker":
        return False
    return failed <= budget.get("max_count", failed) and ("max_share" not in budget or failed <= entered / 2)


def _value(expression, record, label):
    try:
        return None if record.values["n"] is None else expression.python(record.values["n"])
    except ArithmeticError:
        raise TransformError("the SQL failed", reason=f"{label}:sql") from None


def _well_formed(record):
    if record.malformed:
        raise ValidationError("malformed", reason="row:too_many_fields")
    return record


def _cells(record):
    return {name: value for name, value in record.values.items() if name != "_unparsed"}


def _unwrapped(envelope):
    if "_unparsed" in envelope.values["raw"]:
        raise ValidationError("still malformed", reason="row:unparsed")
    return replace(envelope, values=envelope.values["raw"])


def _validator(contract):
    seen = set()

    def validate(record):
        values = _well_formed(record).values
        if values["n"] == "x":
            raise ValidationError("no number", reason="n:type")
        typed = {"tag": values["tag"]} | {
            name: None if values[name] in (None, "") else int(values[name]) for name in "kn"
        }
        vocabulary.RULES[contract](typed)
        if contract is vocabulary.Keyed and typed["k"] is not None and typed["k"] in seen:
            raise ValidationError("repeated", reason="k:unique")
        seen.add(typed["k"])
        return replace(record, values=typed)

    return validate if contract else lambda record: record


def _merged(values, members):
    ids = frozenset(id for member in members for id in member.derived_from or [member.id] if id)
    originals = defaultdict(set)
    for member in members:
        for guard, positions in member.originals.items():
            originals[guard] |= positions
    return Record(values, derived_from=ids, originals=dict(originals))
