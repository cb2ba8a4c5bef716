"""Twins of observed cells, where each world fits in memory but their pairs do not.

Run backwards, a stationary chain is a chain again, with the rate p(y) q(y, x) / p(x) from x to y. So
the master equation of the factual world alone gives exact draws of a cell's past, however rare the
cell is. The other world then follows that past: it keeps each event with
probability min(1, a'/a), and adds events at rate (a' - a)+.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .basins import basins_of
from .distribution import Distribution
from .limits import Budget
from .long_run import Equilibrium
from .projection import Projection
from .resolvent import Resolvent

# The past is followed until this little of the probability remembers how it began.
FORGOTTEN = 2e-3
TYPICAL_MEMORY, LONGEST_MEMORY = 12, 300  # relaxation times
# The work of one event, and what each reaction adds to it.
EVENT_WORK, REACTION_WORK = 12, 2


def memory_of(
    projection: Projection, settled: np.ndarray, start: np.ndarray, rate: float, budget: Budget
) -> float:
    """A time after which the chain has all but forgotten where it began; infinite if that is long.

    Cells begin at ``start``, and in the upper half of the ``settled`` ones along each species. They
    are followed by implicit steps of 1/rate, which forget more slowly than the chain itself.
    """
    probes = {b"": start}
    for row in projection.states:
        upper = row > row @ settled
        if upper @ settled > FORGOTTEN and (~upper).tobytes() not in probes:
            probes[upper.tobytes()] = settled * upper / (upper @ settled)
    resolvent, most = Resolvent(projection, rate, budget, TYPICAL_MEMORY * len(probes)), 1
    for probe in probes.values():
        steps = 0
        while (probe - settled).clip(0).sum() > FORGOTTEN:
            if (steps := steps + 1) > LONGEST_MEMORY:
                return np.inf
            probe = rate * resolvent.solve(probe, probe + settled, FORGOTTEN / 10)
        most = max(most, steps)
    return most / rate


def lasting_basins(
    found: Equilibrium, rate: float, budget: Budget
) -> tuple[np.ndarray, np.ndarray, float]:
    """For a chain that remembers its basin for long, and may forget all else soon.

    Returns:
        Each basin's likeliest state and its share of the cells, and the longest memory within one.
    """
    basin_of, places = basins_of(found, budget), np.arange(found.projection.size)
    shares = np.bincount(basin_of, found.probabilities)
    basins = np.flatnonzero(shares > FORGOTTEN / len(shares))
    centres, memory = [], 0.0 if len(basins) > 1 else np.inf
    for basin in basins:
        settled = found.probabilities * (basin_of == basin) / shares[basin]
        centres.append(settled.argmax())
        if memory < np.inf:
            start = (places == centres[-1]).astype(float)
            memory = max(memory, memory_of(found.projection, settled, start, rate, budget))
    return np.array(centres), shares[basins] / shares[basins].sum(), memory


@dataclass(frozen=True, eq=False)
class Histories:
    """Two worlds, each solved alone.

    Attributes:
        factual: At its equilibrium.
        other: Covers the states that the other world passes through.
        entries: Where the other world begins, by (basin, factual state); -1 if uncovered.
        shares: Of the twins, in each of those basins.
        duration: How far back the other world begins.
    """

    factual: Distribution
    other: Distribution
    entries: np.ndarray
    shares: np.ndarray
    duration: float

    @property
    def work(self) -> float:
        """Of one draw."""
        worlds = (self.factual, self.other)
        rate = max(world.probabilities @ world.projection.exit_rates for world in worlds)
        reactions = len(self.factual.chain.reactions)
        return rate * self.duration * (EVENT_WORK + REACTION_WORK * reactions)

    def twins(self, ends: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, float]:
        """For cells in the factual states ``ends``, the states of their twins, and the error."""
        from .replay import Tables, follow_pasts  # Numba is slow to import

        factual, other = self.factual.projection, self.other.projection
        own, others = (each.chain.by_reaction(each.states) for each in (factual, other))
        names = list(own | others)
        rates, back_rates = np.zeros((2, factual.size, len(names)))
        other_rates = np.zeros((other.size, len(names)))
        origins, targets = (
            np.tile(np.arange(n)[:, None], len(names)) for n in (factual.size, other.size)
        )
        probabilities = np.append(self.factual.probabilities, 0)
        for name, (rate, step) in own.items():
            at = names.index(name)
            rates[:, at], origins[:, at] = rate, factual.locate(factual.states - step)
            flux = probabilities[origins[:, at]] * rate[origins[:, at]]
            np.divide(flux, probabilities[:-1], out=back_rates[:, at], where=probabilities[:-1] > 0)
        for name, (rate, step) in others.items():
            at = names.index(name)
            other_rates[:, at], targets[:, at] = rate, other.locate(other.states + step)
        basin_of = random.choice(len(self.shares), ends.shape, p=self.shares)
        twins, lost, totals = np.empty(ends.shape, int), 0, back_rates.cumsum(1)
        for basin, entries in enumerate(self.entries):
            tables, marks = (
                Tables(totals, origins, rates, entries, other_rates, targets),
                basin_of == basin,
            )
            twins[marks], missed = follow_pasts(ends[marks], self.duration, tables, random)
            lost += missed
        error = FORGOTTEN + self.factual.error + lost / (lost + ends.size)
        return twins, error
