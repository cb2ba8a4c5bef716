"""A likelihood as a sum of independent terms, and the most probable point under it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from symscm.inference.unknowns import PRIOR_SD, Unknowns, around, differences
from symscm.runtime.errors import SymscmError

MOST_ITERATIONS = 300
MOST_FAILURES = 20  # steps in a row, each a quarter of the last, to points with no law
CLOSE_ENOUGH = 0.02  # the squared distance to the optimum, in standard errors
NO_PROGRESS = 1e-4  # in the log-likelihood
NO_LAW = (SymscmError, np.linalg.LinAlgError)  # what a term raises at a point where it has none


class Evaluation(NamedTuple):
    """A log-likelihood, its gradient as (unknown,), and the Fisher information."""

    value: float
    gradient: np.ndarray
    information: np.ndarray


class Term(Protocol):
    """The likelihood of some readings, which are independent of those of every other term."""

    @property
    def rows(self) -> np.ndarray:
        """The rows of the table that the readings come from."""

    @property
    def is_quasi(self) -> bool:
        """Whether only its means and covariances are right, so that its curvature misleads."""

    def evaluate(self, point: np.ndarray) -> Evaluation:
        """For all its readings together."""

    def of_each_row(self, points: np.ndarray) -> np.ndarray:
        """From points as (batch, unknown), close together, to log-likelihoods as (batch, row)."""

    def only(self, kept: np.ndarray) -> Term:
        """The term for some of ``rows``, given as a mask."""

    def resampled(self, point: np.ndarray, random: np.random.Generator) -> Term:
        """The term for a repetition of the experiment."""


@dataclass(frozen=True)
class Optimum:
    """The most probable point, and the curvature of the posterior there."""

    point: np.ndarray
    information: np.ndarray  # of the data alone
    log_likelihood: float
    log_posterior: float
    converged: bool = True

    @property
    def covariance(self) -> np.ndarray:
        return np.linalg.inv(self.information + np.eye(len(self.point)) / PRIOR_SD**2)


Penalty = Callable[[np.ndarray], tuple[float, np.ndarray]]  # one more residual, and its gradient


class _Trial(NamedTuple):
    """A point of the search, with the objective's value, gradient and curvature."""

    optimum: Optimum
    height: float
    gradient: np.ndarray
    curvature: np.ndarray


@dataclass(frozen=True, eq=False)
class Likelihood:
    """Of a table with ``size`` rows, with a Normal prior on each unknown's coordinate."""

    unknowns: Unknowns
    terms: Sequence[Term]
    size: int

    @property
    def names(self) -> list[str]:
        return self.unknowns.names

    def evaluate(self, point: np.ndarray) -> Evaluation:
        value, gradient, information = 0.0, np.zeros(len(point)), np.zeros((len(point),) * 2)
        for term in self.terms:
            own = term.evaluate(point)
            value += own.value
            gradient += own.gradient
            information += own.information
        return Evaluation(value, gradient, information)

    def of_each_row(self, point: np.ndarray) -> np.ndarray:
        values = np.zeros(self.size)
        for term in self.terms:
            values[term.rows] += term.of_each_row(point[None])[0]
        return values

    def only(self, kept: np.ndarray) -> Likelihood:
        """The likelihood of some rows, given as a mask."""
        terms = [term.only(kept[term.rows]) for term in self.terms if kept[term.rows].any()]
        return replace(self, terms=terms)

    def covariance(self, optimum: Optimum) -> np.ndarray:
        """Of the estimate. A quasi-likelihood needs the sandwich form (White 1982)."""
        inverse = optimum.covariance
        excess = np.zeros_like(inverse)
        for term in (term for term in self.terms if term.is_quasi):
            scores = differences(term.of_each_row(around(optimum.point)))
            excess += scores @ scores.T - term.evaluate(optimum.point).information
        return inverse + inverse @ excess @ inverse

    def maximise(
        self,
        first: np.ndarray,
        *,
        is_near: bool = True,
        prior_mean: np.ndarray | None = None,
        penalty: Penalty | None = None,
    ) -> Optimum:
        """Fisher scoring with Levenberg-Marquardt damping.

        Args:
            first: Where the search begins.
            is_near: Whether that is the optimum of a like problem, and not a mere guess.
            prior_mean: By default the starting values.
            penalty: Half the square of its residual is taken off the log-posterior.
        """
        centre = self.unknowns.prior_mean if prior_mean is None else prior_mean
        best = self._trial(first, centre, penalty)
        # Heavy damping at first lets the means settle before the spreads move the time scales.
        damping = 1.0 if is_near else 0.1 * best.optimum.information.diagonal().max(initial=0)
        failures = 0
        for _ in range(MOST_ITERATIONS):
            if best.gradient @ self._step(best, 0.0) < CLOSE_ENOUGH:
                return best.optimum
            step = self._step(best, damping)
            point = best.optimum.point + step / max(1, abs(step).max())
            try:
                trial = self._trial(np.maximum(point, self.unknowns.lowest), centre, penalty)
                failures = 0
            except NO_LAW:
                trial, failures = best._replace(height=-np.inf), failures + 1
                if failures == MOST_FAILURES:
                    break
            gain = trial.height - best.height
            if gain > 0:
                best, damping = trial, damping / 3
            else:
                damping = 4 * damping + 0.1
            if abs(gain) < NO_PROGRESS:
                return best.optimum
        return replace(best.optimum, converged=False)

    def _trial(self, point: np.ndarray, centre: np.ndarray, penalty: Penalty | None) -> _Trial:
        value, gradient, information = self.evaluate(point)
        posterior = value - ((point - centre) ** 2).sum() / (2 * PRIOR_SD**2)
        residual, pull = penalty(point) if penalty else (0.0, np.zeros(len(point)))
        return _Trial(
            Optimum(point, information, value, posterior),
            posterior - residual**2 / 2,
            gradient - (point - centre) / PRIOR_SD**2 - residual * pull,
            information + np.eye(len(point)) / PRIOR_SD**2 + np.outer(pull, pull),
        )

    def _step(self, trial: _Trial, damping: float) -> np.ndarray:
        """A coordinate that presses against its bound stays there."""
        free = (trial.optimum.point > self.unknowns.lowest) | (trial.gradient > 0)
        curvature = trial.curvature[np.ix_(free, free)] + damping * np.eye(free.sum())
        step = np.zeros(len(free))
        step[free] = np.linalg.solve(curvature, trial.gradient[free])
        return step

    def resampled(self, optimum: Optimum, random: np.random.Generator) -> np.ndarray:
        """An approximate posterior draw: the optimum for fresh data and a shifted prior.

        The rates that data leave open lie along curves, which a Gaussian draw would leave.
        """
        fresh = replace(self, terms=[term.resampled(optimum.point, random) for term in self.terms])
        shift = PRIOR_SD * random.standard_normal(len(optimum.point))
        return fresh.maximise(optimum.point, prior_mean=self.unknowns.prior_mean + shift).point
