"""What a family of laws is given, and what it returns."""

from __future__ import annotations

import enum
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


Formulas = Mapping[sympy.Symbol, sympy.Expr]  # in order: each may read the symbols before it
Moves = Mapping[tuple[Any, Any], sympy.Expr]  # by (from, to); None is outside the pool


class Solver(enum.Enum):
    """A numerical law, which works from the reactions and needs no closed form."""

    FIRST_ORDER = "first_order"  # Multinomial or Poisson, from the linear system of ``moves``
    BIRTH_DEATH = "birth_death"  # a table of the chain that moves by ``jump``
    MASTER = "master"  # the block's master equation, or Gaussian where its states are too many
    GAUSSIAN = "gaussian"  # the linear noise approximation at the root


@dataclass(frozen=True)
class Quantity:
    """A named closed form, such as theta_K2. Its name is also the label of its equation.

    Attributes:
        symbol: Its name, which nothing else in the network or the derivation has.
        formula: In its intermediates, parents, parameters, totals and earlier quantities.
        meaning: A phrase that says what it is, without a full stop.
        intermediates: Parts of the formula, whose names hold within this quantity alone.
    """

    symbol: sympy.Symbol
    formula: sympy.Expr
    meaning: str
    intermediates: Formulas = field(default_factory=dict)


@dataclass(frozen=True)
class Site:
    """One draw from a named distribution.

    Attributes:
        variable: A species, or an auxiliary variable that is not among the mechanism's species.
        distribution: The name of a class of ``pyro.distributions``.
        arguments: Its positional arguments, in quantities, totals and the earlier sites' variables.
    """

    variable: sympy.Symbol
    distribution: str
    arguments: tuple[sympy.Expr, ...]


@dataclass(frozen=True)
class Mechanism:
    """The law of a pool, or of several pools together, given its parents.

    Attributes:
        family: The name of the law.
        species: All that it determines.
        exact: Whether it is the process's own law while the parents are constant.
        mean: Each species' mean, given the parents.
        solver: The numerical law. It serves where there are no ``sites``, where a condition fails,
            and where an intervention holds some of the species.
        quantities: The closed forms that the sites read.
        sites: The draws in order, each given those before it. Empty without a closed form.
        dependents: The species that follow from the totals and the others.
        conditions: What the sites assume of the parameters and totals, as SymPy relations.
        root: Where the rate equations rest, given the parents: intermediates, then each species.
            None where that has no short closed form.
        theta: The chance that a molecule is in each state, where molecules are independent.
        moves: The rates of single molecules, for ``Solver.FIRST_ORDER``.
        jump: The change of each species in one step up, for ``Solver.BIRTH_DEATH``.
        parts: Where several pools share this law, the mechanism of each with the others held still.
    """

    family: str
    species: tuple[sympy.Symbol, ...]
    exact: bool  # while the parents are constant
    steps: tuple[Step, ...]
    law: tuple[Line, ...]  # the result, in short
    mean: Mapping[sympy.Symbol, sympy.Expr]
    call: Call
    solver: Solver
    quantities: tuple[Quantity, ...] = ()
    sites: tuple[Site, ...] = ()
    dependents: Formulas = field(default_factory=dict)
    conditions: tuple[sympy.Rel, ...] = ()
    root: Formulas | None = None
    moves: Moves = field(default_factory=dict)
    jump: tuple[int, ...] = ()
    parts: tuple[Mechanism, ...] = ()
    theta: Mapping[sympy.Symbol, sympy.Expr] = field(default_factory=dict)
    locals: Mapping[sympy.Symbol, sympy.Expr] = field(default_factory=dict)  # what the call names
    reads_reactions: bool = False  # whether scm.py needs its rate laws at run time

    @property
    def label(self) -> str:
        """The label of the equation that states this law."""
        return f"law of {self.species[0].name}"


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
