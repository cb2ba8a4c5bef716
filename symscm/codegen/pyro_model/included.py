"""The helpers that are written whole into pyro_model.py. They are read as text, so torch is not needed."""

from __future__ import annotations

import ast
import functools
from dataclasses import dataclass
from pathlib import Path

from symscm import runtime

_FOLDER = Path(runtime.__file__).parent / "scm" / "included"


@dataclass(frozen=True)
class Helper:
    """One module of runtime/scm/included."""

    imports: list[str]
    body: str
    names: frozenset[str]  # all that it defines or imports


@functools.cache
def helper(name: str) -> Helper:
    text = (_FOLDER / f"{name}.py").read_text("utf-8")
    module = ast.parse(text)
    imports = [node for node in module.body if isinstance(node, ast.Import | ast.ImportFrom)]
    names = {alias.asname or alias.name for node in imports for alias in node.names}
    for node in module.body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            names.add(node.name)
        elif isinstance(node, ast.Assign):
            names.update(map(ast.unparse, node.targets))
    return Helper(
        imports=[ast.unparse(node) for node in imports if not getattr(node, "level", 0)],
        body="\n".join(text.splitlines()[imports[-1].end_lineno :]).strip(),
        names=frozenset(names),
    )


def helper_names() -> set[str]:
    """What a name of the model must not hide."""
    files = (path.stem for path in _FOLDER.glob("[a-z]*.py"))
    return {name for file in files for name in helper(file).names}
