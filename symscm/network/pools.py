"""Pools, the sets of species that net stoichiometry joins, and the totals that they conserve."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import sympy
from sympy.polys.matrices import DomainMatrix

from symscm.network.algebra import per_molecule
from symscm.network.elements import Reaction
from symscm.runtime.equations import Equations
from symscm.runtime.moieties import moiety_weights


@dataclass(frozen=True)
class Transition:
    """One molecule changes state. A source or target of None is the world outside the pool."""

    source: sympy.Symbol | None
    target: sympy.Symbol | None
    rate: sympy.Expr  # of each molecule in the source; from outside, of arrivals
    reaction: Reaction


@dataclass(frozen=True, eq=False)
class Pool:
    """Species and the one-way reactions that change them, the most plentiful species last."""

    species: tuple[sympy.Symbol, ...]
    reactions: tuple[Reaction, ...]
    parents: tuple[sympy.Symbol, ...]  # the other species that its reactions read or need

    @property
    def name(self) -> str:
        return str(self.species[0].name)

    @property
    def continuous(self) -> bool:
        """Whether this is one continuous variable, which has a derivative and no noise."""
        return self.reactions[0].continuous

    def change(self, reaction: Reaction) -> list[sympy.Expr]:
        return [reaction.change.get(species, sympy.S.Zero) for species in self.species]

    @cached_property
    def conservation(self) -> dict[sympy.Symbol, sympy.Expr]:
        """Each conserved sum, under the one species that it alone contains."""
        rows = {row for reaction in self.reactions for row in _directions(self.change(reaction))}
        matrix = DomainMatrix([list(row) for row in rows], (len(rows), len(self.species)), sympy.QQ)
        reduced, pivots = matrix.to_sparse().rref()
        weights = reduced.to_Matrix()
        return {
            species: species
            - sum(weights[row, at] * self.species[pivot] for row, pivot in enumerate(pivots))
            for at, species in enumerate(self.species)
            if at not in pivots
        }

    @cached_property
    def moieties(self) -> list[set[sympy.Symbol]]:
        """The species of each smallest conserved total whose weights are all positive."""
        symbols = {symbol.name: symbol for symbol in self.species}
        conserved = [
            {symbol.name: float(weight) for symbol, weight in law.as_coefficients_dict().items()}
            for law in self.conservation.values()
        ]
        totals = Equations(list(symbols), (), {}, (), pools=(), conserved=conserved)
        return [{symbols[name] for name in weights} for weights in moiety_weights(totals)]

    @cached_property
    def transitions(self) -> tuple[Transition, ...] | None:
        """The moves of single molecules, or None unless each molecule moves independently."""
        moves = []
        for reaction in self.reactions:
            if reaction.continuous or reaction.stoichiometry_symbols:
                return None
            steps = {s: step for s, step in reaction.change.items() if s in self.species}
            source = next((s for s, step in steps.items() if step == -1), None)
            target = next((s for s, step in steps.items() if step == 1), None)
            needed = {s: n for s, n in reaction.reactants.items() if s in self.species}
            if steps.keys() - {source, target} or needed != ({source: 1} if source else {}):
                return None
            if source:
                rate = per_molecule(reaction.rate, source, self.species)
            else:
                constant = reaction.rate.free_symbols.isdisjoint(self.species)
                rate = reaction.rate if constant else None
            if rate is None:
                return None
            moves.append(Transition(source, target, rate, reaction))
        return tuple(moves)

    @cached_property
    def is_closed_first_order(self) -> bool:
        moves = self.transitions
        return moves is not None and all(move.source and move.target for move in moves)


def _directions(change: Sequence[sympy.Expr]) -> Iterator[tuple[object, ...]]:
    """Vectors of numbers that span a change, whatever values its formulas take."""
    if all(step.is_Number for step in change):
        yield tuple(map(_fraction, change))
        return
    terms = [step.as_coefficients_dict() for step in change]
    for factor in {factor for term in terms for factor in term}:
        yield tuple(_fraction(term.get(factor, sympy.S.Zero)) for term in terms)


def _fraction(step: sympy.Expr) -> object:
    """A stoichiometry as it was typed, so that 0.1 + 0.2 balances 0.3."""
    return sympy.QQ.convert(step if step.is_Rational else sympy.Rational(f"{step:.12g}"))


def find_pools(
    species: Sequence[sympy.Symbol],
    changing: Sequence[sympy.Symbol],
    reactions: Sequence[Reaction],
    amounts: Mapping[sympy.Symbol, float],
    pool_order: Sequence[str] = (),
) -> tuple[Pool, ...]:
    """The pools, in the order in which the network lists their species.

    ``amounts`` may lack a species that starts at a symbol, which then counts as the most plentiful.
    ``pool_order`` has the names of the species in another order to keep within each pool.
    """
    from networkx.utils import UnionFind  # slow to import, and a cached simulator needs no pools

    position = {symbol: at for at, symbol in enumerate(species)}
    joined = UnionFind(changing)
    mobile = set(changing)
    changed = [[s for s in reaction.change if s in mobile] for reaction in reactions]
    for group in changed:
        joined.union(*group)
    acting: dict[sympy.Symbol, list[Reaction]] = {}
    regulators = set()
    for reaction, group in zip(reactions, changed, strict=True):
        if group:
            acting.setdefault(joined[group[0]], []).append(reaction)
            read = reaction.rate.free_symbols & mobile
            regulators |= {s for s in read if joined[s] != joined[group[0]]}
    kept = {name: at for at, name in enumerate(pool_order)}
    pools = []
    for members in sorted(joined.to_sets(), key=lambda group: min(position[s] for s in group)):
        # The last species follow from the totals, so the active forms go first.
        order = sorted(
            members, key=lambda s: (s not in regulators, amounts.get(s, math.inf), position[s])
        )
        order.sort(key=lambda s: kept.get(s.name, len(kept)))
        own = acting[joined[order[0]]]
        read = {s for r in own for s in r.rate.free_symbols | mobile.intersection(r.reactants)}
        read |= {s for reaction in own for s in reaction.stoichiometry_symbols}
        parents = sorted((s for s in read - members if s in position), key=position.__getitem__)
        pools.append(Pool(tuple(order), tuple(own), tuple(parents)))
    return tuple(pools)
