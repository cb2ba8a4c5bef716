"""The joint Gaussian likelihood of snapshots.

The covariance is the linear noise approximation's. The mean has its second-order correction,
which at a hundred molecules is as large as the standard error of a thousand cells.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from symscm.inference.cells.readout import Moments, Readout, repeated
from symscm.inference.likelihood import Evaluation
from symscm.inference.unknowns import around, differences
from symscm.runtime.errors import NoEquilibriumError, SymscmError
from symscm.runtime.numerics.kinetics import Kinetics
from symscm.runtime.numerics.linear_noise import linear_noise
from symscm.runtime.numerics.lyapunov import matrix_root
from symscm.runtime.numerics.steady_state import SteadyState
from symscm.runtime.questions.draws import alike_rows
from symscm.runtime.setting import Setting

GAUSSIAN, MOMENTS, LOG_NORMAL = "gaussian", "moments", "log-normal"
REDUNDANT = 1e-7  # a column with less of its variance left, given earlier ones, adds nothing
CONSTANT = 1e-9  # nor does one with a smaller coefficient of variation
# Such a column must agree to this share of its mean, or of its standard deviation.
SLACK_OF_MEAN, SLACK_OF_SD = 1e-3, 0.05
TINY_AMOUNT = 1e-30  # stands in for 0 under a logarithm


def amounts_at(readout: Readout, setting: Setting, states: np.ndarray) -> np.ndarray:
    """What the columns read, from (..., species) to (..., column)."""
    equations = readout.equations
    values = setting.values | dict(zip(readout.species, np.moveaxis(states, -1, 0), strict=True))
    amounts = (
        equations.apply(equations.outputs[name], values)
        if name in equations.outputs
        else values[name]
        for name in readout.names
    )
    return np.stack([np.broadcast_to(amount, states.shape[:-1]) for amount in amounts], -1)


class GaussianLaw:
    """The moments of a readout. Each steady state is found from the one before."""

    def __init__(self, readout: Readout) -> None:
        self.readout = readout
        self.steady: SteadyState | None = None
        self.correction: Moments = (np.zeros(()), np.zeros(()))

    def corrected(self, point: np.ndarray, simulated: np.ndarray) -> GaussianLaw:
        """The law that at ``point`` has the moments of noiseless readings, given as (cell, column).

        The approximation then only has to say how those change with the rates.
        """
        (mean,), (covariance,) = self.of_readings(point[None])
        spread = np.atleast_2d(np.cov(simulated.T)) + np.diag(self.readout.noise(point) ** 2)
        law = GaussianLaw(self.readout)
        law.steady, law.correction = self.steady, (simulated.mean(0) - mean, spread - covariance)
        return law

    def of_amounts(self, points: np.ndarray) -> Moments:
        """Before measurement, for a batch that lies close together, as (batch, unknown)."""
        readout, setting = self.readout, self.readout.setting(points)
        kinetics = Kinetics(readout.equations, setting, readout.species)
        (_, linear), *others = linear_noise(kinetics, self.steady)
        if others:
            raise NoEquilibriumError("The equilibrium jumps at these rates. Start from others.")
        self.steady = linear.steady
        mean, gradient = linear.linearised(lambda states: amounts_at(readout, setting, states))
        covariance = gradient @ linear.covariance @ gradient.mT
        size = mean.shape[-1]
        return (
            np.broadcast_to(mean, (len(points), size)),
            np.broadcast_to(covariance, (len(points), size, size)),
        )

    def of_readings(self, points: np.ndarray) -> Moments:
        """The same after measurement: means as (batch, column), and their covariances."""
        readout = self.readout
        mean, covariance = self.of_amounts(points)
        scale, positive = readout.scale(points), np.maximum(mean, TINY_AMOUNT)
        slopes = np.where(readout.is_logarithmic, 1 / positive, scale)
        covariance = covariance * slopes[:, :, None] * slopes[:, None, :]
        logarithm = np.log(scale * positive) - np.log1p(covariance.diagonal(0, 1, 2)) / 2
        noise = readout.noise(points)[:, :, None] ** 2 * np.eye(mean.shape[-1])
        mean = np.where(readout.is_logarithmic, logarithm, scale * mean)
        return mean + self.correction[0], covariance + noise + self.correction[1]


@dataclass(frozen=True)
class Group:
    """The cells that have the same columns filled in, by their sufficient statistics."""

    cells: np.ndarray
    columns: np.ndarray
    mean: np.ndarray
    scatter: np.ndarray  # the covariance, divided by the number of cells

    def of(self, moments: Moments) -> Moments:
        means, covariances = moments
        return means[..., self.columns], covariances[..., self.columns[:, None], self.columns]


@dataclass(frozen=True, eq=False)
class GaussianSnapshots:
    """``method`` is MOMENTS where the law is not Gaussian, but these two moments are right."""

    law: GaussianLaw
    rows: np.ndarray
    readings: np.ndarray
    typical: Moments  # at some point; they show which columns follow from others
    method: str = GAUSSIAN

    @classmethod
    def at(
        cls, readout: Readout, rows: np.ndarray, readings: np.ndarray, point: np.ndarray
    ) -> GaussianSnapshots:
        law = GaussianLaw(readout)
        means, covariances = law.of_readings(point[None])
        return cls(law, rows, readings, (means[0], covariances[0]))

    @property
    def readout(self) -> Readout:
        return self.law.readout

    @property
    def is_quasi(self) -> bool:
        return self.method == MOMENTS

    @cached_property
    def groups(self) -> list[Group]:
        present, groups = ~np.isnan(self.readings), []
        for cells in alike_rows(present) if len(present) else ():
            columns = self._informative(cells, np.flatnonzero(present[cells[0]]))
            if len(columns):
                block = self.readings[np.ix_(cells, columns)]
                centred = block - block.mean(0)
                groups.append(
                    Group(cells, columns, block.mean(0), centred.T @ centred / len(cells))
                )
        return groups

    def _informative(self, cells: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Without the columns that are fixed by others, or by the condition: those must just agree."""
        mean, covariance = self.typical
        gaps = self.readings[cells].mean(0) - mean
        kept: list[int] = []
        for at in columns:
            variance = covariance[at, at]
            weights = np.linalg.solve(covariance[np.ix_(kept, kept)], covariance[kept, at])
            own_variance = variance - covariance[at, kept] @ weights
            slack = SLACK_OF_MEAN * abs(mean[at]) + SLACK_OF_SD * abs(variance) ** 0.5
            if own_variance > REDUNDANT * variance + (CONSTANT * mean[at]) ** 2:
                kept.append(at)
            elif abs(gaps[at] - gaps[kept] @ weights) > slack:
                raise SymscmError(
                    f"Column {list(self.readout.measurements)[at]} contradicts an amount that "
                    "the network fixes. Correct the network, or give it a Measurement with noise."
                )
        return np.array(kept, dtype=int)

    def moments(self, point: np.ndarray) -> Moments:
        means, covariances = self.law.of_readings(point[None])
        return means[0], covariances[0]

    def evaluate(self, point: np.ndarray) -> Evaluation:
        moments, size = self.law.of_readings(around(point)), len(point)
        value, gradient, information = 0.0, np.zeros(size), np.zeros((size, size))
        for group in self.groups:
            means, covariances = group.of(moments)
            whiten, log_peak = _whitening(covariances[0])
            residual, count = whiten @ (group.mean - means[0]), len(group.cells)
            squares = whiten @ group.scatter @ whiten.T + np.outer(residual, residual)
            by_mean = differences(means) @ whiten.T
            by_spread = (whiten @ differences(covariances) @ whiten.T).reshape(size, squares.size)
            excess = (squares - np.eye(len(residual))).ravel()
            value += count * (log_peak - np.trace(squares) / 2)
            gradient += count * (by_mean @ residual + by_spread @ excess / 2)
            information += count * (by_mean @ by_mean.T + by_spread @ by_spread.T / 2)
        return Evaluation(value, gradient, information)

    def of_each_row(self, points: np.ndarray) -> np.ndarray:
        moments, values = self.law.of_readings(points), np.zeros((len(points), len(self.rows)))
        for group in self.groups:
            block = self.readings[np.ix_(group.cells, group.columns)]
            for at, (mean, covariance) in enumerate(zip(*group.of(moments), strict=True)):
                whiten, log_peak = _whitening(covariance)
                values[at, group.cells] = log_peak - (((block - mean) @ whiten.T) ** 2).sum(-1) / 2
        return values

    def draw(self, point: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
        mean, covariance = self.moments(point)
        root = matrix_root(covariance)
        return mean + random.standard_normal((count, root.shape[1])) @ root.T

    def only(self, kept: np.ndarray) -> GaussianSnapshots:
        return replace(self, rows=self.rows[kept], readings=self.readings[kept])

    def resampled(self, point: np.ndarray, random: np.random.Generator) -> GaussianSnapshots:
        return replace(self, readings=repeated(self, point, random))


def _whitening(covariance: np.ndarray) -> tuple[np.ndarray, float]:
    """The map to standard normal residuals, and the logarithm of the density at the mean."""
    whiten = np.linalg.inv(np.linalg.cholesky(covariance))
    return whiten, np.log(whiten.diagonal() / np.sqrt(2 * np.pi)).sum()
