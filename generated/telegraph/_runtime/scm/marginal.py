"""One species of a solved master equation, given those before it."""

import functools
from collections.abc import Mapping

import numpy as np
from torch import Tensor

from ..arrays import distinct, plain, stack
from ..errors import SymscmError, listing
from ..methods.protocol import TooCostlyError
from ..numerics import master
from ..observations import Observations
from ..progress import Progress
from .assignments import Count, tail_scores, tensor
from .master_problem import linear_term, problem_of, remembered_solution
from .solver import Solver

RARE = 1e-7  # a count of less chance is near the edge of the states, where the solution is rough
MOST_CASES = 5000  # distinct amounts of the parents, each of which takes a solve
MOST_STATES = 4_000_000  # over all of those: about two gigabytes
MOST_STATES_OF_CELLS = 200_000  # where cells differ, no solve serves twice: about half a minute


class Marginal(Count):
    """One species given some others, as a table with a row for each distinct case and those amounts."""

    def __init__(
        self, solver: Solver, name: str, earlier: Mapping[str, Tensor], solved: dict
    ) -> None:
        """``solved`` has the solutions by case that the block's species share, and gains the new ones."""
        self.problem, self.name, self.earlier = problem_of(solver), name, list(earlier)
        self.size = len(solver.species)
        self.numbers = stack([solver.setting.values[name] for name in self.problem.names])
        table = plain(stack([*self.numbers.unbind(-1), *earlier.values()]))
        self.rows, place = _unique_rows(table.reshape(-1, table.shape[-1]))
        self.place = place.reshape(table.shape[:-1])
        self.parameters = (tensor(self.place),)
        cases, self.case_of = _unique_rows(self.rows[:, : len(self.problem.names)])
        self.cases = [tuple(case) for case in cases.tolist()]
        with Progress("Solving master equations") as progress:
            for done, case in enumerate(self.cases):
                solved[case] = solved.get(case) or remembered_solution(self.problem, case, None)
                states = len(cases) * len(solved[case].probabilities)
                if solver.equations.variation and states > MOST_STATES_OF_CELLS:
                    raise TooCostlyError(
                        f"The master equation of {listing(solver.drawn)} would be solved anew for "
                        f"each of {len(cases):,} cells, as their factors differ. Use fewer draws, or "
                        "method='gaussian' or 'auto'."
                    )
                if len(cases) > MOST_CASES or states > MOST_STATES:
                    raise SymscmError(
                        f"The master equation of {listing(solver.drawn)} would be solved for "
                        f"{len(cases):,} amounts of their parents. Use fewer draws, or method='auto'."
                    )
                progress.show(done / len(cases))
        self.solutions = [solved[case] for case in self.cases]
        self._tabulate()
        self._reach(np.flatnonzero(self.chances.sum(-1) == 0))

    def _chances(self, case: int, solution: master.Equilibrium, width: int) -> np.ndarray:
        """The chance of each count given the earlier amounts, as (row of the case, count)."""
        wanted = self.rows[self.case_of == case, len(self.problem.names) :]
        amounts, count = solution.amounts(), len(solution.probabilities)
        states = np.empty((count, len(self.earlier)))
        for at, name in enumerate(self.earlier):
            states[:, at] = amounts[name]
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
        possible = self.chances.any(-1, keepdims=True)
        self.scores = tail_scores(np.where(possible, self.logs, -np.log(width)))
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
        """Entries of a table by (row, count), and ``otherwise`` for a count that it lacks."""
        inside = (counts >= 0) & (counts < table.shape[1]) & (counts % 1 == 0)
        return np.where(inside, table[rows, np.where(inside, counts, 0).astype(int)], otherwise)

    def score(self, count: np.ndarray, *parameters: np.ndarray) -> np.ndarray:
        columns = np.floor(count).clip(-1, self.logs.shape[1] - 1).astype(int) + 1
        return self.scores[parameters[0].astype(int), columns]

    def log_prob(self, value: Tensor) -> Tensor:
        rows, counts = np.broadcast_arrays(self.place, plain(value))
        if (self._look_up(self.chances, rows, counts, 0) < RARE).any():
            self._reach(rows.ravel(), counts.ravel().clip(0).round())
        logs = tensor(self._look_up(self.logs, rows, counts, -np.inf))
        if not self.numbers.requires_grad:
            return logs
        slopes = self._slopes()[rows, np.where(np.isfinite(plain(logs)), counts, 0).astype(int)]
        return logs + linear_term(self.numbers, tensor(slopes), self.size)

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
