"""Fingerprints of a project's Python, so that editing a function changes the plan that runs it.

They hash syntax trees, and so ignore layout, comments, docstrings, type hints and where the code lives.
Constants count by their source and not by their value, which may come from the machine.
"""

import ast
import hashlib
import inspect
import linecache
import site
import sys
import sysconfig
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from datetime import date
from decimal import Decimal
from functools import cache, partial
from importlib.util import resolve_name
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, TypeAlias

from etl_defs.connectors.secrets import is_secret

Namespace: TypeAlias = Mapping[str, Any]
Definition: TypeAlias = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda | ast.ClassDef

_LIBRARIES = (sysconfig.get_path("stdlib"), *site.getsitepackages(), str(Path(__file__).parents[1]))
_WORDING = ("description", "title", "examples")


def fingerprints(things: Iterable[object]) -> dict[str, str]:
    """By name, a hash of each of the project's functions, classes and constants that `things` are or use."""
    walk = _Walk()
    for thing in things:
        walk.thing(thing)
    return {
        name: hashlib.sha256("".join(sorted(texts)).encode()).hexdigest()[:12]
        for name, texts in sorted(walk.found.items())
    }


def is_installed(file: str) -> bool:
    """Whether code is a library's, rather than the project's."""
    return any(Path(file).is_relative_to(library) for library in _LIBRARIES)


class _Walk:
    def __init__(self) -> None:
        self.found: defaultdict[str, set[str]] = defaultdict(set)
        self._seen: set[object] = set()

    def thing(self, thing: Any) -> None:
        thing = inspect.unwrap(thing) if callable(thing) else thing
        if isinstance(thing, partial):
            self.thing(thing.func)
            self._bound({f"argument {n}": value for n, value in enumerate(thing.args, 1)} | thing.keywords)
        elif isinstance(thing, MethodType):
            self.thing(thing.__self__)
        elif not isinstance(thing, FunctionType | type):
            self.thing(type(thing))
        elif thing not in self._seen:
            self._seen.add(thing)
            if isinstance(thing, type):
                self._class(thing)
            else:
                self._function(thing)

    def _function(self, function: FunctionType) -> None:
        code = function.__code__
        if node := _definition(code, function.__globals__):
            self._source(code.co_name, node, function.__globals__, code.co_freevars)
            self._bound(inspect.getclosurevars(function).nonlocals)

    def _class(self, cls: type) -> None:
        namespace = getattr(sys.modules.get(cls.__module__), "__dict__", {})
        for node in _definitions(_own_source(namespace)).get(cls.__name__, []):
            if isinstance(node, ast.ClassDef):
                self._source(node.name, node, namespace)

    def _bound(self, values: Namespace) -> None:
        """What a closure or a partial holds. Lists and the like are its working state."""
        for name, value in values.items():
            if isinstance(value, int | float | str | Decimal | date) and not is_secret(name):
                self.found[name].add(str(value))
            elif callable(value):
                self.thing(value)

    def _source(self, name: str, node: ast.AST, namespace: Namespace, enclosed: Iterable[str] = ()) -> None:
        self.found[name].add(_spelt(node))
        parts = list(_parts(node))
        local = {part.arg for part in parts if isinstance(part, ast.arg)}.union(
            enclosed, (part.id for part in parts if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store))
        )
        for part in parts:
            if isinstance(part, ast.Name) and part.id not in local:
                self._global(part.id, namespace)
            elif isinstance(part, ast.Attribute) and (module := _module(part.value, namespace)):
                self._global(part.attr, vars(module))

    def _global(self, name: str, namespace: Namespace) -> None:
        if name not in namespace or (id(namespace), name) in self._seen:
            return
        self._seen.add((id(namespace), name))
        if callable(namespace[name]):
            self.thing(namespace[name])
        for statement in _tree(_own_source(namespace)).body:
            match statement:
                case ast.Assign(targets=[target, *_], value=value) | ast.AnnAssign(target=target, value=value):
                    if value and any(getattr(part, "id", None) == name for part in ast.walk(target)):
                        self._source(name, value, namespace)
                case ast.ImportFrom(module=module, level=level, names=aliases):
                    origin = sys.modules.get(resolve_name("." * level + (module or ""), namespace.get("__package__")))
                    for alias in aliases:
                        if origin and (alias.asname or alias.name) == name:
                            self._global(alias.name, vars(origin))


def _own_source(namespace: Namespace) -> str:
    """A module's text, or nothing for a library's, which differs from one installation to the next."""
    file = namespace.get("__file__")
    if not file or is_installed(file):
        return ""
    linecache.checkcache(file)
    return "".join(linecache.getlines(file))


_tree = cache(ast.parse)


@cache
def _definitions(source: str) -> Mapping[str, list[Definition]]:
    named = defaultdict(list)
    for node in ast.walk(_tree(source)):
        if isinstance(node, Definition):
            named[getattr(node, "name", "<lambda>")].append(node)
    return named


def _definition(code: CodeType, namespace: Namespace) -> Definition | None:
    on_its_line = [
        node
        for node in _definitions(_own_source(namespace)).get(code.co_name, [])
        if [*getattr(node, "decorator_list", []), node][0].lineno == code.co_firstlineno
    ]
    # Several lambdas can share a line.
    starts = {(line, column) for line, _, column, _ in code.co_positions()}

    def is_run(node: Definition) -> bool:
        return any((part.lineno, part.col_offset) in starts for part in _parts(node.body) if isinstance(part, ast.expr))

    return max(on_its_line, key=is_run, default=None)


def _module(expression: ast.expr, namespace: Namespace) -> ModuleType | None:
    """The module that a dotted name stands for."""
    value = None
    if isinstance(expression, ast.Name):
        value = namespace.get(expression.id)
    elif isinstance(expression, ast.Attribute) and (package := _module(expression.value, namespace)):
        value = vars(package).get(expression.attr)
    return value if isinstance(value, ModuleType) else None


def _fields(node: ast.AST) -> Iterator[tuple[str, Any]]:
    """What decides how a node behaves. Empty fields are left out, since each Python version adds some."""
    for name, value in ast.iter_fields(node):
        if name in ("returns", "kind", "type_comment") or (name == "annotation" and isinstance(node, ast.arg)):
            continue
        if isinstance(value, list):
            value = [item for item in value if not _is_idle(item, node)]
        if value is not None and value != []:
            yield name, value


def _is_idle(item: object, parent: ast.AST) -> bool:
    match item, parent:
        case ast.Expr(value=ast.Constant()), _:
            return True
        case ast.Constant(value=""), ast.JoinedStr():
            return True
        case ast.keyword(arg=name), ast.Call(func=ast.Name(id="Field") | ast.Attribute(attr="Field")):
            return name in _WORDING
    return False


def _parts(node: object) -> Iterator[ast.AST]:
    if isinstance(node, list):
        for item in node:
            yield from _parts(item)
    elif isinstance(node, ast.AST):
        yield node
        yield from _parts([value for _, value in _fields(node)])


def _spelt(node: object) -> str:
    if isinstance(node, list):
        return f"[{','.join(map(_spelt, node))}]"
    if isinstance(node, ast.AST):
        return f"{type(node).__name__}({','.join(f'{name}={_spelt(value)}' for name, value in _fields(node))})"
    return ascii(node)
