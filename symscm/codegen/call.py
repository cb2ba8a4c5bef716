"""The call of the runtime by which scm.py states a mechanism."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import sympy

from symscm.derivation.mechanism import Mechanism, Solver


@dataclass(frozen=True)
class Call:
    """Arguments are SymPy, names, numbers, tuples and dicts."""

    function: str
    arguments: tuple[Any, ...] = ()


def locals_of(mechanism: Mechanism) -> dict[sympy.Symbol, sympy.Expr]:
    named = mechanism.quantities if mechanism.family in ("Binomial", "Multinomial") else ()
    return {q.symbol: q.formula.xreplace(q.intermediates) for q in named}


def call_of(mechanism: Mechanism) -> Call:
    if mechanism.family == "Binomial":
        return Call("Binomial", mechanism.sites[0].arguments)
    if mechanism.solver is Solver.BIRTH_DEATH:
        return Call("BirthDeath", (mechanism.jump,))
    if mechanism.solver is not Solver.FIRST_ORDER:
        return Call("Gaussian")
    moves = {tuple(s and s.name for s in move): rate for move, rate in mechanism.moves.items()}
    if mechanism.family == "Poisson":
        return Call("Poisson", (moves,))
    states = tuple(species.name for species in mechanism.species)
    weights = tuple(locals_of(mechanism)) or Call("stationary", (states, moves))
    return Call("Multinomial", (mechanism.law[0].right.arguments[0], weights))
