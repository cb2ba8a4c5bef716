"""Imports generated code for the library's own queries, from the user's private cache."""

from __future__ import annotations

import importlib.util
import sys
import threading
from collections.abc import Callable
from types import ModuleType

from symscm.runtime import errors
from symscm.runtime.resources import waiting
from symscm.storage import cache_folder, write_whole

_IMPORTING = threading.RLock()


def import_generated(key: str, source: Callable[[], str]) -> ModuleType:
    """The module for a key that names its content. ``source`` is called only on a cache miss."""
    name = f"symscm_{key}"
    with _IMPORTING:
        if name not in sys.modules:
            path = cache_folder() / f"{name}.py"
            if not path.exists():
                with waiting("Generating code"):
                    write_whole(path, source().encode())
            spec = importlib.util.spec_from_file_location(name, path)
            assert spec and spec.loader
            module = sys.modules[name] = importlib.util.module_from_spec(spec)
            try:
                with waiting("Loading generated code"):
                    spec.loader.exec_module(module)
            except BaseException:
                del sys.modules[name]
                raise
            # A standalone file has its own copies of the errors; here it raises the library's.
            vars(module).update(
                SymscmError=errors.SymscmError, NoEquilibriumError=errors.NoEquilibriumError
            )
        return sys.modules[name]
