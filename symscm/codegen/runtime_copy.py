"""Chooses the modules of the runtime that a generated package needs. They are copied as they are."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from symscm import runtime

FOLDER = "_runtime"
_HOME = Path(runtime.__file__).parent
_RELATIVE_IMPORT = re.compile(r"^ *from (\.+)([\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
_FOUND_AT_RUN_TIME = [_HOME / "methods"]  # nothing imports these folders' modules by name


def runtime_sources(generated: Iterable[str]) -> dict[str, str]:
    """By path within the package, every module that the generated sources import, at any remove."""
    pending = [
        path
        for source in generated
        for dots, module, names in _RELATIVE_IMPORT.findall(source)
        if module.split(".")[0] == FOLDER
        for path in _files(_HOME, module.split(".")[1:], names)
    ]
    sources: dict[Path, str] = {}
    while pending:
        path = pending.pop()
        if path in sources:
            continue
        sources[path] = path.read_text("utf-8")
        for dots, module, names in _RELATIVE_IMPORT.findall(sources[path]):
            pending += _files(path.parents[len(dots) - 1], module.split("."), names)
        if path.parent in _FOUND_AT_RUN_TIME:
            pending += [*path.parent.glob("*.py"), *path.parent.glob("*/__init__.py")]
    return {f"{FOLDER}/{p.relative_to(_HOME).as_posix()}": sources[p] for p in sorted(sources)}


def _files(base: Path, module: list[str], names: str) -> Iterator[Path]:
    """The files that one import statement runs: its packages, its module, and modules that it names."""
    places = [base.joinpath(*module[:depth]) for depth in range(len(module) + 1)]
    places += [places[-1] / name for name in re.findall(r"\w+", names) if name.islower()]
    for place in places:
        file = place / "__init__.py" if place.is_dir() else place.with_suffix(".py")
        if file.is_file():
            yield file
