"""The notation that SymPy lacks."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import sympy


class Root(sympy.Function):
    """A species' amount where the rate equations rest, for want of a closed form."""

    is_commutative = True

    def _sympystr(self, printer: Any) -> str:
        return f"root({printer._print(self.args[0])})"

    def _latex(self, printer: Any, exp: str | None = None) -> str:
        shown = rf"\operatorname{{root}}({printer._print(self.args[0])})"
        return shown if exp is None else f"{shown}^{{{exp}}}"


@dataclass(frozen=True)
class Generic:
    """Mathematics that is the same for every model, in LaTeX.

    Each single letter in it is the derivation's own, and is marked where the model uses it too.
    """

    source: str


@dataclass(frozen=True)
class Applied:
    """A function or a distribution with its arguments. A string is the name of a distribution."""

    function: str | sympy.Symbol | Generic
    arguments: tuple[Math, ...]


@dataclass(frozen=True)
class Joined:
    """Pieces of mathematics, one after the other."""

    pieces: tuple[Math, ...]


@dataclass(frozen=True)
class Line:
    """One relation: "=", or "~" for "has the law"."""

    left: Math
    right: Math
    relation: str = "="


Math = Any  # SymPy, a Reaction, or one of the classes above


def applied(function: str | sympy.Symbol | Generic, *arguments: Math) -> Math:
    return Applied(function, arguments) if arguments else function


def follows(variables: tuple[sympy.Symbol, ...], distribution: str, *arguments: Math) -> Line:
    """The statement that some variables have a law."""
    return Line(vector(variables), Applied(distribution, arguments), "~")


def vector(entries: tuple[Math, ...], most: int = 5) -> Math:
    """One entry as it is, or several in brackets, with dots for those in the middle of many."""
    if len(entries) == 1:
        return entries[0]
    if len(entries) > most:
        entries = (*entries[:2], Generic(r"\dots"), entries[-1])
    return Applied(Generic(""), entries)
