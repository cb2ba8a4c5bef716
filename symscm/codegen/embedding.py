"""Copies from the runtime, as text, the definitions that a generated file needs and no others."""

from __future__ import annotations

import ast
import functools
import graphlib
import itertools
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from symscm import runtime

_PREFIX = f"{runtime.__name__}."


@dataclass(frozen=True)
class _Definition:
    text: str
    defines: frozenset[str]
    uses: frozenset[str]


@dataclass(frozen=True)
class _Module:
    about: str
    imports: tuple[str, ...]  # statements, for other packages
    needs: tuple[str, ...]  # other modules of the runtime
    definitions: tuple[_Definition, ...]


@functools.cache
def _module(name: str) -> _Module:
    path = Path(runtime.__file__).parent.joinpath(*name.split(".")).with_suffix(".py")
    source = path.read_text("utf-8")
    tree, lines = ast.parse(source), source.splitlines(keepends=True)
    imports, needs, definitions = [], [], []
    for previous, node in itertools.pairwise(tree.body):
        if isinstance(node, ast.ImportFrom) and node.level:
            other = ".".join([*name.split(".")[: -node.level], node.module or ""])
            if other.startswith(("scm.", "simulator.")):
                needs.append(other)
            else:
                node.level, node.module = 0, _PREFIX + other
                imports.append(ast.unparse(node))
        elif isinstance(node, ast.Import | ast.ImportFrom):
            imports.append(ast.unparse(node))
        else:
            text = "".join(lines[previous.end_lineno : node.end_lineno])
            defines = _defined_by(node)
            definitions.append(_Definition(text, defines, _names_in(node) - defines))
    return _Module(ast.get_docstring(tree) or "", tuple(imports), tuple(needs), tuple(definitions))


def _names_in(*nodes: ast.AST) -> frozenset[str]:
    children = (child for node in nodes for child in ast.walk(node))
    return frozenset(child.id for child in children if isinstance(child, ast.Name))


def _defined_by(node: ast.stmt) -> frozenset[str]:
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return frozenset([node.name])
    assert isinstance(node, ast.Assign | ast.AnnAssign), "the runtime holds only definitions"
    return _names_in(*node.targets) if isinstance(node, ast.Assign) else _names_in(node.target)


@dataclass(frozen=True)
class Embedded:
    """The runtime's text, in two parts: what the network's tables need, and what needs them."""

    imports: str
    before: str
    after: str


def embed(
    modules: Iterable[str],
    wanted: Iterable[str],
    tables: str,
    instead: Mapping[str, str] | None = None,
) -> Embedded:
    """What is ``wanted`` or used by the text ``tables``, from some modules and those they import."""
    instead = instead or {}
    graph: dict[str, list[str]] = {}
    pending = list(modules)
    while pending:
        name = pending.pop(0)
        if name not in graph:
            graph[name] = [
                instead.get(n, n) for n in _module(name).needs if not n.endswith(".network")
            ]
            pending += graph[name]
    order = list(graphlib.TopologicalSorter(graph).static_order())
    owners: dict[str, _Definition] = {}
    for definition in (d for name in order for d in _module(name).definitions):
        assert owners.keys().isdisjoint(definition.defines), (
            f"{set(definition.defines)} is defined twice"
        )
        owners |= dict.fromkeys(definition.defines, definition)
    kept: set[_Definition] = set()
    pending = [*wanted, *re.findall(r"(\w+)\(", tables)]
    while pending:
        found = owners.get(pending.pop())
        if found and found not in kept:
            kept.add(found)
            pending += found.uses
    imports = [
        "from symscm.runtime.arrays import absolute, acos, acosh, asin, asinh, atan, atanh, ceil, cos",
        "from symscm.runtime.arrays import cosh, exp, factorial, floor, log, maximum, minimum, sign",
        "from symscm.runtime.arrays import sin, sinh, sqrt, tan, tanh, where",
        "from symscm.runtime.equations import Equations, Event, Reaction",
        "from symscm.runtime.errors import NoEquilibriumError, SymscmError",
        "from symscm.runtime.interventions import Initial, Reservoir, Scale, Target",
    ]
    before: list[str] = []
    after: list[str] = []
    for name in order:
        module = _module(name)
        if text := "".join(d.text for d in module.definitions if d in kept):
            imports += module.imports
            heading = "".join(
                f"# {line}".rstrip() + "\n" for line in ["-" * 98, *module.about.splitlines()]
            )
            (before if name == "equations" else after).append(f"{heading}\n{text}")
    return Embedded("\n".join(sorted(set(imports))), "\n\n".join(before), "\n\n".join(after))
