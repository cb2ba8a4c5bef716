"""Rules that average over the factors by which cells differ."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

MOST_FACTORS_ON_A_GRID = 3  # with more, a grid that is fine enough has too many nodes
GRID_ORDERS = (3, 5, 9, 17, 33, 65)  # nodes along each factor
SOBOL_SIZES = (32, 128, 512, 2048, 8192)
MOST_NODES = 8192
LIGHTEST = 1e-8  # of a node; a lighter one is a cell so extreme that the model may not hold for it


class Rule(NamedTuple):
    """Cells that stand for a population. The most ordinary comes first."""

    scores: np.ndarray  # of each factor's logarithm, standard normal, as (node, factor)
    weights: np.ndarray  # as (node,); they add up to 1


def average_cell() -> Rule:
    """The rule for cells that do not differ."""
    return Rule(np.zeros((1, 0)), np.ones(1))


def rules(factors: int) -> Iterator[Rule]:
    """Ever finer rules. Each gets the mean and the covariance of the scores right."""
    if not factors:
        yield average_cell()
    elif factors <= MOST_FACTORS_ON_A_GRID:
        yield from (_grid(factors, n) for n in GRID_ORDERS if n**factors <= MOST_NODES)
    else:
        yield from (_sobol(factors, size) for size in SOBOL_SIZES if size >= 4 * factors)


@functools.cache
def _grid(factors: int, order: int) -> Rule:
    """The product of Gauss-Hermite rules."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(order)
    scores = np.array(list(itertools.product(nodes, repeat=factors)))
    weights = np.prod(list(itertools.product(weights / weights.sum(), repeat=factors)), -1)
    kept = weights > LIGHTEST
    return _ordinary_first(scores[kept], weights[kept])


@functools.cache
def _sobol(factors: int, size: int) -> Rule:
    """Opposite pairs of quasi-random points. The seed is fixed, so the same data give the same fit."""
    from scipy.stats import qmc  # slow to import

    half = qmc.MultivariateNormalQMC(np.zeros(factors), seed=0).random(size // 2)
    variances, axes = np.linalg.eigh(half.T @ half / len(half))
    half = half @ (axes / np.sqrt(variances)) @ axes.T
    return _ordinary_first(np.concatenate([half, -half]), np.ones(size))


def _ordinary_first(scores: np.ndarray, weights: np.ndarray) -> Rule:
    order = np.argsort((scores**2).sum(-1), kind="stable")
    return Rule(scores[order], weights[order] / weights.sum())
