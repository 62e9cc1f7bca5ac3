"""A random graph as a real pipeline, through the public API."""

import sqlite3
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple
from zipfile import ZipFile

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow.dataset import HivePartitioning
from pydantic import create_model

from etl_defs import (
    CustomSink,
    DatabaseSink,
    DeadLetterSink,
    FileSink,
    FileSource,
    Flow,
    MemorySink,
    MemorySource,
    pipeline,
    sub_pipeline,
)
from tests.model import vocabulary
from tests.model.graphs import MALFORMED
from tests.model.interpreter import column_of

OLD = [{"content": "of an earlier run"}]


class WholeSink(CustomSink):
    batch_size = 4

    def __init__(self, mode):
        self.mode, self.records, self._loaded = mode, [], []

    def load(self, records, ctx):
        for record in records:
            vocabulary.refuse_in_sink(record)
        self._loaded += records

    def commit(self, ctx):
        self.records = self._loaded if self.mode == "replace" else self.records + self._loaded


class NarrowingSink(WholeSink):
    def load_one(self, record, ctx):
        self.load([record], ctx)


class ParquetSink(FileSink):
    def for_failed_records(self):
        """On a catch branch too, it replaces its file at once, as the other sinks do."""
        return self

    @property
    def records(self):
        return pq.read_table(self.path).to_pylist() if Path(self.path).exists() else OLD


class NotingCommits:
    _has_committed = False

    @contextmanager
    def write(self, ctx, rows):
        with super().write(ctx, rows) as load:
            yield load
        self._has_committed = True


class PartitionedSink(NotingCommits, ParquetSink):
    def __init__(self, folder):
        super().__init__(folder, partition_by="k")

    @property
    def records(self):
        if not any(Path(self.path).glob("*/*.parquet")):
            return [] if self._has_committed else OLD
        return pq.read_table(self.path, partitioning=HivePartitioning(pa.schema({"k": pa.int64()}))).to_pylist()


class TableSink(NotingCommits, DatabaseSink):
    def __init__(self, path, mode):
        super().__init__(
            f"sqlite:///{path}", "rows", mode=mode, key="k", delete_when=vocabulary.DELETE_WHEN.sql, new_columns="add"
        )
        self._path = path
        if path.exists():  # A job builds its graph more than once.
            return
        validity = ", valid_from TIMESTAMP DEFAULT '2020-01-01 00:00:00', valid_to TIMESTAMP" * (mode == "scd2")
        with closing(sqlite3.connect(path)) as connection, connection:
            connection.execute(f"CREATE TABLE rows (tag TEXT, k BIGINT, n BIGINT{validity})")
            connection.executemany("INSERT INTO rows (tag, k, n) VALUES (:tag, :k, :n)", vocabulary.STORED)

    @property
    def records(self):
        with closing(sqlite3.connect(self._path)) as connection:
            connection.row_factory = sqlite3.Row
            rows = list(map(dict, connection.execute("SELECT * FROM rows")))
        for row in rows:
            row.pop("valid_from", None)
            if row.pop("valid_to", None):
                row["closed"] = True
        return rows if self._has_committed or rows != vocabulary.STORED else OLD


class Declared:
    def __init__(self, graph, folder):
        self._graph, self._folder = graph, folder
        self._sinks, self._flows = {}, {}
        self.pipeline = pipeline("random", record_ids=graph.record_ids)(lambda g: self._declare(g, ""))

    def committed(self):
        """What each sink has written, if it has committed at all."""
        written = {id: (sink, sink.records) for id, sink in self._sinks.items() if sink.records is not OLD}
        return {
            id: records[len(OLD) :] if sink.mode == "append" else records for id, (sink, records) in written.items()
        }

    def _members(self, instance):
        return [node for node in self._graph.nodes if node.id.rpartition("/")[0] == instance]

    def _declare(self, g, instance):
        for node in self._members(instance):
            if node.kind != "port":
                self._flows[node.id] = self._add(g, node)

    def _add(self, g, node):
        id, given = column_of(node), node.options
        inputs = [self._flows[above] for above in node.inputs]
        flow, contract, options = next(iter(inputs), None), given.get("contract"), {}
        if "dead_letter" in given:
            rejects = self._kept(f"{node.id}-rejects", MemorySink(mode="replace"))
            options["dead_letter"] = DeadLetterSink(f"{id}-rejects", rejects, **given["dead_letter"])
        match node.kind:
            case "source":
                return g.source(id, self._source(node), **options)
            case "validate":
                return flow.validate(id, contract, **options)
            case "sift":
                return flow.filter(id, "tag NOT LIKE '%2'")
            case "map":
                return flow.map(id, {name: value.sql for name, value in given["columns"].items()}, **options)
            case "filter":
                return flow.filter(id, given["condition"].sql, **options)
            case "latest":
                return flow.latest(id, key="k", by="n")
            case "listed":
                return flow.map(id, {"n": "CASE WHEN n > 0 THEN range(n, n + n % 3) END"})
            case "explode":
                return flow.explode(id, "n", **options)
            case "apply":
                return flow.apply(id, vocabulary.reshape, contract, **options)
            case "batch":
                return flow.apply_batch(id, _check_batch, batch_size=given["size"], **options)
            case "lookup":
                returns = create_model("Answer", **{id: (int, ...)})
                using = _answerer(id, given["table"])
                return flow.lookup(id, using, on="k", returns=returns, miss=given["miss"], batch_size=3, **options)
            case "join":
                return flow.join(id, inputs[1], on="k", how=given["how"], take={id: "n"}, many=given["many"])
            case "union":
                return g.union(id, *inputs)
            case "group":
                aggregates = {"tag": "min(tag)", "n": f"sum({given['argument'].sql})::BIGINT"}
                return flow.group_by(id, contract, by="k", aggregates=aggregates)
            case "query":
                return g.query(id, f"SELECT * REPLACE ({given['value'].sql} AS n) FROM records", {"records": flow})
            case "guard":
                limits = {name: value for name, value in given.items() if name != "unordered"}
                guarded, self._flows[f"{node.id}!"] = flow.guard(id, **limits)
                return guarded
            case "log":
                return flow.log(id)
            case "born_in":
                return flow.born_in(id, given["origin"].rpartition("/")[2])
            case "restore":
                return flow.restore(id, contract, **options)
            case "sink" if given.get("parquet") == "partitions":
                self._sinks[node.id] = PartitionedSink(self._folder / id)
                return flow.sink(id, self._sinks[node.id])
            case "sink" if "parquet" in given:
                self._sinks[node.id] = ParquetSink(self._folder / f"{id}.parquet")
                return flow.sink(id, self._sinks[node.id])
            case "sink" if given["mode"] in ("upsert", "scd2"):
                self._sinks[node.id] = TableSink(self._folder / f"{id}.db", given["mode"])
                return flow.sink(id, self._sinks[node.id], name=node.id, **options)
            case "sink":
                return flow.sink(id, self._kept(node.id, _sink(given["refuses"], given["mode"])), **options)
            case "instance":
                return self._instance(node, flow, options)

    def _instance(self, node, flow, options):
        ports = [member for member in self._members(node.id) if member.kind == "port"]
        Ports = NamedTuple("Ports", [(column_of(port), Flow[port.options["contract"]]) for port in ports])

        contract = node.options["contract"]

        def body(entered: Flow[contract]) -> Ports:
            self._flows[node.id] = entered
            self._declare(entered.graph, node.id)
            return Ports(*(self._flows[port.inputs[0]] for port in ports))

        flows = sub_pipeline(column_of(node))(body).instance(column_of(node), **options)(flow)
        self._flows.update(zip((port.id for port in ports), flows, strict=True))

    def _source(self, node):
        records = node.options["records"]
        if node.options["form"] == "parquet":
            schema = pa.schema({"tag": pa.string(), "k": pa.int64(), "n": pa.int64()})
            pq.write_table(pa.Table.from_pylist(records, schema), path := self._folder / f"{node.id}.parquet")
            return FileSource(path)
        if node.options["form"] != "csv":
            return MemorySource(records)
        name, _, member = f"{node.id}.{node.options['file']}".partition("/")
        path = self._folder / name
        rows = [record if record == MALFORMED else ",".join(record.values()) for record in records]
        data = "".join(f"{row}\n" for row in ["tag,k,n", *rows]).encode()
        if member:
            with ZipFile(path, "w") as archive:
                archive.writestr(member, data)
        else:
            with pa.output_stream(path) as file:  # It compresses by the extension.
                file.write(data)
        # By chance, a last row without a key may have the sum of those above it. The model knows no totals.
        return FileSource(path, dialect={"delimiter": ",", "etl:totalsAreData": True})

    def _kept(self, id, sink):
        sink.records, self._sinks[id] = OLD, sink
        return sink


def _check_batch(batch):
    vocabulary.refuse_in_batch(batch.to_pylist())
    return batch


def _answerer(column, from_table):
    if from_table:
        return MemorySource({"k": key, column: answer} for key, answer in vocabulary.look_up([1, 2, 4]).items())
    return lambda keys: {key: {column: answer} for key, answer in vocabulary.look_up(keys).items()}


def _sink(refuses, mode):
    if refuses in (None, "each"):
        return MemorySink(refuses and vocabulary.refuse_in_sink, mode=mode)
    return WholeSink(mode) if refuses == "all" else NarrowingSink(mode)
