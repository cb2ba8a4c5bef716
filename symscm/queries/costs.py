"""How much simulating a question takes. It is counted, not timed, so every machine decides alike."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import sympy

from symscm.network import Network
from symscm.network.algebra import size
from symscm.queries.worlds import World

BUDGET = 2e10  # what a default query aims at: a few seconds
TREE_EVENT_COST = 200  # in a large network, whatever its size


def cost_of_run(worlds: Sequence[World], until: float | None = None) -> float:
    """In evaluations of a mass-action law; by default, until the worlds are at equilibrium."""
    until = max(world.burn_in for world in worlds) if until is None else until
    events = sum(world.events_until(until) for world in worlds)
    return max(events, 1) * _cost_of_event(worlds[0].network)


@functools.lru_cache(maxsize=64)
def _cost_of_event(network: Network) -> float:
    changing, cost = set(network.changing), 10.0
    for step in network.steps[:TREE_EVENT_COST]:
        calls = [power for power in step.rate.atoms(sympy.Pow) if not power.exp.is_Integer]
        calls += step.rate.atoms(sympy.exp, sympy.log)
        slow = sum(not changing.isdisjoint(call.free_symbols) for call in calls)
        cost += 0.85 + size(step.rate) / 25 + 15 * slow
    return min(cost, TREE_EVENT_COST)
