"""How long simulating takes. It is counted, not timed, so every machine decides alike."""

from collections.abc import Sequence

from ...equations import Equations
from ...questions.worlds import World

# Nominal seconds for an event, fitted to the simulator's benchmark: a part for the step, a part for
# each rate that lanes evaluate, and the cost in the tree, which holds for any large network.
STEP_SECONDS, RATE_SECONDS, TREE_SECONDS = 3e-9, 4e-10, 5e-8


def seconds_for_event(equations: Equations) -> float:
    return min(STEP_SECONDS + RATE_SECONDS * len(equations.reactions), TREE_SECONDS)


def seconds_for_run(worlds: Sequence[World], until: float | None = None) -> float:
    """Of one run of coupled worlds; by default, until their rate equations are at rest."""
    until = max(world.burn_in for world in worlds) if until is None else until
    events = sum(world.events_until(until) for world in worlds)
    return max(events, 1) * seconds_for_event(worlds[0].equations)
