"""A plan as a Mermaid flowchart, which GitHub and GitLab draw in a pull request."""

import re
from collections.abc import Iterator

from etl_defs.plan.document import Json

_SHAPES = {"source": "([{}])", "sink": "[({})]", "dead-letter": "[({})]", "try-catch": "{{{{{}}}}}"}


def mermaid_of(document: Json) -> str:
    # Ids are numbered, since Mermaid reserves words such as `end`.
    keys = {node["id"]: f"n{number}" for number, node in enumerate(document["nodes"], 1)}
    lines = ["flowchart TD", *_boxes(document, keys, None, "  ")]
    for edge in document["edges"]:
        arrow, label = ("-->", edge.get("toPort")) if edge["kind"] == "data" else ("-.->", edge["kind"])
        lines.append(f"  {keys[edge['from']]} {arrow}{f'|{_text(label)}|' if label else ''} {keys[edge['to']]}")
    return "\n".join(lines)


def _boxes(document: Json, keys: dict[str, str], inside: str | None, indent: str) -> Iterator[str]:
    for node in document["nodes"]:
        if node.get("instance") == inside:
            label = node["id"].removeprefix(f"{inside}/") if inside else node["id"]
            yield indent + keys[node["id"]] + _SHAPES.get(node["stepType"], "[{}]").format(_text(label))
    for instance in document["instances"]:
        if instance.get("parent") == inside:
            yield f"{indent}subgraph {keys[instance['id']]}_instance [{_text(instance['subPipeline'])}]"
            yield from _boxes(document, keys, instance["id"], indent + "  ")
            yield f"{indent}end"


def _text(text: str) -> str:
    return '"' + re.sub(r"[^\w ./-]", lambda match: f"#{ord(match[0])};", text) + '"'
