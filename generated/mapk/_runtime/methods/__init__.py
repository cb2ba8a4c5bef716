"""The ways to answer a question. Each is a module here whose ``METHOD`` follows protocol.py."""

import functools
import importlib
import pkgutil
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .protocol import Method


@functools.cache
def method_names() -> tuple[str, ...]:
    """Every value of ``method=``. It imports nothing, so that --help is instant."""
    found = {module.name for module in pkgutil.iter_modules(__path__)}
    return ("auto", *sorted(found - {"auto", "protocol"}))


@functools.cache
def method_named(name: str) -> "Method":
    return importlib.import_module(f"{__name__}.{name}").METHOD
