"""A program that runs a chain of this many nodes on 100 records, and prints the seconds of building and running it."""

import sys
import time

from etl_defs import Contract, Graph, MemorySink, MemorySource, Pipeline, run


class Counter(Contract):
    n: int


def seconds_for(nodes: int) -> float:
    def declare(g: Graph) -> None:
        flow = g.source("source", MemorySource([{"n": n} for n in range(100)]))
        for position in range(nodes - 2):
            match position % 3:
                case 0:
                    flow = flow.validate(f"node-{position}", Counter)
                case 1:
                    flow = flow.map(f"node-{position}", {"n": "n + 1"})
                case 2:
                    flow = flow.filter(f"node-{position}", "n >= 0")
        flow.sink("sink", MemorySink())

    start = time.perf_counter()
    report = run(Pipeline("chain", declare))
    assert (len(report.nodes), report.written) == (nodes, 100)
    return time.perf_counter() - start


if __name__ == "__main__":
    seconds_for(5)  # The first run imports libraries.
    print(seconds_for(int(sys.argv[1])))
