"""The rate equations without their conserved totals."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ..arrays import Array, floats

SMALLEST_PIVOT = 1e-10  # stoichiometries are of order 1, so anything less is rounding


class ReducedSystem(NamedTuple):
    """Species that vary independently, and how all others follow from them."""

    independent: np.ndarray  # their positions among the species
    link: np.ndarray  # (species, independent): from their deviations to every species'

    def jacobian(self, whole: Array) -> Array:
        """From (..., species, species) to (..., independent, independent)."""
        rows, link = whole[..., self.independent, :], floats(self.link, whole)
        # One large product is far quicker than a small one for each case.
        flat = rows.reshape(math.prod(rows.shape[:-1]), len(link)) @ link
        return flat.reshape(*rows.shape[:-1], link.shape[1])

    def only(self, kept: np.ndarray) -> "ReducedSystem":
        """The system in which just some of the coordinates vary."""
        return ReducedSystem(self.independent[kept], self.link[:, kept])

    def with_totals_of(self, start: Array, state: Array) -> Array:
        """The state that has the coordinates of ``state`` and the conserved totals of ``start``."""
        gap = floats(state, start) - start
        return start + gap[..., self.independent] @ floats(self.link.T, start)


def reduce_pools(pools: Iterable[tuple[np.ndarray, np.ndarray]], size: int) -> ReducedSystem:
    """From each pool's species and its steps as (step, species), of ``size`` species in all."""
    independent, columns = [], []
    for members, moves in pools:
        for pivot, direction in _echelon(moves):
            independent.append(members[pivot])
            columns.append((members, direction))
    link = np.zeros((size, len(columns)))
    for at, (members, direction) in enumerate(columns):
        link[members, at] = direction
    return ReducedSystem(np.array(independent, dtype=int), link)


def _echelon(matrix: np.ndarray) -> list[tuple[int, np.ndarray]]:
    """The pivot columns and rows of the reduced row echelon form."""
    pivots: list[int] = []
    for column in range(matrix.shape[1]):
        rank = len(pivots)
        sizes = abs(matrix[rank:, column])
        if sizes.size and sizes.max() > SMALLEST_PIVOT:
            best = rank + sizes.argmax()
            row = matrix[best] / matrix[best, column]
            matrix[best] = matrix[rank]
            matrix -= np.outer(matrix[:, column], row)
            matrix[rank] = row
            pivots.append(column)
    return list(zip(pivots, matrix, strict=False))
