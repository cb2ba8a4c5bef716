"""Blocks of few molecules, from their master equation."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..arrays import distinct, plain, stack
from ..equations import CLOCK, Equations
from ..errors import SymscmError, listing
from ..expressions import COMPARISONS, STEP_FUNCTIONS
from ..numerics import master
from ..observations import Observations
from ..progress import Progress
from ..setting import Setting
from .assignments import Assignment, Count, Fixed, tail_scores, tensor
from .gaussian import Gaussian
from .solver import Solver, read_by

TOLERANCE = 1e-10  # of any probability
RARE = 1e-7  # a count of less chance is near the edge of the states, where the solution is rough
MOST_CASES = 5000  # distinct amounts of the parents, each of which takes a solve
STEP = 1e-4  # relative, of the central differences that give gradients


@dataclass(frozen=True)
class _Problem:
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
        return master.equilibrium(chain, seen, tolerance=None if seen else TOLERANCE)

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
_solved = functools.lru_cache(maxsize=MOST_CASES)(_Problem.solved)


@functools.lru_cache(maxsize=256)
def _is_affine(equations: Equations) -> bool:
    """Whether every propensity is a straight line in the changing species."""
    changing = set(equations.changing)
    rates = (equations.formula(reaction.rate) for reaction in equations.reactions)
    operations = {step[0] for rate in rates if changing & set(rate.names) for step in rate.form}
    constant = all(changing.isdisjoint(slope.names) for slope in equations.slopes.values())
    return constant and operations.isdisjoint((*COMPARISONS, *STEP_FUNCTIONS))


def _problem_of(solver: Solver) -> _Problem:
    names = (*solver.species, *read_by(solver.equations, solver.species))
    pushed = solver.setting.pushed.intersection(solver.species)
    return _Problem(_part(solver.equations, solver.species), names, frozenset(solver.held), pushed)


class Master(Solver):
    """The exact joint distribution. Where only means and variances are read, it is a Gaussian."""

    @functools.cached_property
    def approximation(self) -> Gaussian:
        """The linear noise approximation has the exact moments where propensities are affine.

        It also serves where a parent changes, since each real-valued draw of it would take a solve.
        """
        equations, arguments = self.equations, (self.equations, self.setting, self.species, False)
        affine = _is_affine(self.problem.equations)
        parents = set(read_by(equations, self.species)).intersection(equations.changing)
        whole = all((self.start[name] % 1 == 0).all() for name in self.free)
        return Gaussian(*arguments) if affine or parents or not whole else _SameMoments(*arguments)

    @functools.cached_property
    def problem(self) -> _Problem:
        return _problem_of(self)

    def conditional(self, name: str, amounts: Mapping[str, Tensor]) -> Assignment:
        if not self.counts:
            return self.approximation.conditional(name, amounts)
        earlier = self.before(name, amounts)
        for pool in self.equations.pools:  # holding its last state leaves another one to follow
            if [s for s in self.free if s in pool][-1:] == [name]:
                rest = sum(self.start[s] for s in pool if s not in self.held)
                return Fixed(rest - sum(x for s, x in earlier.items() if s in pool))
        return Marginal(self, name, earlier)


class _SameMoments(Gaussian):
    """The Gaussian that has the mean and the covariance of the master equation's solution."""

    @functools.cached_property
    def moments(self) -> tuple[Tensor, Tensor]:
        problem, size = _problem_of(self), len(self.drawn)
        numbers = stack([self.setting.values[name] for name in problem.names])
        numbers = numbers.expand(*self.cases.shape, -1).reshape(-1, len(problem.names))
        numbers = numbers[np.unique(self.cases.place, return_index=True)[1]]
        rows = []
        for own in numbers:
            case = tuple(own.tolist())
            solution, row = _solved(problem, case, None), 0.0
            if own.requires_grad:
                slopes = problem.derivatives(case, solution, self._moments_of)
                row = _linear_term(own, tensor(slopes), len(self.species))
            rows.append(tensor(self._moments_of(solution)) + row)
        table = torch.stack(rows)
        return table[:, :size], table[:, size:].reshape(-1, size, size)

    def _moments_of(self, solution: master.Equilibrium) -> np.ndarray:
        """The means, and then the covariances row by row."""
        chances, amounts = solution.probabilities.clip(0), solution.amounts()
        table = np.array([np.broadcast_to(amounts[name], chances.shape) for name in self.drawn])
        means = np.average(table, 1, chances)
        return np.append(means, np.cov(table, aweights=chances, bias=True))


def _linear_term(numbers: Tensor, slopes: Tensor, amounts: int) -> Tensor:
    """Zero, with a gradient of ``slopes``, as (..., number), in all but the first ``amounts`` numbers.

    Those are whole molecules, which have no derivative: the gradient in them is NaN.
    """
    moved = numbers - numbers.detach()
    return (slopes * moved[..., amounts:]).sum(-1) + (moved[..., :amounts] ** 2).sum(-1).sqrt()


class Marginal(Count):
    """One species given some others, as a table with a row for each distinct case and those amounts."""

    def __init__(self, solver: Master, name: str, earlier: Mapping[str, Tensor]) -> None:
        self.problem, self.name, self.earlier = solver.problem, name, list(earlier)
        self.size = len(solver.species)
        self.numbers = stack([solver.setting.values[name] for name in self.problem.names])
        table = plain(stack([*self.numbers.unbind(-1), *earlier.values()]))
        self.rows, place = _unique_rows(table.reshape(-1, table.shape[-1]))
        self.place = place.reshape(table.shape[:-1])
        self.parameters = (tensor(self.place),)
        cases, self.case_of = _unique_rows(self.rows[:, : len(self.problem.names)])
        self.cases = [tuple(case) for case in cases.tolist()]
        if len(cases) > MOST_CASES:
            raise SymscmError(
                f"{listing(solver.drawn)} would need their master equation solved for {len(cases):,} "
                "different amounts of their parents. Ask for fewer draws, or use method='auto'."
            )
        with Progress("Solving master equations") as progress:
            self.solutions = []
            for case in self.cases:
                self.solutions.append(_solved(self.problem, case, None))
                progress.show(len(self.solutions) / len(cases))
        self._tabulate()
        self._reach(np.flatnonzero(self.chances.sum(-1) == 0))

    def _chances(self, case: int, solution: master.Equilibrium, width: int) -> np.ndarray:
        """The chance of each count given the earlier amounts, as (row of the case, count)."""
        amounts, wanted = (
            solution.amounts(),
            self.rows[self.case_of == case, len(self.problem.names) :],
        )
        count = len(solution.probabilities)
        states = (
            np.array([np.broadcast_to(amounts[s], count) for s in self.earlier])
            .reshape(-1, count)
            .T
        )
        _, group = _unique_rows(np.concatenate([wanted, states]))
        row_of = np.full(group.max() + 1, len(wanted))  # a spare row takes the other states
        row_of[group[: len(wanted)]] = np.arange(len(wanted))
        table = np.zeros((len(wanted) + 1, width))
        columns = np.broadcast_to(amounts[self.name], count).astype(int)
        np.add.at(table, (row_of[group[len(wanted) :]], columns), solution.probabilities.clip(0))
        totals = table[:-1].sum(-1, keepdims=True)
        return table[:-1] / np.where(totals > 0, totals, 1)

    def _tabulate(self) -> None:
        width = 1 + int(max(np.max(each.amounts()[self.name]) for each in self.solutions))
        self.chances = np.zeros((len(self.rows), width))
        for case, solution in enumerate(self.solutions):
            self.chances[self.case_of == case] = self._chances(case, solution, width)
        with np.errstate(divide="ignore"):
            self.logs = np.log(self.chances)
        # Where the earlier amounts are impossible their weight is zero, and any count will do.
        self.scores = tail_scores(
            np.where(self.chances.any(-1, keepdims=True), self.logs, -np.log(width))
        )
        counts = np.arange(width)
        means = self.chances @ counts
        self.mean = tensor(means[self.place])
        self.variance = tensor((self.chances * (counts - means[:, None]) ** 2).sum(-1)[self.place])

    def _reach(self, rows: np.ndarray, counts: np.ndarray | None = None) -> None:
        """Solve again, on states that reach as far as these rows and counts."""
        values = dict(zip(self.earlier, self.rows[rows, len(self.problem.names) :].T, strict=True))
        values |= {} if counts is None else {self.name: counts}
        for case in np.unique(self.case_of[rows]):
            own = self.case_of[rows] == case
            seen = {name: column[own] for name, column in values.items()}
            cells = Observations(int(own.sum()), seen, dict.fromkeys(seen, 0.0))
            self.solutions[case] = self.problem.solved(self.cases[case], cells)
        if len(rows):
            self._tabulate()

    def _look_up(
        self, table: np.ndarray, rows: np.ndarray, counts: np.ndarray, otherwise: float
    ) -> np.ndarray:
        inside = (counts >= 0) & (counts < table.shape[1]) & (counts % 1 == 0)
        return np.where(inside, table[rows, np.where(inside, counts, 0).astype(int)], otherwise)

    def score(self, count: np.ndarray, *parameters: np.ndarray) -> np.ndarray:
        columns = np.floor(count).clip(-1, self.logs.shape[1] - 1).astype(int) + 1
        return self.scores[parameters[0].astype(int), columns]

    def log_prob(self, value: Tensor) -> Tensor:
        rows, counts = np.broadcast_arrays(self.place, plain(value))
        rare = (
            (self._look_up(self.chances, rows, counts, 0) < RARE)
            & (counts >= 0)
            & (counts % 1 == 0)
        )
        if rare.any():
            self._reach(rows.ravel(), counts.ravel().clip(0).round())
        logs = tensor(self._look_up(self.logs, rows, counts, -np.inf))
        if not self.numbers.requires_grad:
            return logs
        slopes = self._slopes()[rows, np.where(np.isfinite(plain(logs)), counts, 0).astype(int)]
        return logs + _linear_term(self.numbers, tensor(slopes), self.size)

    def _slopes(self) -> np.ndarray:
        """The derivatives of ``logs`` by the numbers that the block reads, as (row, count, number)."""
        slopes = np.zeros((*self.logs.shape, len(self.problem.names) - self.size))
        for at, (case, solution) in enumerate(zip(self.cases, self.solutions, strict=True)):
            chances = functools.partial(self._chances, at, width=slopes.shape[1])
            slopes[self.case_of == at] = self.problem.derivatives(case, solution, chances)
        return slopes / np.where(self.chances > 0, self.chances, np.inf)[..., None]

    def abduct(
        self, value: Tensor, prior: Tensor, random: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        self.log_prob(value)  # makes the table reach that far
        return super().abduct(value, prior, random)


def _unique_rows(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows, and for each row its place among them."""
    kept, place = distinct(np.zeros(len(table)), *table.T)  # quick, but may leave a duplicate
    rows, again = np.unique(np.c_[np.zeros(len(kept)), table[kept]], axis=0, return_inverse=True)
    return rows[:, 1:], again.ravel()[place]
