"""Dagster's names are narrower than ids. This is the one place that maps them."""

import re

from dagster._core.definitions.utils import DISALLOWED_NAMES


def dagster_name(id: str) -> str:
    name = re.sub(r"\W", "_", id, flags=re.ASCII)
    return f"{name}_" if name in DISALLOWED_NAMES else name


class Names:
    """Hands out names that differ within one namespace, also for ids such as `a-b` and `a_b`."""

    def __init__(self) -> None:
        self._taken: set[str] = set()

    def new(self, id: str) -> str:
        name, copies = dagster_name(id), 1
        while name in self._taken:
            copies += 1
            name = f"{dagster_name(id)}_{copies}"
        self._taken.add(name)
        return name
