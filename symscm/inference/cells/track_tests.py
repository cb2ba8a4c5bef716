"""Tests of cells that were read several times, by how each reading departs from its forecast."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import linalg, special

from symscm.inference.cells.gaussian import GaussianTerm

FEWEST_TRACKS = 30  # in one condition, for their own scatter to judge them by


def track_tests(terms: Sequence[GaussianTerm], point: np.ndarray) -> dict[str, tuple[float, int]]:
    """A chi-square statistic and its degrees of freedom, by the name of the test.

    An *innovation* is a reading less its forecast from the cell's earlier ones, in standard deviations.
    Under the fitted network, innovations have mean 0 and variance 1, and are uncorrelated.
    """
    found: dict[str, np.ndarray] = {}
    for term in terms:
        innovations = _innovations(term, point)
        for column, own in zip(
            term.readout.measurements, np.moveaxis(innovations, -1, 0), strict=True
        ):
            for name, scores in _scores(own).items():
                title = f"{name} of {column} within cells"
                found[title] = found.get(title, 0) + np.array(_judged(scores, term.is_gaussian))
    return {name: (float(chi2), int(dof)) for name, (chi2, dof) in found.items()}


def _innovations(term: GaussianTerm, point: np.ndarray) -> np.ndarray:
    """As (cell, time, column), with NaN where a reading is missing or follows from others."""
    moments, innovations = term.moments(point), np.full(term.readings.shape, np.nan)
    for group in term.groups:
        mean, covariance = group.of(moments)
        own = np.ix_(group.cells, group.columns)
        gaps = (term.readings[own] - mean).T
        innovations[own] = linalg.solve_triangular(
            np.linalg.cholesky(covariance), gaps, lower=True
        ).T
    return innovations.reshape(len(innovations), len(term.times), -1)


def _scores(innovations: np.ndarray) -> dict[str, np.ndarray]:
    """From (cell, time) to sums as (cell, sum), each of mean 0, and of variance 1 if all is Gaussian.

    A cell with nothing to sum has NaN.
    """
    place = np.linspace(-1, 1, innovations.shape[1])
    shapes = np.linalg.qr(np.vander(place, min(len(place), 4), increasing=True))[0].T
    is_first = np.cumsum(~np.isnan(innovations), 1) == 1  # it shows how cells differ
    excess = (innovations**2 - 1) / np.sqrt(2)
    sums = {
        "course": [_sum(innovations, shape) for shape in shapes],
        "spread": [_sum(excess, is_first), _sum(excess, ~is_first)],
        "memory": [_sum(innovations[:, 1:] * innovations[:, :-1], np.ones(()))],
    }
    return {name: np.column_stack(own) for name, own in sums.items()}


def _sum(terms: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Over the times, divided by the standard deviation that it has if each term's is 1."""
    variance = (~np.isnan(terms) * weights**2).sum(-1)
    return np.nansum(terms * weights, -1) / np.sqrt(np.where(variance > 0, variance, np.nan))


def _judged(scores: np.ndarray, is_gaussian: bool) -> tuple[float, int]:
    """Whether the scores of (cell, sum) have mean 0."""
    counts = (~np.isnan(scores)).sum(0)
    scores, counts = np.nan_to_num(scores[:, counts > 0]), counts[counts > 0]
    if not len(counts):
        return 0.0, 0
    if not is_gaussian and len(scores) >= FEWEST_TRACKS:
        # By the cells' own scatter, as the law's shape is unknown.
        solution, _, rank, _ = np.linalg.lstsq(scores, np.ones(len(scores)))
        return float((scores @ solution).sum()), int(rank)
    totals = abs(scores.sum(0)) / np.sqrt(counts)
    if not is_gaussian or len(scores) < FEWEST_TRACKS:
        # Only as far out as Chebyshev's inequality allows, since the tails are unknown.
        totals = np.minimum(totals, -special.ndtri(1 / (2 + 2 * totals**2)))
    return float(totals @ totals), len(totals)
