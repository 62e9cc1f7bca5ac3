"""Finds, by bisection, the few items that make a bulk operation fail."""

from collections.abc import Callable, Iterator
from typing import TypeVar

from etl_defs.errors import CancelledError

E = TypeVar("E", bound=Exception)


def bisect_failures(
    items: range, attempt: Callable[[range], object], errors: type[E] | tuple[type[E], ...]
) -> Iterator[tuple[int, E]]:
    """Attempts all items, in order, halving whatever fails: k bad ones among n cost about k log n attempts.

    An attempt that fails must have no effect. Yields each item that fails alone, with its error.
    """
    pending = [items] if items else []
    while pending:
        part = pending.pop()
        try:
            attempt(part)
        except CancelledError:
            raise
        except errors as error:
            if len(part) == 1:
                yield part[0], error.with_traceback(None)
            else:
                pending += [part[len(part) // 2 :], part[: len(part) // 2]]
