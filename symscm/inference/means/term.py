"""The likelihood of means with independent errors, Normal or Laplace."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from symscm.inference.likelihood import Evaluation
from symscm.inference.means.duals import Parameters
from symscm.inference.means.readings import Expectation, Expected
from symscm.inference.unknowns import Unknowns

ODE = "ode"


@dataclass(frozen=True, eq=False)
class Errors:
    """The density of readings around what is expected of them.

    Attributes:
        values: The readings, on the scale of their errors.
        counted: Whether each counts.
        log_jacobian: Of each, from that scale to the one on which its density is given.
    """

    expectation: Expectation
    values: np.ndarray
    counted: np.ndarray
    log_jacobian: np.ndarray

    @cached_property
    def is_laplace(self) -> np.ndarray:
        found = np.zeros(len(self.values), bool)
        for series in self.expectation.series:
            found[series.readings] = series.laplace
        return found

    def expected(self, parameters: Parameters) -> Expected:
        expected = self.expectation(parameters)
        self.expectation.refuse_undefined(expected)
        return expected

    def residuals(self, expected: Expected) -> np.ndarray:
        """In units of the noise."""
        return (self.values - expected.mean.value) / expected.noise.value

    def scores(self, expected: Expected) -> np.ndarray:
        """The residuals as standard normal scores."""
        residuals = self.residuals(expected)
        of_laplace = -np.sign(residuals) * special.ndtri_exp(-abs(residuals) - np.log(2))
        return np.where(self.is_laplace, of_laplace, residuals)

    def log_densities(self, expected: Expected) -> np.ndarray:
        """Of each reading, with 0 for those that do not count."""
        residuals = self.residuals(expected)
        with np.errstate(over="ignore"):
            normal = -(residuals**2 + np.log(2 * np.pi)) / 2
        shapes = np.where(self.is_laplace, -abs(residuals) - np.log(2), normal)
        return np.where(self.counted, shapes - np.log(expected.noise.value) + self.log_jacobian, 0)

    def gradient(self, expected: Expected) -> np.ndarray:
        """Of the log-likelihood, along the directions of the tangents."""
        residuals, weights = self.residuals(expected), self.counted / expected.noise.value
        pulls = np.where(self.is_laplace, np.sign(residuals), residuals)
        by_mean, by_noise = weights * pulls, weights * (pulls * residuals - 1)
        return by_mean @ expected.mean.tangent + by_noise @ expected.noise.tangent

    def information(self, expected: Expected) -> np.ndarray:
        """Fisher's. Where the residuals exceed the noise, its curvature is as large as they make it."""
        residuals, weights = self.residuals(expected), self.counted / expected.noise.value
        sizes = np.where(self.is_laplace, abs(residuals), residuals**2)
        excess = np.ones(len(sizes))
        for series in self.expectation.series:
            excess[series.readings] = max(sizes[series.readings].mean(), 1)
        of_mean = weights[:, None] * expected.mean.tangent
        curvatures = np.where(self.is_laplace, 1, 2) * excess
        of_noise = (weights * curvatures**0.5)[:, None] * expected.noise.tangent
        return of_mean.T @ of_mean + of_noise.T @ of_noise

    def redrawn(self, expected: Expected, random: np.random.Generator) -> Errors:
        """With the readings of a repetition of the experiment."""
        size = len(self.values)
        errors = np.where(self.is_laplace, random.laplace(size=size), random.standard_normal(size))
        return replace(self, values=expected.mean.value + expected.noise.value * errors)


def parameters_at(
    unknowns: Unknowns, constants: Mapping[str, float], point: np.ndarray, with_tangents: bool
) -> Parameters:
    """The directions of the tangents are the coordinates."""
    names = [*unknowns.names, *constants]
    tangents = np.zeros((len(names), len(point) if with_tangents else 0))
    if with_tangents:
        np.fill_diagonal(tangents[: len(point)], unknowns.derivatives(point))
    return Parameters(names, np.append(unknowns.values(point), [*constants.values()]), tangents)


@dataclass(frozen=True, eq=False)
class MeansTerm:
    """The term of a table of means.

    Attributes:
        row_of: For each reading, the row of the table that it is in.
        constants: The parameters that formulas read and that are not fitted.
    """

    errors: Errors
    row_of: np.ndarray
    unknowns: Unknowns
    constants: Mapping[str, float]

    method = ODE
    is_quasi = False

    @cached_property
    def rows(self) -> np.ndarray:
        return np.unique(self.row_of[self.errors.counted])

    def expected(self, point: np.ndarray, with_tangents: bool = False) -> Expected:
        return self.errors.expected(
            parameters_at(self.unknowns, self.constants, point, with_tangents)
        )

    def evaluate(self, point: np.ndarray) -> Evaluation:
        errors, expected = self.errors, self.expected(point, with_tangents=True)
        with np.errstate(all="ignore"):  # the search refuses what is not finite
            value = errors.log_densities(expected).sum()
            return Evaluation(value, errors.gradient(expected), errors.information(expected))

    def of_each_row(self, points: np.ndarray) -> np.ndarray:
        densities = (self.errors.log_densities(self.expected(point)) for point in points)
        return np.array([np.bincount(self.row_of, each)[self.rows] for each in densities])

    def only(self, kept: np.ndarray) -> MeansTerm:
        counted = np.isin(self.row_of, self.rows[kept])
        return replace(self, errors=replace(self.errors, counted=counted))

    def resampled(self, point: np.ndarray, random: np.random.Generator) -> MeansTerm:
        return replace(self, errors=self.errors.redrawn(self.expected(point), random))
