"""`after_last_event`: the network that is left once doses, switches and other events have ended."""

from __future__ import annotations

import functools
from collections.abc import Mapping

import sympy
from sympy.core.relational import Relational

from symscm.network import TIME, Network, Reaction
from symscm.queries.modules import check_network
from symscm.queries.worlds import world_of
from symscm.runtime.errors import SymscmError
from symscm.runtime.numerics.last_event import FOREVER


def after_last_event(network: Network) -> Network:
    """The network from its last event or switch in time on, which has the same equilibrium.

    It has no events, and no law that reads time. It begins in the state that the deterministic path
    has then, in whole molecules where the totals allow. A network that has neither is returned as
    it is, and one whose events never end is refused.
    """
    check_network(network)
    if network.variation:
        raise SymscmError("Variation between cells is not derived. Use replace(variation=()).")
    timed = network.events or any(TIME in formula.free_symbols for _, formula in network.formulas())
    return _after_last_event(network) if timed else network


@functools.lru_cache(maxsize=16)
def _after_last_event(network: Network) -> Network:
    world = world_of(network).final
    values = {symbol: float(world.setting.values[symbol.name]) for symbol in network.values}
    changing = set(network.changing)
    fixed = {s: sympy.Float(value) for s, value in values.items() if s not in changing}
    fixed[TIME] = sympy.Float(FOREVER)

    def in_the_end(formula: sympy.Expr) -> sympy.Expr:
        """Conditions on time go first, so that the branch that they choose keeps its symbols."""
        for kinds in ((Relational,), (sympy.Function, sympy.Pow), (sympy.Symbol,)):
            parts = (part for part in formula.atoms(*kinds) if TIME in part.free_symbols)
            known = (part for part in parts if changing.isdisjoint(part.free_symbols))
            formula = formula.xreplace({part: _plain(part.xreplace(fixed)) for part in known})
        return formula

    def each(formulas: Mapping[sympy.Symbol, sympy.Expr]) -> dict[sympy.Symbol, sympy.Expr]:
        return {symbol: in_the_end(formula) for symbol, formula in formulas.items()}

    # What was defined from a value that has moved since keeps the number that it had.
    moved = {s for s, value in values.items() if value != network.values[s]}

    def starting(
        formulas: Mapping[sympy.Symbol, sympy.Expr],
    ) -> dict[sympy.Symbol, sympy.Expr | float]:
        return {
            symbol: values[symbol] if moved & {symbol, *formula.free_symbols} else formula
            for symbol, formula in formulas.items()
        }

    reactions = [
        Reaction(each(r.reactants), each(r.products), in_the_end(r.rate), r.name, r.reversible)
        for r in network.reactions
    ]
    outputs = {s: x for s, x in network.outputs.items() if s.name in world.equations.outputs}
    return network.replace(
        reactions=reactions,
        species=starting(network.species),
        parameters=starting(network.parameters),
        continuous=each(network.continuous),
        outputs=each(outputs),
        events=(),
    )


def _plain(value: sympy.Basic) -> sympy.Basic:
    """A number as the runtime has it, where what underflows is 0."""
    if not value.is_Number:
        return value
    number = float(value)
    return sympy.Integer(int(number)) if number.is_integer() else sympy.Float(number)
