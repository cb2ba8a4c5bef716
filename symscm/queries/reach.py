"""What an intervention can and cannot reach."""

from __future__ import annotations

import functools
from collections import defaultdict

from symscm.queries.worlds import World


def reached(factual: World, other: World, later: bool = False) -> set[str]:
    """The species that can differ between two worlds which share every random clock.

    An intervention that begins ``later`` can matter even where it restates the initial state.
    """
    equations, first, second = factual.equations, factual.setting, other.setting
    found = {name for name in equations.values if first.values[name] != second.values[name]}
    found |= (first.held ^ second.held) | (first.pushed ^ second.pushed)
    found |= {name for name, action in other.do.items() if later and factual.do.get(name) != action}
    pinned = (first.held & second.held) - found
    onward: dict[str, set[str]] = defaultdict(set)
    for reaction in equations.reactions:
        for name in (*equations.reads(reaction.rate), *reaction.needs):
            onward[name].update(reaction.change)
    for event in equations.events:
        for law in (event.trigger, *event.assignments.values()):
            for name in equations.reads(law):
                onward[name].update(event.assignments)
    for pool in equations.pools:  # a held state passes molecules on
        for name in pool if not (first.pushed | second.pushed).isdisjoint(pool) else ():
            onward[name].update(pool)
    pending = list(found)
    while pending:
        new = onward[pending.pop()] - found - (pinned - first.pushed)
        found |= new
        pending += new
    return (found - pinned) & set(equations.species)


@functools.lru_cache(maxsize=64)
def moved_names(factual: World, other: World, timed: bool) -> set[str]:
    """The species and outputs that can differ between the two worlds."""
    equations, species = factual.equations, reached(factual, other, timed)
    before, after = factual.setting.values, other.setting.values
    sources = species | {name for name in equations.values if before[name] != after[name]}
    return species | {
        name for name, law in equations.outputs.items() if sources & {*equations.reads(law)}
    }
