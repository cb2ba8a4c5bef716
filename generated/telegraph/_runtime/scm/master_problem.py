"""A block's master equation, for any numbers of its parents and rates."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from ..equations import CLOCK, Equations
from ..numerics import master
from ..observations import Observations
from ..setting import Setting
from .solver import Solver, read_by

STEP = 1e-4  # relative, of the central differences that give gradients
REMEMBERED = 128  # solutions, of up to some megabytes each


@dataclass(frozen=True)
class Problem:
    """A block's master equation, but for its numbers."""

    equations: Equations  # of the block alone
    names: tuple[str, ...]  # whose numbers make a case: the block's species, then all that it reads
    held: frozenset[str]
    pushed: frozenset[str]

    def setting(self, case: tuple[float, ...]) -> Setting:
        values = {CLOCK: 0.0, **dict(zip(self.names, case, strict=True))}
        return Setting({name: np.float64(x) for name, x in values.items()}, self.held, self.pushed)

    def solved(self, case: tuple[float, ...], seen: Observations | None) -> master.Equilibrium:
        chain = master.Chain(self.equations, [self.setting(case)], self.equations.changing)
        return master.equilibrium(chain, seen, tolerance=None if seen else master.FINE_TOLERANCE)

    def derivatives(
        self,
        case: tuple[float, ...],
        solution: master.Equilibrium,
        statistic: Callable[[master.Equilibrium], np.ndarray],
    ) -> np.ndarray:
        """Of a statistic of the solution, by each number that the block reads, along a last axis."""
        first = len(self.equations.changing)
        slopes = np.zeros((*statistic(solution).shape, len(case) - first))
        for at, number in enumerate(case[first:], first):
            step = STEP * (abs(number) or STEP)
            ends = number + step, number - step if number else 0.0  # a rate cannot go below 0
            cases = ((*case[:at], end, *case[at + 1 :]) for end in ends)
            above, below = (statistic(solution.under([self.setting(each)])) for each in cases)
            slopes[..., at - first] = (above - below) / (ends[0] - ends[1])
        return slopes


_part = functools.lru_cache(maxsize=256)(Equations.part)
remembered_solution = functools.lru_cache(maxsize=REMEMBERED)(Problem.solved)


def problem_of(solver: Solver) -> Problem:
    names = (*solver.species, *read_by(solver.equations, solver.species))
    pushed = solver.setting.pushed.intersection(solver.species)
    return Problem(_part(solver.equations, solver.species), names, frozenset(solver.held), pushed)


def linear_term(numbers: Tensor, slopes: Tensor, amounts: int) -> Tensor:
    """Zero, with a gradient of ``slopes``, as (..., number), in all but the first ``amounts`` numbers.

    Those are whole molecules, which have no derivative: the gradient in them is NaN.
    """
    moved = numbers - numbers.detach()
    return (slopes * moved[..., amounts:]).sum(-1) + (moved[..., :amounts] ** 2).sum(-1).sqrt()
