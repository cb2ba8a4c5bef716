"""A cell that was seen at equilibrium starts, in both worlds, from the stable state it was seen in."""

import functools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..interventions import restarted
from ..numerics.stable_states import has_one_state
from ..observations import Observations
from .question import Question
from .readings import Readings
from .worlds import World

# By how much, in chi-squared, another stable state must fit better than the one that the start leads
# to. It is odds of a thousand. Short of that, a method weighs the states by their real chances.
DECISIVE = 14.0


def by_stable_state(question: Question) -> Iterator[tuple[np.ndarray, Question]]:
    """The cells of each stable state, with a factual world that starts there."""
    factual, cells = question.factual, np.arange(question.seen.cells)
    if question.by_run or question.seen.is_empty or not factual.settles or not factual.other_states:
        yield cells, question
    else:
        worlds = [factual, *from_other_states(factual)]
        state_of = likeliest_state(worlds, question.seen)
        for state in np.unique(state_of):
            own, world = cells[state_of == state], worlds[state]
            # Where the initial state cannot have led to the cell, `start=0` still means that state.
            yield own, replace(question.about(own), worlds=(world, *question.worlds[1:]))


def settled_worlds(question: Question) -> tuple[World, ...]:
    """The worlds for a method that knows steady states only, with the cells' history in them."""
    if len(question.worlds) == 1 or not question.continues or not question.factual.settles:
        return question.worlds
    return question.factual, _continued(question.factual, question.counterfactual)


@functools.lru_cache(maxsize=64)
def _continued(factual: World, other: World) -> World:
    if other.actions == factual.actions:
        return factual
    return _started_at(other, factual, factual.steady.amounts)


@functools.lru_cache(maxsize=16)
def from_other_states(world: World) -> list[World]:
    return [_started_at(world, world, state) for state in world.other_states]


def _started_at(world: World, earlier: World, state: np.ndarray) -> World:
    whole = earlier.lattice.nearest(state[:, None, None].copy())[:, 0, 0]
    amounts = dict(zip(world.equations.changing, whole, strict=True))
    setting = restarted(world.equations, world.setting, world.actions, earlier.actions, amounts)
    return replace(
        world, setting=setting, near=world.near if has_one_state(world.equations) else None
    )


def likeliest_state(worlds: list[World], seen: Observations) -> np.ndarray:
    """For each cell, the position of the world whose steady state explains it best."""
    names = [name for name in seen.values if name not in worlds[0].equations.inputs]
    readings = [Readings(world, names, [seen.noise[name] for name in names]) for world in worlds]
    means = np.array([each.mean for each in readings])[:, None]
    variances = np.array([each.covariance.diagonal() for each in readings])[:, None]
    if worlds[0].uncountable:  # these are no molecules, so their noise says nothing: go by distance
        variances = 0 * variances
    # A reading may have any unit, so the gap between the states sets its least spread.
    variances = variances + (np.ptp(means, axis=0) / 100) ** 2 + (1e-6 * means) ** 2 + 1e-200
    misfits = (seen.table(names) - means) ** 2 / variances + np.log(variances)
    misfits = np.nansum(misfits, axis=-1)
    misfits[1:] += DECISIVE
    return misfits.argmin(0)
