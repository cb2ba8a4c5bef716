"""Solves (rate I - Q') u = source, where Q is the generator of a projection.

u is the expected time in each state, until the set is left or a clock of that rate rings.
"""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from .limits import Budget
from .projection import Projection

# Measured work of factorising, for each state and for the cube of the cross section.
STATE_WORK, FILL_WORK = 600, 1.5
# And of the multilevel iteration, for each transition.
ITERATION_WORK = 600
# Importing the iteration's compiled kernels costs about this much.
KERNEL_WORK = 1e8
# Probability that rounding may create or destroy before the solution is refined.
ROUNDING = 1e-9


def factorising_work(size: float, cross_section: float) -> float:
    return size * (STATE_WORK + FILL_WORK * cross_section * min(cross_section, size**0.5) / 10) + (
        FILL_WORK * cross_section**3
    )


def iterating_work(transitions: float) -> float:
    return KERNEL_WORK + ITERATION_WORK * transitions


class Resolvent:
    """By factorising, or by a multilevel iteration where factors would fill in.

    Neither subtracts probabilities from each other, so the smallest keep their relative accuracy.
    """

    def __init__(self, projection: Projection, rate: float, budget: Budget) -> None:
        self.projection, self.rate, self.budget = projection, rate, budget
        self.work = factorising_work(projection.size, projection.cross_section)
        self.is_direct = self.work < iterating_work(projection.inflow.nnz)

    @cached_property
    def factors(self) -> Any:
        from scipy.sparse.linalg import splu

        self.budget.spend(self.work)
        diagonal = sparse.diags_array(self.projection.exit_rates + self.rate)
        matrix = sparse.csc_array(diagonal - self.projection.inflow)
        # The matrix is diagonally dominant, and pivoting would spoil the tails.
        return splu(matrix, "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True})

    def solve(self, source: np.ndarray, guess: np.ndarray, accuracy: float) -> np.ndarray:
        """``guess`` need only have the right shape; ``accuracy`` is relative, state by state."""
        loss = self.projection.leak + self.rate
        if self.is_direct:
            times = self.factors.solve(source)
            if abs(times @ loss / source.sum() - 1) < ROUNDING:
                return times.clip(0)
            times, converged = self._refined(times, source, loss)
            if converged:
                return times.clip(0)
            guess = abs(times)
        from .multilevel import iterate  # Numba is slow to import

        return iterate(self.projection.inflow, loss, source, guess, accuracy, self.budget)

    def _refined(
        self, times: np.ndarray, source: np.ndarray, loss: np.ndarray
    ) -> tuple[np.ndarray, bool]:
        """A fast reaction's rate leaves few digits of a slow one on the diagonal: restore them."""
        inflow = self.projection.inflow.astype(np.longdouble)
        outflow = inflow.sum(0) + loss
        for _ in range(4):
            wide = times.astype(np.longdouble)
            change = self.factors.solve((source + inflow @ wide - outflow * wide).astype(float))
            times = times + change
            if abs(change).sum() < ROUNDING**0.5 * times.sum():
                return times, True
        return times, False
