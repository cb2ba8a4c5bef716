"""The kernel for small networks: many trajectories advance side by side, with no branches."""

import functools
import itertools
from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic

from symscm.runtime.arrays import maximum, where
from symscm.runtime.equations import Reaction
from symscm.runtime.simulator.network import EQUATIONS
from symscm.runtime.simulator.step import (
    FIRED_ROW,
    Column,
    World,
    emit_step,
    propensity,
    run_events,
    tick,
)
from symscm.runtime.simulator.tracing import Traced, fma

LANES = 32
VECTOR = 8  # lanes in one instruction; a processor with shorter vectors takes several
LONGEST_BURST = 64


def _effect(reaction: Reaction) -> tuple:
    """Sorts reactions so that those with the same effect, or on the same species, are neighbours."""
    return sorted(reaction.change), sorted(reaction.change.items())


def lane_step(column: Column, worlds: int, listing: bool) -> float:
    """One step of the direct method. Two worlds share each reaction's clock."""
    order = sorted(range(len(EQUATIONS.reactions)), key=lambda at: _effect(EQUATIONS.reactions[at]))
    reactions = [EQUATIONS.reactions[at] for at in order]
    busy, sound = run_events(column, worlds)
    states = [World(column, index) for index in range(worlds)]
    rates = [[propensity(reaction, world) for reaction in reactions] for world in states]
    for rate in itertools.chain(*rates):
        if not (rate.never_negative if isinstance(rate, Traced) else rate >= 0) or worlds > 1:
            sound = (rate >= 0) & sound
    shares = [functools.reduce(maximum, pair) for pair in zip(*rates, strict=True)]
    edges = list(itertools.accumulate(shares or [0.0]))
    place = tick(column, worlds, edges[-1], sound, busy)
    below = [place < edge for edge in edges]
    for world, own in zip(states, rates, strict=True):
        # Within a reaction's share of the total, a world fires below its own rate.
        fires = [place < edge + rate for edge, rate in zip([0.0, *edges], own, strict=False)]
        pick = functools.cache(functools.partial(_pick, below, fires if worlds > 1 else None))
        for name in EQUATIONS.changing:
            steps = [reaction.change.get(name, 0) for reaction in reactions]
            sense = next((1 if step > 0 else -1 for step in steps if step), 1)
            change = pick(tuple(sense * step for step in steps))  # partners share one pick
            world[name] = fma(change if sense > 0 else -change, world["free", name], world[name])
    if listing:
        column[FIRED_ROW] = _pick(below, None, tuple(at + 1 for at in order)) - 1
    return 0.0


def _pick(below: list[Traced], fires: list[Traced] | None, steps: tuple[float, ...]) -> Any:
    """The step of the reaction that fired, as a chain of selections."""
    picked: Any = 0.0
    for at in reversed(range(len(steps))):
        following = steps[at + 1] if at + 1 < len(steps) else 0
        if fires and steps[at]:
            picked = where(below[at], where(fires[at], steps[at], 0.0), picked)
        elif steps[at] != following:
            picked = where(below[at], steps[at], picked)
    return picked


@intrinsic(prefer_literal=True)
def step_vector(typing_context: Any, state: Any, lane: Any, worlds: Any, listing: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(state)(context, builder, arguments[0]).data
        step = functools.partial(
            lane_step, worlds=worlds.literal_value, listing=listing.literal_value
        )
        emit_step(builder, builder.gep(data, [arguments[1]], inbounds=True), VECTOR, LANES, step)

    return numba.void(state, numba.intp, worlds, listing), generate


def kernel_workspace(worlds: int) -> Any:
    return np.zeros(0)


@numba.njit(inline="always")
def begin_run(state: np.ndarray, workspace: Any, worlds: int) -> None:
    """Lanes keep nothing beside their state."""


@numba.njit(inline="always")
def advance(
    state: np.ndarray, workspace: Any, used: int, steps: int, worlds: int, listing: bool
) -> None:
    """Take some steps in the first ``used`` lanes."""
    for _ in range(steps):
        for lane in range(0, used, VECTOR):
            step_vector(state, lane, worlds, listing)
