"""The joint Gaussian likelihood of snapshots, and its maximum."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from symscm.inference.data import Cells, Group
from symscm.inference.fitting.conditions import Condition, Moments
from symscm.network import Network
from symscm.queries.worlds import world_of
from symscm.runtime.errors import SymscmError
from symscm.runtime.progress import waiting

PRIOR_SD = 2.5  # of each logarithm, around its starting value: a factor of 12
STEP = 1e-4  # of central differences, in the logarithms


@dataclass(frozen=True)
class Optimum:
    """The most probable logarithms, and the curvature of the posterior there."""

    logs: np.ndarray
    information: np.ndarray  # of the data alone
    log_likelihood: float
    log_posterior: float
    converged: bool

    @property
    def covariance(self) -> np.ndarray:
        return np.linalg.inv(self.information + np.eye(len(self.logs)) / PRIOR_SD**2)


class Likelihood:
    """Its unknowns are the logarithms of the free rates, and of each free scale and noise."""

    def __init__(self, network: Network, cells: Cells, rates: Sequence[str]) -> None:
        self.network, self.cells, self.rates = network, cells, list(rates)
        self.conditions = [Condition(world_of(network, do), rates) for do in cells.conditions]
        self.logarithmic = np.array([m.log for m in cells.measurements.values()])
        starts = {name: float(world_of(network).setting.values[name]) for name in rates}
        self.known: dict[str, float] = {}
        expected = self._expected_amounts(np.array([list(starts.values())]))
        for at, (column, measurement) in enumerate(cells.measurements.items()):
            readings = cells.readings[:, at]
            level = np.exp(np.nanmean(readings)) if measurement.log else abs(np.nanmean(readings))
            guesses = {
                "scale": level / expected[at] if level * expected[at] > 0 else 1.0,
                "noise": np.nanstd(readings) / 2 or 1.0,
            }
            for kind, guess in guesses.items():
                if (given := getattr(measurement, kind)) is None:
                    starts[f"{kind} of {column}"] = guess
                else:
                    self.known[f"{kind} of {column}"] = given
        self.names, self.start = list(starts), np.log(list(starts.values()))
        self.groups = self.informative(cells.groups())

    def _expected_amounts(self, rates: np.ndarray) -> np.ndarray:
        names = [measurement.of for measurement in self.cells.measurements.values()]
        return np.mean(
            [condition.moments(rates, names)[0][0] for condition in self.conditions], axis=0
        )

    def informative(self, groups: list[Group]) -> list[Group]:
        """Without the columns that are fixed by others, or by the condition: those must just agree."""
        laws = self.moments(self.start[None])
        reduced = (self._reduced(group, *_law_of(group, laws)) for group in groups)
        return [group for group in reduced if len(group.columns)]

    def _reduced(self, group: Group, mean: np.ndarray, covariance: np.ndarray) -> Group:
        kept: list[int] = []
        gaps = group.mean - mean
        for at, variance in enumerate(covariance.diagonal()):
            weights = np.linalg.solve(covariance[np.ix_(kept, kept)], covariance[kept, at])
            own_variance = variance - covariance[at, kept] @ weights
            if own_variance > 1e-7 * variance + 1e-18 * mean[at] ** 2:
                kept.append(at)
            elif abs(gaps[at] - gaps[kept] @ weights) > 1e-3 * abs(mean[at]) + 0.05 * variance**0.5:
                column = list(self.cells.measurements)[group.columns[at]]
                raise SymscmError(
                    f"Column {column} contradicts a conserved total or a held amount. "
                    "Correct the network, or give it a Measurement with noise."
                )
        scatter = group.scatter[np.ix_(kept, kept)]
        return replace(group, columns=group.columns[kept], mean=group.mean[kept], scatter=scatter)

    def moments(
        self, logs: np.ndarray, conditions: Sequence[Condition] | None = None
    ) -> list[Moments]:
        """The law of the readings in each condition, for a batch of unknowns."""
        values = {name: np.full(len(logs), value) for name, value in self.known.items()}
        values |= dict(zip(self.names, np.exp(logs).T, strict=True))
        columns = self.cells.measurements
        scale = np.column_stack([values[f"scale of {column}"] for column in columns])
        noise = np.column_stack([values[f"noise of {column}"] for column in columns])
        names, laws = [measurement.of for measurement in columns.values()], []
        for condition in conditions or self.conditions:
            mean, covariance = condition.moments(np.exp(logs[:, : len(self.rates)]), names)
            positive = np.maximum(mean, 1e-30)
            slope = np.where(self.logarithmic, 1 / positive, scale)
            covariance = covariance * slope[:, :, None] * slope[:, None, :]
            logarithm = np.log(scale * positive) - np.log1p(covariance.diagonal(0, 1, 2)) / 2
            mean = np.where(self.logarithmic, logarithm, scale * mean)
            laws.append((mean, covariance + noise[:, :, None] ** 2 * np.eye(len(names))))
        return laws

    def evaluate(
        self, logs: np.ndarray, groups: list[Group] | None = None
    ) -> tuple[float, np.ndarray, np.ndarray]:
        """The log-likelihood, its gradient and the Fisher information."""
        size = len(logs)
        steps = STEP * np.concatenate([np.zeros((1, size)), np.eye(size), -np.eye(size)])
        laws = self.moments(logs + steps)

        def derivatives(values: np.ndarray) -> np.ndarray:
            return (values[1 : size + 1] - values[size + 1 :]) / (2 * STEP)

        value, gradient, information = 0.0, np.zeros(size), np.zeros((size, size))
        for group in self.groups if groups is None else groups:
            means, covariances = _law_of(group, laws, slice(None))
            whiten, log_peak = _whitening(covariances[0])
            residual, count = whiten @ (group.mean - means[0]), len(group.rows)
            squares = whiten @ group.scatter @ whiten.T + np.outer(residual, residual)
            by_mean = derivatives(means) @ whiten.T
            by_spread = (whiten @ derivatives(covariances) @ whiten.T).reshape(size, squares.size)
            excess = (squares - np.eye(len(residual))).ravel()
            value += count * (log_peak - np.trace(squares) / 2)
            gradient += count * (by_mean @ residual + by_spread @ excess / 2)
            information += count * (by_mean @ by_mean.T + by_spread @ by_spread.T / 2)
        return value, gradient, information

    def of_each_cell(self, logs: np.ndarray, cells: Cells) -> np.ndarray:
        laws, values = self.moments(logs[None]), np.zeros(len(cells.readings))
        for group in self.informative(cells.groups()):
            mean, covariance = _law_of(group, laws)
            whiten, log_peak = _whitening(covariance)
            residuals = (cells.readings[np.ix_(group.rows, group.columns)] - mean) @ whiten.T
            values[group.rows] = log_peak - (residuals**2).sum(-1) / 2
        return values

    def maximise(
        self,
        first: np.ndarray | None = None,
        groups: list[Group] | None = None,
        centre: np.ndarray | None = None,
        penalty: Callable[[np.ndarray], tuple[float, np.ndarray]] = lambda logs: (0.0, 0 * logs),
    ) -> Optimum:
        """Fisher scoring with Levenberg-Marquardt damping.

        The prior lies around ``centre``. ``penalty`` gives one more residual, and its gradient.
        """
        prior = self.start if centre is None else centre
        identity = np.eye(len(prior))

        def at(logs: np.ndarray) -> tuple[Optimum, float, np.ndarray, np.ndarray]:
            value, gradient, information = self.evaluate(logs, groups)
            posterior = value - ((logs - prior) ** 2).sum() / (2 * PRIOR_SD**2)
            residual, pull = penalty(logs)
            slope = gradient - (logs - prior) / PRIOR_SD**2 - residual * pull
            curvature = information + identity / PRIOR_SD**2 + np.outer(pull, pull)
            point = Optimum(logs, information, value, posterior, True)
            return point, posterior - residual**2 / 2, slope, curvature

        best, height, slope, curvature = at(self.start if first is None else first)
        # Heavy damping at first lets the means settle before the spreads move the time scales.
        damping = 0.1 * best.information.diagonal().max(initial=0) if first is None else 1.0
        with waiting("Fitting"):
            for _ in range(300):
                if slope @ np.linalg.solve(curvature, slope) < 0.02:
                    return best
                step = np.linalg.solve(curvature + damping * identity, slope)
                try:
                    trial = at(best.logs + step / max(1, abs(step).max()))
                except (SymscmError, np.linalg.LinAlgError):
                    trial = best, -np.inf, slope, curvature
                gain = trial[1] - height
                if gain > 0:
                    (best, height, slope, curvature), damping = trial, damping / 3
                else:
                    damping = 4 * damping + 0.1
                if abs(gain) < 1e-4:
                    return best
        return replace(best, converged=False)

    def resampled(self, optimum: Optimum, random: np.random.Generator) -> np.ndarray:
        """An approximate posterior draw: the optimum for fresh data and a shifted prior.

        The rates that data leave open lie along curves, which a Gaussian draw would leave.
        """
        laws, groups = self.moments(optimum.logs[None]), []
        for group in self.groups:
            mean, covariance = _law_of(group, laws)
            noise = random.standard_normal((len(group.rows), len(mean)))
            fresh = mean + noise @ np.linalg.cholesky(covariance).T
            groups.append(Group.of(group.condition, group.columns, group.rows, fresh))
        centre = self.start + PRIOR_SD * random.standard_normal(len(self.start))
        return self.maximise(optimum.logs, groups, centre).logs


def _law_of(group: Group, laws: Sequence[Moments], batch: int | slice = 0) -> Moments:
    means, covariances = (part[batch] for part in laws[group.condition])
    return means[..., group.columns], covariances[..., group.columns[:, None], group.columns]


def _whitening(covariance: np.ndarray) -> tuple[np.ndarray, float]:
    """The map to standard normal residuals, and the logarithm of the density at the mean."""
    whiten = np.linalg.inv(np.linalg.cholesky(covariance))
    return whiten, np.log(whiten.diagonal() / np.sqrt(2 * np.pi)).sum()
