"""Writes api.md from the docstrings of the public names. `make docs` runs it, and a test holds the page to it."""

import inspect
from collections.abc import Iterator
from pathlib import Path

import griffe

import etl_defs
import etl_defs.deliveries

PAGE = Path(__file__).with_name("api.md")
INTRODUCTION = """\
# API reference

Every public name, with the text that an editor shows for it. `make docs` writes this page from the docstrings.
The [glossary](glossary.md) explains the words.
"""

SECTIONS = {
    "Declaring pipelines": ("graph", "plan", "sql"),
    "Contracts": ("contracts",),
    "Connectors": ("connectors",),
    "Running, and Dagster": (),
    "Reports": ("report",),
    "Errors": ("errors",),
    "Deliveries": ("deliveries",),
}
"""Each heading, with the packages whose names stand under it. The one without packages takes the rest."""

OVERRIDDEN = {"CustomSink": ("load", "load_one", "commit", "rollback"), "ProgressReporter": ("on_",)}
"""The methods that users write themselves. Any other method is public if its docstring has an example."""


def reference() -> str:
    root = Path(etl_defs.__file__).parent.parent
    package = griffe.load("etl_defs", search_paths=[root], docstring_parser="google", allow_inspection=False)
    entries: dict[str, list[str]] = {heading: [] for heading in SECTIONS}
    for module, members in ((etl_defs, package), (etl_defs.deliveries, package["deliveries"])):
        for name in sorted(module.__all__, key=str.lower):
            if inspect.ismodule(getattr(module, name)):
                continue
            member = members[name].final_target
            title = f"{module.__name__}.{name}".removeprefix("etl_defs.")
            entries[heading_of(member)].extend(entry(title, member))
    for name in ("Labels", "Options"):
        entries["Declaring pipelines"].extend(entry(name, package["graph.builder"][name]))
    sections = ["\n\n".join([f"## {heading}", *parts]) for heading, parts in entries.items()]
    return "\n".join([INTRODUCTION, "\n\n".join(sections), ""])


def heading_of(member: griffe.Object) -> str:
    package = member.path.split(".")[1]
    rest = next(heading for heading, packages in SECTIONS.items() if not packages)
    return next((heading for heading, packages in SECTIONS.items() if package in packages), rest)


def entry(title: str, member: griffe.Object, level: int = 3) -> Iterator[str]:
    if not member.docstring:
        raise ValueError(f"{title} is public, so it needs a docstring.")
    yield f"{'#' * level} {title}"
    if member.is_function or "Args:" in member.docstring.value:  # Users do not construct the other classes.
        yield f"`{member.name}({', '.join(parameters(member))})`"
    for section in member.docstring.parse("google", warnings=False):
        yield markdown(section)
    if member.is_class:
        for name, method in member.members.items():
            if method.is_function and is_public(member.name, method):
                yield from entry(f"{title}.{name}", method, level + 1)


def is_public(owner: str, method: griffe.Function) -> bool:
    if not method.docstring or method.name.startswith("_"):
        return False
    return ">>>" in method.docstring.value or method.name.startswith(OVERRIDDEN.get(owner, ()))


def parameters(member: griffe.Function | griffe.Class) -> Iterator[str]:
    """As a caller writes them. The types are left to the editor."""
    kinds = griffe.ParameterKind
    has_star = False
    for parameter in member.parameters:
        if parameter.name in ("self", "cls"):
            continue
        if parameter.kind is kinds.var_keyword:
            yield f"**{parameter.name}"
        elif parameter.kind is kinds.var_positional:
            has_star = True
            yield f"*{parameter.name}"
        else:
            if parameter.kind is kinds.keyword_only and not has_star:
                has_star = True
                yield "*"
            default = str(parameter.default)
            is_opaque = default.startswith("_") or default.endswith(")")
            yield parameter.name if parameter.required else f"{parameter.name}={'...' if is_opaque else default}"


def markdown(section: griffe.DocstringSection) -> str:
    match section.kind.value:
        case "text":
            return section.value
        case "parameters" | "attributes":
            return "\n".join(f"- `{item.name}`: {one_line(item.description)}" for item in section.value)
        case "raises":
            return "\n".join(f"Raises `{item.annotation}`: {one_line(item.description)}" for item in section.value)
        case "returns" | "yields":
            return f"{section.kind.value.title()}: {' '.join(one_line(item.description) for item in section.value)}"
        case "admonition":
            return f"```pycon\n{section.value.description}\n```"
    raise ValueError(f"A docstring has a section of the unknown kind {section.kind.value}.")


def one_line(text: str) -> str:
    return " ".join(text.split())


if __name__ == "__main__":
    PAGE.write_text(reference())
