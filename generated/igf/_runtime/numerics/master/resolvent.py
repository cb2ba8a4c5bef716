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
SOLVES_PER_FACTORISING = 30
CALL_WORK = 5_000  # of one product or solve, however few the states
# And of the multilevel iteration, for each transition.
ITERATION_WORK = 600
# Importing the iteration's compiled kernels costs about this much.
KERNEL_WORK = 1e8
# Probability that rounding may create or destroy before the solution is refined.
ROUNDING = 1e-9
# The relative accuracy of an iteration that only has to show where the set must grow.
ROUGH = 0.03


def factorising_work(size: float, cross_section: float) -> float:
    """The dense block of the widest cut, and the many smaller ones."""
    smaller = size * cross_section * min(cross_section, size**0.5) / 10
    return STATE_WORK * size + FILL_WORK * (cross_section**3 + smaller)


class Resolvent:
    """By factorising, or by a multilevel iteration where factors would fill in.

    Neither subtracts probabilities from each other, so the smallest keep their relative accuracy.
    """

    def __init__(
        self, projection: Projection, rate: float, budget: Budget, solves: int = 1
    ) -> None:
        """``solves`` says about how often it will be used, which speaks for factorising."""
        self.projection, self.rate, self.budget = projection, rate, budget
        self.work = factorising_work(projection.size, projection.cross_section)
        self.solving_work = CALL_WORK + self.work / SOLVES_PER_FACTORISING
        iterating = KERNEL_WORK + solves * ITERATION_WORK * projection.inflow.nnz
        self.is_direct = self.work + solves * self.solving_work < iterating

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
            self.budget.spend(self.solving_work)
            times = self.factors.solve(source)
            if abs(times @ loss / source.sum() - 1) < ROUNDING:
                return times.clip(0)
            times, converged = self._refined(times, source, loss)
            if converged:
                return times.clip(0)
            guess = abs(times)
        from .multilevel import iterate  # Numba is slow to import

        return iterate(self.projection.inflow, loss, source, guess, accuracy, self.budget)

    def ahead(self, reward: np.ndarray, stationary: np.ndarray) -> np.ndarray:
        """From each state, the expected reward when the clock rings: the transposed system.

        Its iteration is that of the chain run backwards, which takes the ``stationary`` law.
        """
        if self.is_direct:
            return self.rate * self.factors.solve(reward, "T")
        from .multilevel import TINY, iterate

        weights = np.maximum(stationary, TINY)
        backwards = sparse.diags_array(weights) @ self.projection.inflow.T
        backwards = sparse.csr_array(backwards @ sparse.diags_array(1 / weights))
        loss = np.full(len(weights), self.rate)
        return (
            iterate(backwards, loss, self.rate * weights * reward, weights, ROUGH, self.budget)
            / weights
        )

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
