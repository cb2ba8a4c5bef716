"""Blocks of few molecules, from their master equation."""

import functools
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from ..arrays import stack
from ..equations import Equations
from ..expressions import COMPARISONS, STEP_FUNCTIONS
from ..numerics import master
from .assignments import Assignment, Fixed, tensor
from .gaussian import Gaussian
from .marginal import Marginal
from .master_problem import linear_term, problem_of, remembered_solution
from .solver import Solver, read_by


class Master(Solver):
    """The exact joint distribution. Where only means and variances are read, it is a Gaussian."""

    @functools.cached_property
    def approximation(self) -> Gaussian:
        """The linear noise approximation has the exact moments where propensities are affine.

        It also serves where a parent changes, since each real-valued draw of it would take a solve.
        """
        equations, arguments = self.equations, (self.equations, self.setting, self.species, False)
        affine = _is_affine(problem_of(self).equations)
        parents = set(read_by(equations, self.species)).intersection(equations.changing)
        whole = all((self.start[name] % 1 == 0).all() for name in self.free)
        return Gaussian(*arguments) if affine or parents or not whole else _SameMoments(*arguments)

    @functools.cached_property
    def solutions(self) -> dict[tuple[float, ...], master.Equilibrium]:
        return {}

    def conditional(self, name: str, amounts: Mapping[str, Tensor]) -> Assignment:
        if not self.counts:
            return self.approximation.conditional(name, amounts)
        earlier = self.before(name, amounts)
        for pool in self.equations.pools:  # holding its last state leaves another one to follow
            if [s for s in self.free if s in pool][-1:] == [name]:
                rest = sum(self.start[s] for s in pool if s not in self.held)
                return Fixed(rest - sum(x for s, x in earlier.items() if s in pool))
        return Marginal(self, name, earlier, self.solutions)


class _SameMoments(Gaussian):
    """The Gaussian that has the mean and the covariance of the master equation's solution."""

    @functools.cached_property
    def moments(self) -> tuple[Tensor, Tensor]:
        problem, size = problem_of(self), len(self.drawn)
        numbers = stack([self.setting.values[name] for name in problem.names])
        numbers = numbers.expand(*self.cases.shape, -1).reshape(-1, len(problem.names))
        numbers = numbers[np.unique(self.cases.place, return_index=True)[1]]
        rows = []
        for own in numbers:
            case = tuple(own.tolist())
            solution, row = remembered_solution(problem, case, None), tensor(0)
            if own.requires_grad:
                slopes = problem.derivatives(case, solution, self._moments_of)
                row = linear_term(own, tensor(slopes), len(self.species))
            rows.append(tensor(self._moments_of(solution)) + row)
        table = torch.stack(rows)
        return table[:, :size], table[:, size:].reshape(-1, size, size)

    def _moments_of(self, solution: master.Equilibrium) -> np.ndarray:
        """The means, and then the covariances row by row."""
        chances, amounts = solution.probabilities.clip(0), solution.amounts()
        table = np.array([np.broadcast_to(amounts[name], chances.shape) for name in self.drawn])
        means = np.average(table, 1, chances)
        return np.append(means, np.cov(table, aweights=chances, bias=True))


@functools.lru_cache(maxsize=256)
def _is_affine(equations: Equations) -> bool:
    """Whether every propensity is a straight line in the changing species."""
    changing = set(equations.changing)
    rates = (equations.formula(reaction.rate) for reaction in equations.reactions)
    operations = {step[0] for rate in rates if changing & set(rate.names) for step in rate.form}
    constant = all(changing.isdisjoint(slope.names) for slope in equations.slopes.values())
    return constant and operations.isdisjoint((*COMPARISONS, *STEP_FUNCTIONS))
