"""`derive`: find a network's steady state, and derive its laws in the light of it."""

from __future__ import annotations

import functools

import numpy as np

from symscm.derivation import Derivation, SteadyStateSummary, derive_laws
from symscm.network import Network
from symscm.queries.worlds import World, world_of
from symscm.runtime.errors import SymscmError
from symscm.runtime.interventions import Do
from symscm.runtime.numerics.roots import growth_rates
from symscm.runtime.numerics.steady_state import NegativeAmountError
from symscm.runtime.progress import waiting


def derive(network: Network) -> Derivation:
    """Each pool's equilibrium law, with every step. A network with no equilibrium is refused."""
    with waiting("Deriving"):
        return _derivation(network)


@functools.lru_cache(maxsize=16)
def _derivation(network: Network) -> Derivation:
    try:
        return derive_laws(network, _summarise(network, world_of(network)))
    except NegativeAmountError:
        # The exact families stop a reaction that is short of reactants, as the process does.
        derivation = derive_laws(network, SteadyStateSummary())
        if all(block.mechanism.exact for block in derivation.blocks):
            return derivation
        raise


def _summarise(network: Network, world: World) -> SteadyStateSummary:
    steady = world.steady
    jacobian = world.kinetics.flow(steady.amounts).jacobian
    row = {name: at for at, name in enumerate(world.kinetics.species)}
    column_of = {species: column for column, species in enumerate(steady.reduced.independent)}
    relaxation_rates: dict[str, float] = {}
    for pool in network.pools:
        rows = [row[species.name] for species in pool.species]
        own = [at for at in rows if at in column_of]
        link = steady.reduced.link[np.ix_(rows, [column_of[at] for at in own])]
        pace = -growth_rates(jacobian[np.ix_(own, rows)] @ link).max(initial=-np.inf)
        relaxation_rates |= {species.name: float(pace) if own else 0.0 for species in pool.species}
    return SteadyStateSummary(
        world.amounts, relaxation_rates, regulation(network, world), world.notes
    )


def regulation(network: Network, world: World) -> dict[tuple[str, str], int]:
    """Whether a little more of each parent speeds or slows the making of its child.

    It is judged at equilibrium, or without one at a state where every species is present.
    """
    equations = world.equations
    reactions = {reaction.name: reaction for reaction in equations.reactions}
    pool_of = {species: pool for pool in network.pools for species in pool.species}
    state = dict(world.setting.values)
    for name in equations.changing:
        state[name] = np.float64(world.amounts[name]) if world.settles else state[name] + 1
    signs = {}
    for pool in network.pools:
        steps = [reactions[r.name] for r in pool.reactions if pool.species[0] in r.change]
        for parent in pool.parents:
            level, drifts, source = state[parent.name], [], pool_of.get(parent)
            for state[parent.name] in (level * 1.01 + 1e-30, level):
                drifts.append([r.change[pool.name] * equations.apply(r.rate, state) for r in steps])
            sign = int(np.sign(np.nansum(np.subtract(drifts[0], drifts[1]))))
            # The off state of a switch rises when its on state, which names the node, falls.
            flipped = source and source.is_closed_first_order and source.species[1:] == (parent,)
            signs[source.name if source else parent.name, pool.name] = -sign if flipped else sign
    return signs


def derivation_for(network: Network, do: Do | None = None) -> Derivation:
    """The laws that a query under ``do`` runs: those of `derive`, wherever it has an answer.

    The laws are symbolic, so they hold under ``do`` even where the network alone has no equilibrium.
    """
    try:
        return _derivation(network)
    except SymscmError:
        return _without_steady_state(network)


@functools.lru_cache(maxsize=16)
def _without_steady_state(network: Network) -> Derivation:
    return derive_laws(network, SteadyStateSummary())
