"""Priors, as densities of the coordinate in which a fit searches for an unknown."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy import special

from symscm.inference.scaling import STEP, Scaling

PRIOR_SD = 2.5  # of the default prior, around the starting value: a factor of 12


class LogDensity(NamedTuple):
    """Up to a constant, with its derivative and the negative of its second derivative."""

    value: float
    slope: float
    curvature: float


class Prior(Protocol):
    @property
    def sd(self) -> float:
        """How far the coordinate may be from its centre, before any data."""

    def log_density(self, coordinate: float) -> LogDensity: ...

    def quantile(self, share: Any) -> Any:
        """The coordinate below which this share of the prior lies."""

    def share_below(self, coordinate: float) -> float: ...


@dataclass(frozen=True)
class Normal:
    mean: float
    sd: float = PRIOR_SD

    def log_density(self, coordinate: float) -> LogDensity:
        score = (coordinate - self.mean) / self.sd
        return LogDensity(-(score**2) / 2, -score / self.sd, self.sd**-2)

    def quantile(self, share: Any) -> Any:
        return self.mean + self.sd * special.ndtri(share)

    def share_below(self, coordinate: float) -> float:
        return special.ndtr((coordinate - self.mean) / self.sd)


@dataclass(frozen=True)
class Uniform:
    low: float
    high: float

    @property
    def sd(self) -> float:
        return (self.high - self.low) / 12**0.5

    def log_density(self, coordinate: float) -> LogDensity:
        return LogDensity(0.0, 0.0, 0.0)

    def quantile(self, share: Any) -> Any:
        return self.low + share * (self.high - self.low)

    def share_below(self, coordinate: float) -> float:
        return float(np.clip((coordinate - self.low) / (self.high - self.low), 0, 1))


@dataclass(frozen=True)
class OfValue:
    """A distribution of the unknown's value.

    Attributes:
        distribution: One of SciPy's, frozen.
        scaling: From the coordinate to the value.
        peaks_as_value: Whether to leave out the Jacobian, so that the most probable point is that
            of the value's own density. PEtab defines some priors so.
    """

    distribution: Any
    scaling: Scaling
    peaks_as_value: bool = False

    @cached_property
    def sd(self) -> float:
        low, high = self.quantile(special.ndtr([-1, 1]))
        return float(high - low) / 2

    def log_density(self, coordinate: float) -> LogDensity:
        """SciPy gives no derivatives, so these are central differences."""
        step = STEP * self.sd
        values = self.scaling.value(coordinate + np.array([-step, 0, step]))
        low, high = self.distribution.support()
        margin = STEP * step * self.scaling.derivative(values[1])
        logs = self.distribution.logpdf(values.clip(low + margin, high - margin))
        if not self.peaks_as_value:
            logs = logs + np.log(self.scaling.derivative(values))
        return LogDensity(logs[1], (logs[2] - logs[0]) / (2 * step), self.sd**-2)

    def quantile(self, share: Any) -> Any:
        unreached = self._unreached
        return self.scaling.coordinate(self.distribution.ppf(unreached + share * (1 - unreached)))

    def share_below(self, coordinate: float) -> float:
        below = self.distribution.cdf(self.scaling.value(coordinate))
        return float((below - self._unreached) / (1 - self._unreached))

    @cached_property
    def _unreached(self) -> float:
        """The share of the distribution that is negative, where the unknown cannot be."""
        return 0.0 if self.scaling.signed else float(self.distribution.cdf(0))
