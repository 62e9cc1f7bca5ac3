"""A program that runs a chain of this many nodes on 100 records: maps, filters and contracts in turn."""

import sys

from etl_defs import Contract, Graph, MemorySink, MemorySource, pipeline, run


class Counter(Contract):
    n: int


@pipeline("chain")
def chain(g: Graph) -> None:
    flow = g.source("source", MemorySource([{"n": n} for n in range(100)]))
    for position in range(int(sys.argv[1]) - 2):
        match position % 3:
            case 0:
                flow = flow.validate(f"node-{position}", Counter)
            case 1:
                flow = flow.map(f"node-{position}", {"n": "n + 1"})
            case 2:
                flow = flow.filter(f"node-{position}", "n >= 0")
    flow.sink("sink", MemorySink())


if __name__ == "__main__":
    print(run(chain).to_json())
