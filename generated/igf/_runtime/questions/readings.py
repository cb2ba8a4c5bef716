"""Measured quantities under the linear noise approximation."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from scipy import special

from ..numerics.equilibrium import named_amounts
from ..observations import Observations
from .draws import alike_rows
from .worlds import World

REDUNDANT = 1e-9  # a reading with less of its variance left, given earlier ones, adds nothing


class Readings:
    """Some species and outputs of a world as linear functions of its fluctuations, with noise."""

    def __init__(self, world: World, names: Sequence[str], noise: Sequence[float]) -> None:
        self.world, self.names, self.noise = world, list(names), np.array(noise, dtype=float)
        linear = world.linear
        row = {name: at for at, name in enumerate(world.kinetics.species)}
        if all(name in row for name in names):
            rows = [row[name] for name in names]
            self.mean, self.gradient = linear.mean[rows], linear.link[rows]
        else:
            self.mean, self.gradient = linear.linearised(self.at)
        intrinsic = self.gradient @ linear.covariance @ self.gradient.T
        self.covariance = intrinsic + np.diag(self.noise**2)

    def at(self, states: np.ndarray) -> np.ndarray:
        """The readings without noise, from (..., species) to (..., reading)."""
        named = named_amounts(self.world.equations, self.world.setting, states)
        return np.stack([np.broadcast_to(named[n], states.shape[:-1]) for n in self.names], -1)

    @cached_property
    def whitening(self) -> np.ndarray:
        """From deviations to independent standard scores, as (score, reading).

        A reading that follows from earlier ones, as by conservation, has no score.
        """
        rows = np.zeros((len(self.names), len(self.names)))
        for at, variance in enumerate(self.covariance.diagonal()):
            loadings = rows[:at] @ self.covariance[:, at]
            own = variance - loadings @ loadings
            if own > REDUNDANT * variance > 0:
                rows[at] = -loadings @ rows[:at]
                rows[at, at] = 1
                rows[at] /= np.sqrt(own)
        self._log_scale = np.log(rows.diagonal()[rows.diagonal() > 0]).sum()
        return rows[rows.diagonal() > 0]

    def scores(self, values: np.ndarray) -> np.ndarray:
        """From (cell, reading) to (cell, score)."""
        return (values - self.mean) @ self.whitening.T

    def contradicted(self, values: np.ndarray) -> np.ndarray:
        """Where a reading differs from something that never fluctuates, as (cell, reading)."""
        counts = np.isin(self.names, self.world.equations.changing) & (not self.world.uncountable)
        slack = 1e-6 * abs(self.mean) + 0.5 * counts
        return (self.covariance.diagonal() <= 0) & (abs(values - self.mean) > slack)

    def log_density(self, values: np.ndarray) -> np.ndarray:
        """Of each cell."""
        scores = self.scores(values)
        density = self._log_scale - ((scores**2).sum(-1) + scores.shape[1] * np.log(2 * np.pi)) / 2
        return np.where(self.contradicted(values).any(-1), -np.inf, density)

    def tail_probability(self, values: np.ndarray) -> np.ndarray:
        """For each cell, the chance of readings that are at least as unlikely."""
        scores = self.scores(values)
        chance = special.chdtrc(max(scores.shape[1], 1), (scores**2).sum(-1))
        return np.where(self.contradicted(values).any(-1), 0, chance)


def by_pattern(
    world: World, seen: Observations
) -> Iterator[tuple[np.ndarray, Readings, np.ndarray]]:
    """The cells that have the same readings, the law of those, and their values as (cell, reading)."""
    inputs = set(world.equations.inputs)
    names = [name for name in seen.values if name not in inputs]
    table = seen.table(names)
    for cells in alike_rows(np.isnan(table)):
        present = np.flatnonzero(~np.isnan(table[cells[0]]))
        own = [names[at] for at in present]
        yield (
            cells,
            Readings(world, own, [seen.noise[n] for n in own]),
            table[np.ix_(cells, present)],
        )
