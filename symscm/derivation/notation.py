"""The steps of a derivation as data, and the notation that SymPy lacks."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import sympy

from symscm.network import Reaction


class Notation(sympy.Function):
    """A piece of mathematics that is only shown. Its templates take the printed arguments."""

    text = latex = ""
    is_commutative = True

    def _sympystr(self, printer: Any) -> str:
        return self.text.format(*map(printer._print, self.args))

    def _latex(self, printer: Any, exp: str | None = None) -> str:
        shown = self.latex.format(*map(printer._print, self.args))
        return shown if exp is None else rf"\left({shown}\right)^{{{exp}}}"


class Expected(Notation):
    text, latex = "E[{}(t)]", r"\mathbb{{E}}[{}(t)]"


class Start(Notation):
    text, latex = "{}(0)", "{}(0)"


class Change(Notation):
    text, latex = "d/dt {}", r"\frac{{d}}{{dt}}\,{}"


class InTheEnd(Notation):
    text, latex = "lim {}", r"\lim_{{t\to\infty}}{}"


class Root(Notation):
    """A species' amount where the rate equations rest."""

    text, latex = "root({})", r"{{{}}}^{{*}}"


class Theta(Notation):
    text, latex = "theta({})", r"\theta({})"


class Weight(Notation):
    text, latex = "w({})", "w({})"


class Gain(Notation):
    text, latex = "up({})", r"h^{{+}}({})"


class Loss(Notation):
    text, latex = "down({})", r"h^{{-}}({})"


class Chance(Notation):
    text, latex = "p({})", "p({})"


class NoiseOf(Notation):
    text, latex = "N({})", "N_{{{}}}"


class Quantile(Notation):
    text, latex = "F^-1(Phi(N({0})))", r"F_{{{0}}}^{{-1}}\bigl(\Phi(N_{{{0}}})\bigr)"


class Spread(Notation):
    """A square root. SymPy's own would spend long on the sign of its argument."""

    text, latex = "sqrt({})", r"\sqrt{{{}}}"


class Mixed(Notation):
    text, latex = "{} + L N", "{} + L N"


class Distribution(Notation):
    """A named law with its parameters. The first argument is the name, as a sympy Str."""

    def _sympystr(self, printer: Any) -> str:
        return f"{self.args[0].name}({', '.join(map(printer._print, self.args[1:]))})"

    def _latex(self, printer: Any, exp: str | None = None) -> str:
        parameters = ", ".join(map(printer._print, self.args[1:]))
        return rf"\operatorname{{{self.args[0].name}}}\left({parameters}\right)"


def distribution(name: str, *parameters: Any) -> Distribution:
    return Distribution(sympy.core.symbol.Str(name), *parameters, evaluate=False)


@dataclass(frozen=True)
class Line:
    """One displayed relation. The relation is "=", "~" (has the law) or ":" (has the hazard)."""

    left: sympy.Basic | Reaction
    right: sympy.Basic
    relation: str = "="


@dataclass(frozen=True)
class Step:
    """One step: what is done and assumed, in words, and what comes of it."""

    title: str
    text: str
    lines: tuple[Line, ...] = ()
    flowing: bool = False  # whether the lines are short, and set side by side
