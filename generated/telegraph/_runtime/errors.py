"""Refusals. Each names the element, the cause and the remedy."""

import difflib
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np

# Where the library is installed, a generated package raises its classes: one `except` serves both.
try:
    from symscm.runtime.exceptions import NoEquilibriumError, SymscmError, SymscmWarning
except ImportError:
    from .exceptions import NoEquilibriumError, SymscmError, SymscmWarning

__all__ = ["NoEquilibriumError", "SymscmError", "SymscmWarning"]


def warn(note: str) -> None:
    warnings.warn(note, SymscmWarning, stacklevel=3)


def unknown_name(name: object, role: str, known: Iterable[str]) -> SymscmError:
    """The refusal for a misspelt name, with the nearest names that exist."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    near = difflib.get_close_matches(str(name).lower(), by_lower_case, n=3)
    if near:
        remedy = f"Did you mean {' or '.join(by_lower_case[match] for match in near)}?"
    else:
        remedy = f"Choose from: {listing(by_lower_case.values())}."
    return SymscmError(f"There is no {role} named {str(name)!r}. {remedy}")


def listing(names: Iterable[object], most: int = 12) -> str:
    """Names for a message, cut short where there are many."""
    texts = [str(name) for name in names]
    more = f" and {len(texts) - most} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + more


def check_count(name: str, value: object) -> None:
    """Refuse a number of runs, draws or threads that is not a positive whole number."""
    if not hasattr(value, "__index__") or value.__index__() < 1:
        raise SymscmError(f"{name} is {value!r}. Give a whole number, 1 or more.")


def random_generator(seed: Any) -> np.random.Generator:
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise SymscmError(
            f"seed is {seed!r}. Give a whole number, 0 or more, or a Generator."
        ) from None
