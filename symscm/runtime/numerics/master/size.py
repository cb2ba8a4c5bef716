"""About how many states an equilibrium takes, before any is enumerated."""

import math
from collections.abc import Sequence

import numpy as np

from ..kinetics import Kinetics
from ..lyapunov import lyapunov
from ..steady_state import SteadyState
from .chain import Chain
from .landmarks import landmarks_of

# The standard deviations that the default tolerances take, for one world and for two.
RADII = (7.5, 6.0)
# The states along a direction of which the rate equations say nothing, unless a total bounds it.
UNKNOWN_WIDTH = 80
# With more directions than this, two states along each would be too many.
MOST_DIRECTIONS = 30

Rest = tuple[Kinetics, SteadyState | None]  # a world, and where its rate equations settle


def estimated_states(chain: Chain) -> float:
    """About how many states the chain's equilibrium takes.

    It can be ten times off where counts are far from Gaussian, and is low where cells move between
    stable states.
    """
    worlds = [landmarks_of(chain, world) for world in range(min(len(chain.settings), 2))]
    return states_around([(each.kinetics, each.steady) for each in worlds if each.chain.size])


def states_around(worlds: Sequence[Rest]) -> float:
    """The lattice points in the ellipsoid of the linear noise approximation of one or two worlds."""
    settled = [(k, steady) for k, steady in worlds if steady and not steady.depends_on_path]
    directions = [_directions(kinetics) for kinetics, _ in worlds]
    if sum(map(len, directions)) > MOST_DIRECTIONS:
        return math.inf
    if len(settled) < len(worlds):
        return math.prod(
            _widths(k)[own].prod() for (k, _), own in zip(worlds, directions, strict=True)
        )
    if not worlds:
        return 1.0
    covariance = _covariance(settled)
    size, radius = len(covariance), RADII[len(worlds) - 1]
    ball = math.pi ** (size / 2) / math.gamma(size / 2 + 1)
    diameter = radius * ball ** (1 / max(size, 1))  # of the cube that has the ball's volume
    ranges, count = [], 1.0
    for (kinetics, steady), own in zip(settled, directions, strict=True):
        ranges += list(_totals(kinetics)[steady.reduced.independent] + 1)
        # A species that is absent at the steady state can be made once fluctuations pass a threshold.
        dormant = [at for at in own if steady.peaks[at] < 1e-6 * steady.peaks.max()]
        count *= _widths(kinetics)[dormant].prod()
    for at in range(size):  # each direction, given those before it
        variance = max(covariance[at, at], 0)
        count *= min(diameter * math.sqrt(variance) + 1, ranges[at])
        if variance > 1e-9:
            covariance = covariance - np.outer(covariance[at], covariance[at]) / variance
    return count


def _directions(kinetics: Kinetics) -> np.ndarray:
    """The species that vary independently, if every reaction fires."""
    every = np.ones(len(kinetics.parts.reactions), bool)
    return kinetics.reduced(every, kinetics.start).independent


def _totals(kinetics: Kinetics) -> np.ndarray:
    """For each species, the least conserved total that it is part of; infinite if there is none."""
    totals = np.full(len(kinetics.species), math.inf)
    for members in kinetics.parts.totals:
        totals[members] = np.minimum(totals[members], kinetics.start[members].sum())
    return totals


def _widths(kinetics: Kinetics) -> np.ndarray:
    return np.minimum(_totals(kinetics) + 1, np.maximum(UNKNOWN_WIDTH, kinetics.start.max() / 2))


def _covariance(worlds: Sequence[tuple[Kinetics, SteadyState]]) -> np.ndarray:
    """Of the independent species of all worlds, which share each reaction's clock."""
    names = list(dict.fromkeys(r.name for kinetics, _ in worlds for r in kinetics.parts.reactions))
    drifts, effects, rates = [], [], []
    for kinetics, steady in worlds:
        flow = kinetics.flow(steady.amounts)
        columns = np.eye(len(names))[[names.index(r.name) for r in kinetics.parts.reactions]]
        changes = kinetics.effect(flow.route, kinetics.parts.drift.matrix.toarray())
        drifts.append(steady.reduced.jacobian(flow.jacobian))
        effects.append(changes[steady.reduced.independent] @ columns)
        rates.append(abs(flow.rates) @ columns)

    def between(first: int, second: int) -> np.ndarray:
        noise = effects[first] * np.minimum(rates[first], rates[second]) @ effects[second].T
        return lyapunov(drifts[first], noise, drifts[second])

    places = range(len(worlds))
    return np.block([[between(first, second) for second in places] for first in places])
