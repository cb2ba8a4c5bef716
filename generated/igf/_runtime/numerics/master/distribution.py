"""A distribution on the states of a chain."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...observations import Observations
from .chain import Chain
from .matching import Matching
from .projection import Projection, keys_of


class Start(NamedTuple):
    """Where a chain begins: states as (row, state), and their probabilities."""

    states: np.ndarray
    probabilities: np.ndarray

    def merged(self) -> "Start":
        """The same, with each state once and a total of 1."""
        _, first, group = np.unique(keys_of(self.states), True, True)
        weights = np.bincount(group, self.probabilities)
        return Start(self.states[:, first], weights / weights.sum())


def start_at(states: np.ndarray) -> Start:
    """Each of the states with the same probability."""
    return Start(states, np.ones(states.shape[1])).merged()


@dataclass(frozen=True, eq=False)
class Distribution:
    """The solution of a master equation.

    Attributes:
        projection: The states that matter.
        probabilities: Of each of them, with a total of 1.
        error: The most that the probability of any event is off. It holds also after conditioning
            on a cell that the solve was told of.
    """

    projection: Projection
    probabilities: np.ndarray
    error: float

    @property
    def chain(self) -> Chain:
        return self.projection.chain

    @property
    def states(self) -> np.ndarray:
        """By (row, state); ``chain.rows`` names the rows."""
        return self.projection.states

    def amounts(self, world: int = 0) -> dict[str, np.ndarray]:
        """Each species and output that the chain follows, as (state,)."""
        return self.chain.amounts(self.states, world)

    def matching(self, seen: Observations) -> Matching:
        """Cells of the first world, laid over the states."""
        return Matching(self.amounts(), seen, self.projection.size)

    def log_likelihood(self, seen: Observations) -> np.ndarray:
        """Of each cell, with hidden species summed out; -inf for one that is impossible."""
        return self.matching(seen).log_likelihood(self.probabilities)
