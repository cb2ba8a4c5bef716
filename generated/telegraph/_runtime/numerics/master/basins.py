"""Which stable state each observed cell belongs to."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ...observations import Observations
from .chain import Chain
from .distribution import Start, start_at
from .landmarks import landmarks_of
from .limits import Budget, Limits
from .long_run import Equilibrium, equilibrium
from .resolvent import Resolvent

# The weight of a stable state that the initial state does not lead to. Where a cell shows that it
# is there, any weight serves; where it could be in either, the state that runs reach prevails.
UNREACHED = 1e-6
# Relaxation times in which cells from a stable state fill its basin, and few of them leave it.
SPREADING = 30
# A state is in no basin if it is this many times likelier than those cells make it, as extinction is.
UNEXPLAINED = 10
LASTING = 1e-2  # a state that keeps less of its probability in one more pass is only passed through
LEAST_SHARE = 1e-3  # of a cell's posterior, for a basin to count


def equilibrium_of_cells(
    chain: Chain, seen: Observations, tolerance: float, limits: Limits
) -> Equilibrium:
    """One world's equilibrium, in which a cell may also be in a stable state that no run reaches."""
    world = landmarks_of(chain)
    if world.forgets_start:
        return equilibrium(chain, seen, None, tolerance, limits)
    states = np.concatenate([chain.initial, world.stable_states], 1)
    weights = np.array([1, *np.full(states.shape[1] - 1, UNREACHED)])
    found = equilibrium(chain, seen, Start(states, weights).merged(), tolerance, limits)
    if found.passes == 1:
        return found
    # States that are only passed through hold no cell, unless they lie around a stable state.
    probabilities, budget = found.probabilities, Budget(limits, chain.subject)
    lasting = found.from_source(probabilities, budget) > LASTING * probabilities
    probabilities = probabilities * lasting
    if world.stable_states.size:
        stable = found.projection.spread(*start_at(world.stable_states))
        probabilities += UNREACHED * found.from_source(stable, budget)
    return replace(found, probabilities=probabilities / probabilities.sum())


def by_basin(
    found: Equilibrium, seen: Observations, budget: Budget
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The cells that are in the same basins, and the probabilities of the states given those basins."""
    basin_of = basins_of(found, budget)
    if not basin_of.any():
        yield np.arange(seen.cells), found.probabilities
        return
    matching, basins = found.matching(seen), range(basin_of.max() + 1)
    logs = [matching.log_likelihood(found.probabilities * (basin_of == at)) for at in basins]
    likely = logs >= np.max(logs, 0) + np.log(LEAST_SHARE)
    for own in np.unique(likely.T, axis=0):
        probabilities = found.probabilities * own[basin_of]
        yield np.flatnonzero((own == likely.T).all(1)), probabilities / probabilities.sum()


def basins_of(found: Equilibrium, budget: Budget) -> np.ndarray:
    """For each state, the stable state whose cells visit it most. The last number stands for none."""
    projection, world = found.projection, landmarks_of(found.chain)
    if world.forgets_start:
        return np.zeros(projection.size, int)
    resolvent, visits = Resolvent(projection, world.relaxation_rate / SPREADING, budget), []
    for place in projection.locate(world.stable_states):
        source = (np.arange(projection.size) == place).astype(float)
        times = resolvent.solve(source, found.probabilities, 1e-3)
        visits.append(times * (found.probabilities[place] / times[place]))
    # Cells that leave the set of states are missed at its edge, but in all of these alike.
    return np.argmax([*visits, found.probabilities / UNEXPLAINED], 0)
