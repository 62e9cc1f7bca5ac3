"""What differs between two plans. Names for people, purposes and descriptions are not compared."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby
from textwrap import indent
from typing import NamedTuple

import click
import sqlglot
from sqlglot.errors import TokenError

from etl_defs.plan.document import Json

_SQL_KEYS = {"sql", "by", "query"}


class Edge(NamedTuple):
    source: str
    target: str
    role: str | None
    """`catch` or `dead-letter`, or the input that it feeds."""

    def __str__(self) -> str:
        return f"{self.source} -> {self.target}" + (f" ({self.role})" if self.role else "")


class Change(NamedTuple):
    node: str | None
    """None for a fact of the whole pipeline."""
    fact: str
    before: str | None
    after: str | None


@dataclass(frozen=True)
class Difference:
    nodes_removed: list[str]
    nodes_added: list[str]
    edges_removed: list[Edge]
    edges_added: list[Edge]
    changes: list[Change]

    def __bool__(self) -> bool:
        return any(vars(self).values())

    def lines(self) -> Iterator[tuple[str, str]]:
        """For people. Each line comes with its sign: `-`, `+`, or `~` above the changed facts of a node."""
        yield from (("-", f"- node {id}") for id in self.nodes_removed)
        yield from (("+", f"+ node {id}") for id in self.nodes_added)
        yield from (("-", f"- edge {edge}") for edge in self.edges_removed)
        yield from (("+", f"+ edge {edge}") for edge in self.edges_added)
        for node, changes in groupby(self.changes, lambda change: change.node):
            yield "~", f"~ node {node}" if node else "~ pipeline"
            for _, fact, before, after in changes:
                for sign, value in (("-", before), ("+", after)):
                    if value is not None:
                        yield sign, f"    {sign} {fact}: " + value.replace("\n", "\n        ")

    def styled(self) -> str:
        """For a terminal, below a heading."""
        colours = {"-": "red", "+": "green", "~": "yellow"}
        return "\n".join(click.style(indent(line, "  "), fg=colours[sign]) for sign, line in self.lines())


def difference(old: Json, new: Json) -> Difference:
    before, after = _behaviour(old), _behaviour(new)
    old_edges, new_edges = _edges(old), _edges(new)
    return Difference(
        nodes_removed=[id for id in before if id and id not in after],
        nodes_added=[id for id in after if id and id not in before],
        edges_removed=[edge for edge in old_edges if edge not in new_edges],
        edges_added=[edge for edge in new_edges if edge not in old_edges],
        changes=[change for id in after if id in before for change in _changes(id, before[id], after[id])],
    )


def facts_of(settings: Mapping[str, object], prefix: str = "") -> dict[str, str]:
    """Nested settings as flat names, such as `sql total`, with their values in words."""
    facts: dict[str, str] = {}
    for key, value in settings.items():
        if isinstance(value, Mapping):
            facts |= facts_of(value, f"{prefix}{key} ")
        else:
            facts[f"{prefix}{key}"] = value if isinstance(value, str) else _json(value)
    return facts


def is_sql(fact: str) -> bool:
    return fact.removeprefix("connector ").partition(" ")[0] in _SQL_KEYS


class _Behaviour(NamedTuple):
    facts: dict[str, str]
    columns: list[str]


def _behaviour(document: Json) -> dict[str | None, _Behaviour]:
    params = {f"parameter {name}": _typed(param) for name, param in document["params"].items()}
    behaviour: dict[str | None, _Behaviour] = {
        None: _Behaviour({**params, "record ids": _json(document["recordIds"])}, [])
    }
    for node in document["nodes"]:
        columns = {column["name"]: _typed(column) for column in node.get("columns", [])}
        parts = {
            "connector": node.get("connector", {}),
            "code of": node.get("code", {}),
            "contract": {key: value for key, value in node.get("contract", {}).items() if key != "name"},
            "column": columns,
        }
        facts = {"operation": node["operation"], **facts_of(node.get("settings", {})), **facts_of(parts)}
        behaviour[node["id"]] = _Behaviour(facts, list(columns))
    for instance in document["instances"]:
        values = {f"parameter {name}": _json(value) for name, value in instance["params"].items()}
        behaviour[instance["id"]].facts.update(values)
    return behaviour


def _typed(field: Json) -> str:
    """A column or a parameter on one line."""
    options = [
        key if value is True and key != "default" else f"{key} {_json(value)}"
        for key, value in sorted(field.items())
        if key not in ("name", "type", "description", "help") and (key, value) != ("required", False)
    ]
    return ", ".join([field["type"], *options])


def _edges(document: Json) -> dict[Edge, None]:
    def role(edge: Json) -> str | None:
        return ", ".join(part for part in (edge["kind"], edge.get("toPort")) if part not in ("data", None)) or None

    return dict.fromkeys(Edge(edge["from"], edge["to"], role(edge)) for edge in document["edges"])


def _changes(node: str | None, old: _Behaviour, new: _Behaviour) -> Iterator[Change]:
    for fact in {**old.facts, **new.facts}:
        before, after = old.facts.get(fact), new.facts.get(fact)
        if before != after and not (before and after and _means_the_same(fact, before, after)):
            yield Change(node, fact, before, after)
    kept = set(old.columns) & set(new.columns)
    if [name for name in old.columns if name in kept] != [name for name in new.columns if name in kept]:
        yield Change(node, "order of columns", ", ".join(old.columns), ", ".join(new.columns))


def _means_the_same(fact: str, before: str, after: str) -> bool:
    if is_sql(fact):
        return _tokens(before) == _tokens(after)
    # Older snapshots have the types that SQL gave before its arithmetic was exact. A contract's columns are spelt
    # otherwise, and a change to the SQL itself is a fact of its own.
    inexact, exact = r"DOUBLE|FLOAT|DECIMAL\(\d+,\d+\)", r"DECIMAL\(38,\d+\)"
    return fact.startswith("column ") and bool(re.fullmatch(inexact, before) and re.fullmatch(exact, after))


def _tokens(sql: str) -> object:
    """SQL without its layout and comments."""
    try:
        return [(token.token_type, token.text) for token in sqlglot.tokenize(sql, "duckdb")]
    except TokenError:
        return sql


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, sort_keys=True)
