"""The rate equations of a block and their root, as the derivation shows them."""

from __future__ import annotations

from collections.abc import Sequence

from symscm.derivation.context import Context, drift
from symscm.derivation.document import Equation, Equations
from symscm.derivation.mechanism import Formulas
from symscm.derivation.notation import Generic, Joined, Line
from symscm.network import Pool

_RATE_OF_CHANGE = Generic(r"\frac{\mathrm{d}}{\mathrm{d}t} \,")


def rate_equations(pools: Sequence[Pool], context: Context) -> Equations:
    """One for each species that does not follow from the totals."""
    rows = (
        Line(Joined((_RATE_OF_CHANGE, species)), drift(pool, species))
        for pool in pools
        for species in pool.species
        if species not in pool.conservation
    )
    return Equations(tuple(map(Equation, rows)))


def root_working(root: Formulas, dependents: Formulas, context: Context) -> Equations:
    """The root, with a symbol of its own for each species' amount there."""
    at_rest = {s: context.names.symbol("rho", s) for s in root if s in context.changing}
    rows = (
        Line(at_rest.get(symbol, symbol), formula.xreplace(at_rest))
        for symbol, formula in root.items()
        if symbol not in dependents
    )
    return Equations(tuple(map(Equation, rows)))
