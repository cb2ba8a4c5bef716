"""Tells whether the mechanisms have been edited."""

import ast
import functools
import hashlib
import inspect
import textwrap
from collections.abc import Callable, Iterable


@functools.cache
def digest(function: Callable | str) -> str:
    """A hash of a function or its source, which comments, docstring and layout do not change."""
    source = function if isinstance(function, str) else inspect.getsource(function)
    (definition,) = ast.parse(textwrap.dedent(source)).body
    if isinstance(definition, ast.FunctionDef) and ast.get_docstring(definition) is not None:
        del definition.body[0]
    return hashlib.sha256(ast.unparse(definition).encode()).hexdigest()[:8]


def combined(digests: Iterable[str]) -> str:
    return hashlib.sha256("".join(digests).encode()).hexdigest()[:8]


def check_unedited(mechanisms: Iterable[Callable], expected: str) -> None:
    """Refuse twin_model, once the mechanisms have left its rate equations behind."""
    if (found := combined(map(digest, mechanisms))) != expected:
        raise ValueError(
            "A mechanism or generative_model was edited, so rate_equations and twin_model are stale. "
            f"Edit rate_equations to match, and then replace {expected!r} in twin_model with {found!r}."
        )
