"""Generated packages, imported as users import them."""

import functools
import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import sympy

import symscm
from symscm.codegen.importing import COPIED_RUNTIME, LIBRARY_RUNTIME

_FOLDER = tempfile.TemporaryDirectory(prefix="symscm-packages-")


def network_named(example):
    """A bundled network, or "double": one protein with two sites of phosphorylation."""
    if example != "double":
        return symscm.load(example)
    plain, once, twice, add, remove = sympy.symbols("K Kp Kpp add remove")
    steps = [(plain, once, add), (once, twice, add), (twice, once, remove), (once, plain, remove)]
    reactions = [symscm.Reaction(old, new, rate * old) for old, new, rate in steps]
    return symscm.Network("double", reactions, {plain: 300, once: 0, twice: 0}, {add: 1, remove: 2})


@functools.cache
def generated(example):
    """The package of a bundled network or of "double", which tests must not change."""
    return symscm.generate(network_named(example), _FOLDER.name)


@functools.cache
def alone(example):
    """pyro_model.py of a bundled network, copied out of its package."""
    path = shutil.copy(
        generated(example) / "pyro_model.py", Path(_FOLDER.name, f"{example}_alone.py")
    )
    spec = importlib.util.spec_from_file_location(f"{example}_alone", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def import_file(path):
    """A module of the generated package that holds ``path``. Each folder is a package of its own."""
    name = f"generated_{abs(hash(path.parent))}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path.with_name("__init__.py"))
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    return importlib.import_module(f"{name}.{path.stem}")


def on_the_librarys_runtime(package):
    """The package with its imports turned to the library, whose loops are compiled already.

    Each copy of the runtime compiles its own, which takes seconds.
    """
    for path in package.glob("*.py"):
        source = path.read_text("utf-8")
        path.write_text(
            source.replace(f"from {COPIED_RUNTIME}", f"from {LIBRARY_RUNTIME}"), "utf-8"
        )
    return package


def python(code, *, cwd=None, **environment):
    """What some code prints in a process of its own."""
    done = subprocess.run(
        [sys.executable, "-c", code],
        cwd=cwd,
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def without(*modules):
    """A first line for ``python``, after which these modules are not installed."""
    return f"import sys; sys.modules.update(dict.fromkeys({modules!r}))\n"
