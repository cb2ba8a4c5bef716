"""Reads a reaction that is marked reversible as the one-way steps that really fire."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

import sympy

from symscm.network.algebra import ZERO, evaluate, linear_slope, vanishes
from symscm.network.elements import TIME, Reaction
from symscm.runtime.errors import SymscmError

Values = Mapping[sympy.Symbol, float]


def one_way_steps(
    reactions: Sequence[Reaction], changing: Collection[sympy.Symbol], values: Values
) -> list[Reaction]:
    """Split each net rate into its two directions; a net rate would lose their noise."""
    steps = []
    for reaction in reactions:
        name, reactants, products = reaction.name, reaction.reactants, reaction.products
        forward, backward = reaction.rate, ZERO
        if reaction.reversible:
            forward, backward = _signed_parts(reaction.rate, changing, values)
        if (
            backward != 0
            and _runs_backwards(reaction, backward, changing)
            and not _stops_at_a_total(reaction, reactions, changing, values)
        ):
            steps.append(Reaction(reactants, products, forward, name))
            steps.append(Reaction(products, reactants, backward, f"{name} reversed"))
        elif reaction.reversible:
            steps.append(Reaction(reactants, products, reaction.rate, name))
        else:
            steps.append(reaction)
    return steps


def _signed_parts(
    law: sympy.Expr, changing: Collection[sympy.Symbol], values: Values
) -> tuple[sympy.Expr, sympy.Expr]:
    """Two parts with ``law == first - second``. A constant such as 1 - dose is kept whole."""
    if law.free_symbols <= values.keys() and law.free_symbols.isdisjoint(changing):
        try:
            return (ZERO, -law) if evaluate(law, values, "A rate") < 0 else (law, ZERO)
        except SymscmError:
            return law, ZERO  # whoever evaluates the whole law names its reaction
    if law.is_Add and TIME not in law.free_symbols and law.free_symbols.isdisjoint(changing):
        return law, ZERO  # a constant with no number is taken to be positive
    if not (law.is_Add or law.is_Mul):
        return law, ZERO
    parts = [_signed_parts(argument, changing, values) for argument in law.args]
    if law.is_Add:
        return sympy.Add(*(plus for plus, _ in parts)), sympy.Add(*(minus for _, minus in parts))
    if sum(plus != 0 and minus != 0 for plus, minus in parts) > 1:
        return law, ZERO  # a product of differences is no forward minus backward
    plus, minus = parts[0]
    for up, down in parts[1:]:
        plus, minus = plus * up + minus * down, plus * down + minus * up
    return plus, minus


def _runs_backwards(
    reaction: Reaction, backward: sympy.Expr, changing: Collection[sympy.Symbol]
) -> bool:
    """A true reverse step needs a product and no reactant. Other negative terms only inhibit."""
    moved = [species for species in reaction.change if species in changing]
    used = [species for species in moved if _uses_up(reaction, species)]
    made = [species for species in moved if species not in used]
    needs_product = not made or any(vanishes(backward, species) for species in made)
    return needs_product and not any(vanishes(backward, species) for species in used)


def _uses_up(reaction: Reaction, species: sympy.Symbol) -> bool:
    step = reaction.change[species]
    return species not in reaction.products if step.free_symbols else bool(step < 0)


def _stops_at_a_total(
    reaction: Reaction,
    reactions: Sequence[Reaction],
    changing: Collection[sympy.Symbol],
    values: Values,
) -> bool:
    """Whether this is the paper's hazard a*(T - Y), which the counts can never turn negative."""
    if reaction.reactants or list(reaction.products.values()) != [1]:
        return False
    (species,) = reaction.products
    _, factor = reaction.rate.as_independent(species, as_Add=False)
    steepness = linear_slope(factor, species)
    if steepness is None or steepness == 0 or factor == reaction.rate and not factor.is_Add:
        return False
    total = -factor.xreplace({species: ZERO}) / steepness
    if TIME in total.free_symbols or not total.free_symbols.isdisjoint(changing):
        return False
    others = [r for r in reactions if r is not reaction and species in r.change]
    if not others or not all(_uses_up(other, species) for other in others):
        return False
    # k1 - k2*Y, with no factor outside a bracket, is how people write an exchange.
    if factor == reaction.rate and steepness != -1:
        return False
    if not total.free_symbols <= values.keys():
        return True  # a total with no number is taken to be whole
    ceiling = evaluate(total, values, f"The count at which {reaction} stops")
    return abs(ceiling - round(ceiling)) < 1e-9 and values.get(species, 0) <= ceiling
