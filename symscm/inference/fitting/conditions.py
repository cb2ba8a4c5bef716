"""The mean and covariance of a snapshot under one intervention, as functions of the rates.

The covariance is the linear noise approximation's. The mean has its second-order correction,
which at a hundred molecules is as large as the standard error of a thousand cells.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from symscm.queries.worlds import World
from symscm.runtime.errors import NoEquilibriumError
from symscm.runtime.interventions import resolve
from symscm.runtime.numerics.equilibrium import named_amounts
from symscm.runtime.numerics.kinetics import Kinetics
from symscm.runtime.numerics.linear_noise import linear_noise

Moments = tuple[np.ndarray, np.ndarray]


class Condition:
    """The law of some species and outputs under one intervention, for a batch of rates."""

    def __init__(self, world: World, rates: Sequence[str]) -> None:
        self.world, self.rates, self.steady = world, rates, world.linear.steady

    def moments(self, values: np.ndarray, names: Sequence[str]) -> Moments:
        """Means as (batch, name) and covariances. The batch lies close around its first row."""
        equations = self.world.equations
        setting = resolve(
            equations, dict(zip(self.rates, values.T, strict=True)) | self.world.actions
        )
        (_, linear), *others = linear_noise(Kinetics(equations, setting), self.steady)
        if others:
            raise NoEquilibriumError(
                "The equilibrium changes its kind at these rates. Start from others."
            )
        self.steady = linear.steady

        def readings(states: np.ndarray) -> np.ndarray:
            named = named_amounts(equations, setting, states)
            return np.stack([np.broadcast_to(named[name], states.shape[:-1]) for name in names], -1)

        mean, gradient = linear.linearised(readings)
        covariance = gradient @ linear.covariance @ gradient.mT
        return np.broadcast_to(mean, (len(values), len(names))), np.broadcast_to(
            covariance, (len(values), len(names), len(names))
        )
