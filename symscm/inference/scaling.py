"""From the coordinate in which a fit searches to the value of an unknown."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

STEP = 1e-4  # of central differences, in the coordinates


@dataclass(frozen=True)
class Scaling:
    """A value is exp(coordinate), or with a ``unit`` it is unit * sinh(coordinate).

    The second is linear around 0, and logarithmic far from it. Only with ``signed`` may it pass 0.
    """

    unit: float | None = None
    signed: bool = False

    @property
    def lowest(self) -> float:
        """The least coordinate. It leaves room for a central difference."""
        return -np.inf if self.unit is None or self.signed else 2 * STEP

    def value(self, coordinate: Any) -> Any:
        if self.unit is None:
            return np.exp(coordinate)
        return self.unit * np.sinh(coordinate if self.signed else abs(coordinate))

    def reported(self, coordinates: np.ndarray) -> np.ndarray:
        """Values, of which those at or past the bound are 0."""
        return np.where(coordinates > self.lowest * (1 + STEP), self.value(coordinates), 0.0)

    def coordinate(self, value: Any) -> Any:
        return np.log(value) if self.unit is None else np.arcsinh(value / self.unit)

    def derivative(self, value: Any) -> Any:
        """Of the value by the coordinate."""
        return value if self.unit is None else np.hypot(self.unit, value)


@dataclass(frozen=True)
class LinearScaling(Scaling):
    """A value is unit * coordinate."""

    unit: float = 1.0
    signed: bool = True

    def value(self, coordinate: Any) -> Any:
        return self.unit * coordinate

    def coordinate(self, value: Any) -> Any:
        return value / self.unit

    def derivative(self, value: Any) -> Any:
        return np.full(np.shape(value), self.unit)
