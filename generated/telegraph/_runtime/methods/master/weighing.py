"""How likely observed cells are at one world's equilibrium."""

import functools
from dataclasses import replace

import numpy as np
from scipy import special

from ...numerics.master import Chain, Equilibrium, Limits
from ...numerics.master.basins import equilibrium_of_cells
from ...numerics.master.size import estimated_states
from ...observations import Observations
from ...questions.worlds import World
from .solving import Request, readings_of

TOLERANCE = 1e-3  # relative, of a likelihood; explanations differ by far more
# Each explanation that is tried makes most cells absurd. Where states are many, the search for them
# ends at this probability, which no prior makes up for.
RAREST, FEW_STATES = 1e-16, 1_000
# Most explanations that are tried multiply a rate many times. They have the most states, and need no
# solve: no cell is this many standard deviations below so many molecules, unless it is extinct.
PLENTIFUL, FAR = 100, 9
# Nor is an explanation followed that takes this many times the states of the model as it stands.
MORE_STATES, LEAST_LIMIT = 15, 30_000
SIMULATED_READINGS = 400


def log_likelihood(world: World, seen: Observations) -> np.ndarray:
    """Of each cell; -inf where it is too small to matter."""
    if world.near is not None and _far_below(world, seen).all():
        return np.full(seen.cells, -np.inf)
    return _log_likelihood(_request(world, seen))


def _far_below(world: World, seen: Observations) -> np.ndarray:
    """Marks the cells with a small part of what the only stable state has of a plentiful species."""
    marks = np.zeros(seen.cells, bool)
    if not world.settles or world.steady.depends_on_path or world.other_states:
        return marks
    for name, amount, sd in zip(
        world.kinetics.species, world.linear.root, world.linear.sd, strict=True
    ):
        if name in seen.values and amount > PLENTIFUL:
            values, spread = seen.values[name], np.hypot(sd, seen.noise[name])
            marks |= (values > 0) & (values < min(amount / 3, amount - FAR * spread))
    return marks


@functools.lru_cache(maxsize=1024)
def _log_likelihood(request: Request) -> np.ndarray:
    return _solve(request).log_likelihood(request.seen)


def tail_probability(world: World, seen: Observations) -> np.ndarray:
    """For each cell, the chance of readings that are at least as unlikely.

    With measurement noise it is approximate: the log likelihood is given a chi-squared shape.
    """
    found, tails = _solve(_request(world, seen)), np.empty(seen.cells)
    matching = found.matching(seen)
    logs = matching.log_likelihood(found.probabilities)
    for cells, noisy, class_of, _ in matching.patterns:
        if noisy:
            present = [name for name, x in seen.values.items() if not np.isnan(x[cells[0]])]
            typical = _simulated_logs(found, {name: seen.noise[name] for name in present})
            degrees = max(2 * typical.var(), 1)
            tails[cells] = special.chdtrc(
                degrees, (degrees + 2 * (typical.mean() - logs[cells])).clip(0)
            )
        else:
            masses = np.sort(np.bincount(class_of, found.probabilities))
            places = masses.searchsorted(np.exp(logs[cells]) * (1 + 1e-9), "right")
            tails[cells] = np.append(0, masses.cumsum())[places]
    return tails


def _simulated_logs(found: Equilibrium, noise: dict[str, float]) -> np.ndarray:
    """The log likelihoods of cells from the distribution itself, read with this noise by name."""
    random = np.random.default_rng(0)  # fixed, so that a cell always gets the same verdict
    states = random.choice(found.projection.size, SIMULATED_READINGS, p=found.probabilities)
    amounts = found.amounts()
    values = {name: random.normal(amounts[name][states], sd) for name, sd in noise.items()}
    return found.log_likelihood(Observations(SIMULATED_READINGS, values, noise))


def _request(world: World, seen: Observations) -> Request:
    return Request((world,), None, None, frozenset(), readings_of(seen), seen, Limits())


@functools.lru_cache(maxsize=4)
def _solve(request: Request) -> Equilibrium:
    chain = request.chain()
    limits = Limits() if estimated_states(chain) < FEW_STATES else Limits(rarest=RAREST)
    if (near := request.worlds[0].near) is not None:
        states = MORE_STATES * estimated_states(Chain(near.equations, [near.setting]))
        limits = replace(limits, states=min(max(states, LEAST_LIMIT), limits.states))
    return equilibrium_of_cells(chain, request.seen, TOLERANCE, limits)
