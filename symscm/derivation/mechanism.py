"""What a family of laws is given, and what it returns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import sympy

from symscm.derivation.notation import Change, Expected, Line, NoiseOf, Quantile, Spread, Step
from symscm.network import Network, Pool, Reaction
from symscm.network.algebra import fresh_name, stops_below


@dataclass(frozen=True)
class Call:
    """A call of the runtime in scm.py. Arguments are SymPy, names, numbers, tuples and dicts."""

    function: str
    arguments: tuple[Any, ...] = ()


@dataclass(frozen=True)
class Mechanism:
    """The law of a pool, or of the pools in a loop, given its parents."""

    family: str
    species: tuple[sympy.Symbol, ...]
    exact: bool  # while the parents are constant
    steps: tuple[Step, ...]
    law: tuple[Line, ...]  # the result, in short
    mean: Mapping[sympy.Symbol, sympy.Expr]
    call: Call
    theta: Mapping[sympy.Symbol, sympy.Expr] = field(default_factory=dict)
    locals: Mapping[sympy.Symbol, sympy.Expr] = field(default_factory=dict)  # what the call names
    reads_reactions: bool = False  # whether scm.py needs its rate laws at run time


@dataclass
class Context:
    """The network, its equilibrium where the rate equations have one, and the totals named so far."""

    network: Network
    equilibrium: Mapping[sympy.Symbol, float]
    totals: dict[sympy.Symbol, sympy.Expr] = field(default_factory=dict)  # of initial amounts

    @cached_property
    def names(self) -> set[str]:
        return {s.name for s in (*self.network.values, *self.network.outputs)}

    @cached_property
    def changing(self) -> set[sympy.Symbol]:
        return set(self.network.changing)

    def symbol(self, name: str) -> sympy.Symbol:
        """A symbol that the network does not use."""
        return sympy.Symbol(fresh_name(name, self.names))

    def total(self, pool: Pool, dependent: sympy.Symbol) -> sympy.Symbol:
        owner = pool.name if len(pool.conservation) == 1 else dependent.name
        total = self.symbol(f"T_{owner}")
        self.totals[total] = pool.conservation[dependent]
        return total

    def eliminated(self, pool: Pool) -> dict[sympy.Symbol, sympy.Expr]:
        """The species that follow from the totals, in terms of the others."""
        return {s: self.total(pool, s) - (law - s) for s, law in pool.conservation.items()}

    def readiness(self, reaction: Reaction, ignoring: Sequence[sympy.Symbol] = ()) -> sympy.Expr:
        """1 while the reaction has its reactants and 0 otherwise, where the law does not see to that."""
        conditions = [
            sympy.GreaterThan(species, count, evaluate=False)
            for species, count in reaction.reactants.items()
            if species in self.changing
            and species not in ignoring
            and not stops_below(reaction.rate, species, count)
        ]
        return (
            sympy.Piecewise((1, sympy.And(*conditions)), (0, True)) if conditions else sympy.S.One
        )

    def moves(self, pool: Pool) -> dict[tuple[Any, Any], sympy.Expr]:
        """The total rate of one molecule from each state to each other; None is outside."""
        rates: dict[tuple[Any, Any], sympy.Expr] = {}
        for move in pool.transitions or ():
            rate = move.rate * self.readiness(move.reaction, pool.species)
            rates[move.source, move.target] = rates.get((move.source, move.target), 0) + rate
        return rates


def drift(pool: Pool, species: sympy.Symbol, context: Context | None = None) -> sympy.Expr:
    """The right side of a species' rate equation; with a context, parents may be short too."""
    return sympy.Add(
        *(
            r.change[species] * r.rate * (context.readiness(r, pool.species) if context else 1)
            for r in pool.reactions
            if species in r.change
        )
    )


def expectation_step(
    pool: Pool, context: Context, species: Sequence[sympy.Symbol], known: Mapping
) -> Step:
    expected = {s: Expected(s) for s in pool.species}
    return Step(
        "Expectation ODE",
        "The hazards are linear in the pool's own counts, so with the parents held still the "
        "master equation gives a closed equation for the expectation.",
        tuple(
            Line(Change(expected[s]), drift(pool, s, context).xreplace(known).xreplace(expected))
            for s in species
        ),
    )


def assignment_step(
    species: sympy.Symbol, mean: sympy.Expr, variance: sympy.Expr, text: str = ""
) -> Step:
    return Step(
        "Structural assignment",
        f"{text} The noise N is standard normal. The first form inverts the distribution function "
        "F "
        "and is the quantile method; the second is its Gaussian approximation.".strip(),
        (
            Line(species, Quantile(species)),
            Line(species, mean + NoiseOf(species) * Spread(variance)),
        ),
    )
