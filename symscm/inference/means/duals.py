"""Values that carry their derivatives along several directions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from symscm.runtime.expressions import Formula


class Dual(NamedTuple):
    """An array of any shape, and its derivatives as (*shape, direction)."""

    value: Any
    tangent: Any  # None where a formula's input has no derivatives

    def at(self, index: Any) -> Dual:
        """A part, by an index of the leading axes."""
        return Dual(self.value[index], self.tangent[index])


def joined(parts: Sequence[Dual], axis: int = 0) -> Dual:
    values, tangents = zip(*parts, strict=True)
    return Dual(np.concatenate(values, axis), np.concatenate(tangents, axis))


class Parameters:
    """What a likelihood is evaluated at: values by name, and their tangents as (name, direction)."""

    def __init__(self, names: Sequence[str], values: np.ndarray, tangents: np.ndarray) -> None:
        self.position = {name: at for at, name in enumerate(names)}
        self.all = Dual(values, tangents)
        self.directions = tangents.shape[-1]

    def __getitem__(self, name: str) -> Dual:
        return self.all.at(self.position[name])

    def taken(self, names: Sequence[str]) -> Dual:
        return self.all.at([self.position[name] for name in names])


class Differentiable:
    """A formula with its partial derivatives."""

    def __init__(self, formula: Formula) -> None:
        self.formula, self.names = formula, formula.names
        self.slopes = [formula.derivative(name) for name in self.names]

    def __call__(self, look_up: Callable[[Any], Dual], directions: int) -> Dual:
        """From each input that it names, to the result. All broadcast against each other."""
        inputs = {name: look_up(name) for name in self.names}
        values = {name: each.value for name, each in inputs.items()}
        tangent = np.zeros(directions)
        with np.errstate(all="ignore"):
            for each, slope in zip(inputs.values(), self.slopes, strict=True) if directions else ():
                if each.tangent is not None:
                    steepness = np.asarray(slope(*map(values.__getitem__, slope.names)))
                    # Where there is no derivative, as for sqrt(0), the solver takes 0 too.
                    steepness = np.where(np.isfinite(steepness), steepness, 0.0)
                    tangent = tangent + steepness[..., None] * each.tangent
            return Dual(self.formula(*values.values()), tangent)
