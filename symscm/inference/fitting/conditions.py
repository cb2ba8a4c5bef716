"""The mean and covariance of a snapshot under one intervention, as functions of the rates.

The covariance is the linear noise approximation's. The mean has its second-order correction,
which at a hundred molecules is as large as the standard error of a thousand cells.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from symscm.queries.worlds import World
from symscm.runtime.errors import NoEquilibriumError
from symscm.runtime.interventions import resolve
from symscm.runtime.numerics.equilibrium import named_amounts
from symscm.runtime.numerics.kinetics import Kinetics, lyapunov
from symscm.runtime.numerics.linear_noise import PROBE, mean_shift, shifted
from symscm.runtime.numerics.roots import growth_rates, newton
from symscm.runtime.numerics.steady_state import settle

Moments = tuple[np.ndarray, np.ndarray]


class Condition:
    """The law of some species and outputs under one intervention, for a batch of rates."""

    def __init__(self, world: World, rates: Sequence[str]) -> None:
        self.world, self.rates, self.steady = world, rates, world.linear.steady

    def moments(self, values: np.ndarray, names: Sequence[str]) -> Moments:
        """Means as (batch, name) and covariances. The batch lies close around its first row."""
        equations = self.world.equations
        setting = resolve(equations, dict(zip(self.rates, values.T, strict=True)) | self.world.do)
        kinetics = Kinetics(equations, setting)
        roots = self._roots(kinetics, values)
        independent, link = self.steady.independent, self.steady.link
        flow = kinetics.flow(roots)
        drift = flow.jacobian[:, independent] @ link
        covariance = lyapunov(drift, kinetics.diffusion(flow)[:, independent][:, :, independent])
        jitter = 1e-12 * covariance * np.eye(len(independent)) + 1e-300 * np.eye(len(independent))
        axes = np.moveaxis(link @ np.linalg.cholesky(covariance + jitter), -1, 0)
        centre = shifted(roots, mean_shift(kinetics, self.steady, roots, drift, axes))
        states = centre + PROBE * np.concatenate([np.zeros((1, *roots.shape)), axes, -axes])
        named = named_amounts(equations, setting, states)
        table = np.stack([np.broadcast_to(named[name], states.shape[:2]) for name in names], -1)
        up, down = np.split(table[1:], 2)
        slopes = (up - down) / (2 * PROBE)
        curvature = (up + down - 2 * table[0]).sum(0) / (2 * PROBE**2)
        return table[0] + curvature, np.einsum("kbi,kbj->bij", slopes, slopes)

    def _roots(self, kinetics: Kinetics, values: np.ndarray) -> np.ndarray:
        for fresh in (False, True):
            if fresh:
                do = dict(zip(self.rates, values[0], strict=True)) | self.world.do
                equations = self.world.equations
                self.steady = settle(Kinetics(equations, resolve(equations, do)))
            steady = self.steady
            all_free, link = kinetics.basis(steady.live, np.argsort(steady.amounts, kind="stable"))
            start = kinetics.start + (steady.amounts - kinetics.start)[..., all_free] @ link.T
            start = np.broadcast_to(start, (len(values), start.shape[-1]))
            roots, converged = newton(kinetics, start, steady.live, steady.peaks)
            if converged.all() and ((roots > 0) == (steady.amounts > 0)).all():
                drift = kinetics.flow(roots).jacobian[0, steady.independent] @ steady.link
                if (growth_rates(drift) < 0).all():
                    self.steady = replace(steady, amounts=roots[0])
                    return roots
        raise NoEquilibriumError(
            "The network has no stable equilibrium at these rates. Start from others."
        )
