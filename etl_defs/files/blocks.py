"""Blocks of rows as columns of text: what every format but Parquet is read into."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import islice, zip_longest
from typing import NamedTuple, Self, TypeVar

import numpy as np
import pyarrow as pa

from etl_defs.arrays import Positions, array_of, texts_of
from etl_defs.files.errors import Fault

BLOCK_BYTES = 1 << 22
BLOCK_CELLS = 1 << 20
_WIDE = 256
"""A wider table gets larger blocks, since each column of a block has a fixed cost."""
_MOST_GROWTH = 4
_THREADS = 4
_FAULTS = pa.list_(pa.struct([(name, pa.string()) for name in Fault._fields]))

# The C allocator hands freed memory back to the system, and pays for each page anew, unless it has once freed a
# larger piece. That would be an eighth of the time that a block takes.
np.empty(7 * BLOCK_BYTES, np.uint8)

T = TypeVar("T")
R = TypeVar("R")


def block_bytes(width: int) -> int:
    return BLOCK_BYTES * min(max(1, width // _WIDE), _MOST_GROWTH)


def block_rows(width: int) -> int:
    return max(1, BLOCK_CELLS // min(max(8, width), _WIDE))


class Record(NamedTuple):
    """A row that was parsed on its own."""

    line: int
    cells: Sequence[str | None] | None
    """None for a blank line. A cell that is empty or left out becomes null."""
    faults: Sequence[Fault] = ()


@dataclass(frozen=True)
class Block:
    """Rows in the order of their lines."""

    columns: Sequence[pa.Array]
    """One for each label of the header. An empty cell is null."""
    lines: Positions
    faults: Mapping[int, Sequence[Fault]] = field(default_factory=dict)
    """By line."""
    blank_lines: Sequence[int] = ()
    """Those among and around its rows."""

    def __len__(self) -> int:
        return len(self.lines)

    @property
    def last_line(self) -> int:
        return int(max([*self.lines[-1:], *self.blank_lines[-1:]], default=0))

    @classmethod
    def of(cls, records: Sequence[Record], width: int) -> Self:
        rows = [record for record in records if record.cells is not None]
        cells = zip_longest(*(row.cells or () for row in rows))
        columns = [texts_of([cell or None for cell in column]) for column in cells]
        return cls(
            _widened(columns, width, len(rows)),
            np.array([row.line for row in rows], np.int64),
            {row.line: row.faults for row in rows if row.faults},
            [record.line for record in records if record.cells is None],
        )

    @classmethod
    def merged(cls, blocks: Sequence[Self]) -> Self:
        """The rows of blocks that follow or overlap each other."""
        width = max(len(block.columns) for block in blocks)
        filled = [block for block in blocks if len(block)] or blocks[:1]
        parts = zip(*(_widened(block.columns, width, len(block)) for block in filled), strict=True)
        columns = [pa.concat_arrays(part) if part[1:] else part[0] for part in parts]
        lines = np.concatenate([block.lines for block in filled])
        if np.any(lines[1:] < lines[:-1]):
            order = np.argsort(lines, kind="stable")
            indices = array_of(order)
            columns, lines = [column.take(indices) for column in columns], lines[order]
        faults = {line: found for block in blocks for line, found in block.faults.items()}
        return cls(columns, lines, faults, sorted(line for block in blocks for line in block.blank_lines))

    def fault_array(self) -> pa.Array:
        """The column `sql.FAULTS`, which is null for a sound row."""
        if not self.faults:
            return pa.nulls(len(self), _FAULTS)
        lines = sorted(self.faults)
        counts = np.zeros(len(self) + 1, np.int32)
        counts[np.searchsorted(self.lines, lines) + 1] = [len(self.faults[line]) for line in lines]
        fields = zip(*(fault for line in lines for fault in self.faults[line]), strict=True)
        items = pa.StructArray.from_arrays(list(map(texts_of, fields)), Fault._fields)
        return pa.ListArray.from_arrays(array_of(counts.cumsum(dtype=np.int32)), items, mask=array_of(counts[1:] == 0))

    def cut(self, line: int) -> tuple[Self, Self]:
        """The part up to and with a line, and the part below it."""
        index = np.searchsorted(self.lines, line, "right")
        above = type(self)(
            [column[:index] for column in self.columns],
            self.lines[:index],
            {at: faults for at, faults in self.faults.items() if at <= line},
            [at for at in self.blank_lines if at <= line],
        )
        below = type(self)(
            [column[index:] for column in self.columns],
            self.lines[index:],
            {at: faults for at, faults in self.faults.items() if at > line},
            [at for at in self.blank_lines if at > line],
        )
        return above, below


def _widened(columns: Sequence[pa.Array], width: int, rows: int) -> list[pa.Array]:
    return [*columns, *[pa.nulls(rows, pa.string())] * (width - len(columns))]


def blocks_of(
    records: Iterable[Record], width: int, ends_block: Callable[[Record], bool] = lambda _: False
) -> Iterator[Block]:
    """Gathers records in bounded memory. A longer record widens the table."""
    gathered: list[Record] = []
    characters = 0
    for record in records:
        gathered.append(record)
        cells = record.cells or ()
        width = max(width, len(cells))
        characters += sum(map(len, filter(None, cells)))
        if len(gathered) >= block_rows(width) or characters >= block_bytes(width) or ends_block(record):
            yield Block.of(gathered, width)
            gathered, characters = [], 0
    if gathered:
        yield Block.of(gathered, width)


def interleaved(bulk: Block, others: Sequence[Block]) -> Iterator[Block]:
    """Puts the rows that were parsed in bulk between those of the same lines that were not."""
    for block in others[:-1]:
        due, bulk = bulk.cut(block.last_line)
        yield Block.merged([due, block])
    yield Block.merged([bulk, others[-1]]) if others else bulk


def ahead(items: Iterator[T]) -> Iterator[T]:
    """The same items. Another thread makes the next while the caller is busy with the last."""
    item = next(items, None)
    with ThreadPoolExecutor(1) as helper:
        while item is not None:
            coming = helper.submit(lambda: next(items, None))
            yield item
            item = coming.result()


def in_parallel(function: Callable[[T], R], items: Iterable[T], per_thread: int = 1) -> Generator[R, None, None]:
    """Like `map`, but works a few items ahead on other threads. Errors come in the order of the items."""
    remaining = iter(items)
    yield from map(function, islice(remaining, 1))  # Most files have one block, and need no thread.
    threads = min(_THREADS, pa.cpu_count())
    pending: deque[Future[R]] = deque()
    failure = None
    with ThreadPoolExecutor(threads) as pool:
        while True:
            try:
                pending.append(pool.submit(function, next(remaining)))
            except StopIteration:
                break
            except Exception as error:
                failure = error
                break
            if len(pending) > threads * per_thread:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    if failure:
        raise failure
