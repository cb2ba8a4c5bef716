"""Measured means, and what a network expects of them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from symscm.inference.means.duals import Differentiable, Dual, Parameters, joined
from symscm.inference.means.paths import Experiment, Paths
from symscm.runtime.equations import CLOCK, Equations
from symscm.runtime.errors import SymscmError
from symscm.runtime.numerics.ode import TOLERANCE


@dataclass(frozen=True, eq=False)
class Series:
    """Readings that share their formulas.

    A formula's inputs are CLOCK, the network's values, ``numbers``, and parameters of the fit.

    Attributes:
        column: What they are called.
        observable: What is read.
        noise: The standard deviation of the error, or with ``laplace`` its scale.
        readings: Their places among all readings.
        numbers: Inputs that each reading has its own value of.
        log: Whether the error is on the natural logarithm.
    """

    column: str
    observable: Differentiable
    noise: Differentiable
    readings: np.ndarray
    numbers: Mapping[Any, np.ndarray] = field(default_factory=dict)
    log: bool = False
    laplace: bool = False


class Expected(NamedTuple):
    """By reading, on the scale of its error."""

    mean: Dual
    noise: Dual


class Expectation:
    """Computes what is expected of some readings.

    Args:
        equations: The network.
        experiments: What was done.
        experiment_of: For each reading, its place among those.
        times: For each reading.
        series: Their formulas.
        weights: Of the cells that each experiment follows, whose average is read.
        tolerance: Of the solver.
    """

    def __init__(
        self,
        equations: Equations,
        experiments: Sequence[Experiment],
        experiment_of: np.ndarray,
        times: np.ndarray,
        series: Sequence[Series],
        weights: np.ndarray | None = None,
        tolerance: float = TOLERANCE,
    ) -> None:
        self.times, self.series = times, series
        self.weights = np.ones(1) if weights is None else weights
        pairs, self.record_of = np.unique(np.c_[experiment_of, times], axis=0, return_inverse=True)
        used = np.unique(experiment_of)
        self.experiments = [experiments[at] for at in used]
        self.grids = [pairs[pairs[:, 0] == at, 1] for at in used]
        read = (name for each in series for name in (*each.observable.names, *each.noise.names))
        names = [name for name in dict.fromkeys(read) if name in equations.values]
        self.column_of = {name: at for at, name in enumerate(names)}
        self.paths = Paths(equations, names, tolerance)

    def __call__(self, parameters: Parameters) -> Expected:
        """A mean with no logarithm is NaN."""
        records = joined(self.paths(self.experiments, self.grids, parameters), 1)
        shape = len(self.times), parameters.directions
        found = Expected(*(Dual(np.empty(shape[0]), np.empty(shape)) for _ in Expected._fields))
        for series in self.series:
            mean, noise = self._of_series(series, records, parameters)
            if series.log:
                with np.errstate(all="ignore"):
                    mean = Dual(np.log(mean.value), mean.tangent / np.expand_dims(mean.value, -1))
            for whole, part in zip(found, (mean, noise), strict=True):
                whole.value[series.readings], whole.tangent[series.readings] = part
        return found

    def _of_series(self, series: Series, records: Dual, parameters: Parameters) -> list[Dual]:
        own = self.record_of[series.readings]

        def look_up(name: Any) -> Dual:
            if name in self.column_of:
                return records.at((slice(None), own, self.column_of[name]))
            if name in series.numbers:
                return Dual(series.numbers[name], None)
            return Dual(self.times[series.readings], None) if name == CLOCK else parameters[name]

        formulas = series.observable, series.noise
        return [self._averaged(each(look_up, parameters.directions)) for each in formulas]

    def _averaged(self, of_cells: Dual) -> Dual:
        """From (cell, reading) to (reading,). What is the same in all cells has no such axis."""
        value, tangent = of_cells
        if np.ndim(value) == 2:
            value = self.weights @ value
        if tangent.ndim == 3:
            tangent = tangent[0] if len(tangent) == 1 else np.tensordot(self.weights, tangent, 1)
        return Dual(value, tangent)

    def refuse_undefined(self, expected: Expected) -> None:
        """Refuse values at which a reading has no likelihood."""
        has_mean, noise = np.isfinite(expected.mean.value), expected.noise.value
        wrong = ~(has_mean & np.isfinite(noise) & (noise > 0))
        if not wrong.any():
            return
        at = wrong.argmax()
        series = next(each for each in self.series if at in each.readings)
        where = f"{series.column} at time {self.times[at]:g}"
        if has_mean[at]:
            raise SymscmError(f"The noise of {where} is {noise[at]:g}. It must be above 0.")
        if series.log:
            raise SymscmError(
                f"The network gives {where} no positive value, so it has no logarithm. Give the "
                "reading a background, or noise on the linear scale."
            )
        raise SymscmError(f"The network gives {where} no finite value. Correct its formula.")
