"""Dagster's names are narrower than ids. This is the one place that maps them."""

import keyword
import re

_RESERVED = {
    *keyword.kwlist,
    *("arg_dict", "bool", "conf", "config", "context", "dict", "float", "input", "input_arg_dict"),
    *("int", "meta", "output", "output_arg_dict", "str", "type"),
}


def dagster_name(id: str) -> str:
    name = re.sub(r"\W", "_", id, flags=re.ASCII)
    return f"{name}_" if name in _RESERVED else name


class UniqueNames:
    """Hands out names that differ within one namespace, also for ids such as `a-b` and `a_b`."""

    def __init__(self, *reserved: str) -> None:
        self._taken = set(reserved)

    def new(self, id: str) -> str:
        name, copies = dagster_name(id), 1
        while name in self._taken:
            copies += 1
            name = f"{dagster_name(id)}_{copies}"
        self._taken.add(name)
        return name
