"""The joint Gaussian likelihood of snapshots, from the generated rate equations.

The covariance is the linear noise approximation's. The mean has its second-order correction,
which at a hundred molecules is as large as the standard error of a thousand cells.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from symscm.inference.data import Cells, Group
from symscm.network import Network
from symscm.queries.linear import PROBE, mean_shift, shifted
from symscm.queries.worlds import World, world_of
from symscm.runtime.errors import NoEquilibriumError, SymscmError
from symscm.runtime.interventions import resolve
from symscm.runtime.kinetics import Kinetics, lyapunov
from symscm.runtime.resources import waiting
from symscm.runtime.settling import named_amounts
from symscm.runtime.steady import growth_rates, newton, settle

PRIOR_SD = 2.5  # of each logarithm, around its starting value: a factor of 12
STEP = 1e-4  # of central differences, in the logarithms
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
        return table[0] + (up + down - 2 * table[0]).sum(0) / (2 * PROBE**2), np.einsum(
            "kbi,kbj->bij", slopes, slopes
        )

    def _roots(self, kinetics: Kinetics, values: np.ndarray) -> np.ndarray:
        for fresh in (False, True):
            if fresh:
                do = dict(zip(self.rates, values[0], strict=True)) | self.world.do
                self.steady = settle(
                    Kinetics(self.world.equations, resolve(self.world.equations, do))
                )
            steady = self.steady
            all_free, link = kinetics.basis(steady.live, np.argsort(steady.amounts, kind="stable"))
            start = kinetics.start + (steady.amounts - kinetics.start)[..., all_free] @ link.T
            roots, converged = newton(
                kinetics,
                np.broadcast_to(start, (len(values), start.shape[-1])),
                steady.live,
                steady.peaks,
            )
            if converged.all() and ((roots > 0) == (steady.amounts > 0)).all():
                drift = kinetics.flow(roots).jacobian[0, steady.independent] @ steady.link
                if (growth_rates(drift) < 0).all():
                    self.steady = replace(steady, amounts=roots[0])
                    return roots
        raise NoEquilibriumError(
            "The network has no stable equilibrium at these rates. Start from others."
        )


@dataclass(frozen=True)
class Optimum:
    """The most probable logarithms, and the curvature of the posterior there."""

    logs: np.ndarray
    information: np.ndarray  # of the data alone
    log_likelihood: float
    log_posterior: float
    converged: bool

    @property
    def covariance(self) -> np.ndarray:
        return np.linalg.inv(self.information + np.eye(len(self.logs)) / PRIOR_SD**2)


class Likelihood:
    """Its unknowns are the logarithms of the free rates, and of each free scale and noise."""

    def __init__(self, network: Network, cells: Cells, rates: Sequence[str]) -> None:
        self.network, self.cells, self.rates = network, cells, list(rates)
        self.conditions = [Condition(world_of(network, do), rates) for do in cells.conditions]
        self.logarithmic = np.array([m.log for m in cells.measurements.values()])
        starts = {name: float(world_of(network).setting.values[name]) for name in rates}
        self.known: dict[str, float] = {}
        expected = self._expected_amounts(np.array([list(starts.values())]))
        for at, (column, measurement) in enumerate(cells.measurements.items()):
            readings = cells.readings[:, at]
            level = np.exp(np.nanmean(readings)) if measurement.log else abs(np.nanmean(readings))
            guesses = {
                "scale": level / expected[at] if level * expected[at] > 0 else 1.0,
                "noise": np.nanstd(readings) / 2 or 1.0,
            }
            for kind, guess in guesses.items():
                given = getattr(measurement, kind)
                (starts if given is None else self.known)[f"{kind} of {column}"] = (
                    guess if given is None else given
                )
        self.names, self.start = list(starts), np.log(list(starts.values()))
        self.groups = self.informative(cells.groups())

    def _expected_amounts(self, rates: np.ndarray) -> np.ndarray:
        names = [measurement.of for measurement in self.cells.measurements.values()]
        return np.mean(
            [condition.moments(rates, names)[0][0] for condition in self.conditions], axis=0
        )

    def informative(self, groups: list[Group]) -> list[Group]:
        """Without the columns that are fixed by others, or by the condition: those must just agree."""
        laws, kept_groups = self.moments(self.start[None]), []
        for group in groups:
            mean, covariance = (part[0] for part in laws[group.condition])
            mean, covariance = mean[group.columns], covariance[np.ix_(group.columns, group.columns)]
            kept: list[int] = []
            for at in range(len(mean)):
                weights = np.linalg.solve(covariance[np.ix_(kept, kept)], covariance[kept, at])
                if (
                    covariance[at, at] - covariance[at, kept] @ weights
                    > 1e-7 * covariance[at, at] + 1e-18 * mean[at] ** 2
                ):
                    kept.append(at)
                elif (
                    abs(group.mean[at] - mean[at] - (group.mean - mean)[kept] @ weights)
                    > 1e-3 * abs(mean[at]) + 0.05 * covariance[at, at] ** 0.5
                ):
                    raise SymscmError(
                        f"Column {list(self.cells.measurements)[group.columns[at]]} contradicts a "
                        "conserved total or a held amount. Correct the network, or give it a "
                        "Measurement with noise."
                    )
            if kept:
                kept_groups.append(
                    replace(
                        group,
                        columns=group.columns[kept],
                        mean=group.mean[kept],
                        scatter=group.scatter[np.ix_(kept, kept)],
                    )
                )
        return kept_groups

    def moments(
        self, logs: np.ndarray, conditions: Sequence[Condition] | None = None
    ) -> list[Moments]:
        """The law of the readings in each condition, for a batch of unknowns."""
        values = self.known | dict(zip(self.names, np.exp(logs).T, strict=True))
        scale, noise = (
            np.stack(
                [
                    np.broadcast_to(values[f"{kind} of {column}"], len(logs))
                    for column in self.cells.measurements
                ],
                -1,
            )
            for kind in ("scale", "noise")
        )
        names, laws = [measurement.of for measurement in self.cells.measurements.values()], []
        for condition in conditions or self.conditions:
            mean, covariance = condition.moments(np.exp(logs[:, : len(self.rates)]), names)
            positive = np.maximum(mean, 1e-30)
            slope = np.where(self.logarithmic, 1 / positive, scale)
            covariance = covariance * slope[:, :, None] * slope[:, None, :]
            logarithm = np.log(scale * positive) - np.log1p(covariance.diagonal(0, 1, 2)) / 2
            laws.append(
                (
                    np.where(self.logarithmic, logarithm, scale * mean),
                    covariance + noise[:, :, None] ** 2 * np.eye(len(names)),
                )
            )
        return laws

    def evaluate(
        self, logs: np.ndarray, groups: list[Group] | None = None
    ) -> tuple[float, np.ndarray, np.ndarray]:
        """The log-likelihood, its gradient and the Fisher information."""
        size = len(logs)
        laws = self.moments(
            logs + STEP * np.concatenate([np.zeros((1, size)), np.eye(size), -np.eye(size)])
        )
        value, gradient, information = 0.0, np.zeros(size), np.zeros((size, size))
        for group in self.groups if groups is None else groups:
            means, covariances = laws[group.condition]
            means, covariances = (
                means[:, group.columns],
                covariances[:, group.columns][:, :, group.columns],
            )
            whiten = np.linalg.inv(np.linalg.cholesky(covariances[0]))
            residual, count = whiten @ (group.mean - means[0]), len(group.rows)
            squares = whiten @ group.scatter @ whiten.T + np.outer(residual, residual)
            value += count * (
                np.log(whiten.diagonal() / np.sqrt(2 * np.pi)).sum() - np.trace(squares) / 2
            )
            by_mean = (means[1 : size + 1] - means[size + 1 :]) @ whiten.T / (2 * STEP)
            by_spread = (
                whiten @ (covariances[1 : size + 1] - covariances[size + 1 :]) @ whiten.T
            ).reshape(size, squares.size) / (2 * STEP)
            gradient += count * (
                by_mean @ residual + by_spread @ (squares - np.eye(len(residual))).ravel() / 2
            )
            information += count * (by_mean @ by_mean.T + by_spread @ by_spread.T / 2)
        return value, gradient, information

    def of_each_cell(self, logs: np.ndarray, cells: Cells) -> np.ndarray:
        laws, values = self.moments(logs[None]), np.zeros(len(cells.readings))
        for group in self.informative(cells.groups()):
            mean, covariance = (part[0] for part in laws[group.condition])
            whiten = np.linalg.inv(
                np.linalg.cholesky(covariance[np.ix_(group.columns, group.columns)])
            )
            residuals = (
                cells.readings[np.ix_(group.rows, group.columns)] - mean[group.columns]
            ) @ whiten.T
            values[group.rows] = (
                np.log(whiten.diagonal() / np.sqrt(2 * np.pi)).sum() - (residuals**2).sum(-1) / 2
            )
        return values

    def maximise(
        self,
        first: np.ndarray | None = None,
        groups: list[Group] | None = None,
        centre: np.ndarray | None = None,
        penalty: Callable[[np.ndarray], tuple[float, np.ndarray]] = lambda logs: (0.0, 0 * logs),
    ) -> Optimum:
        """Fisher scoring with Levenberg-Marquardt damping.

        The prior lies around ``centre``. ``penalty`` gives one more residual, and its gradient.
        """
        prior = self.start if centre is None else centre
        identity = np.eye(len(prior))

        def at(logs: np.ndarray) -> tuple[Optimum, float, np.ndarray, np.ndarray]:
            value, gradient, information = self.evaluate(logs, groups)
            posterior = value - ((logs - prior) ** 2).sum() / (2 * PRIOR_SD**2)
            residual, pull = penalty(logs)
            slope = gradient - (logs - prior) / PRIOR_SD**2 - residual * pull
            curvature = information + identity / PRIOR_SD**2 + np.outer(pull, pull)
            return (
                Optimum(logs, information, value, posterior, True),
                posterior - residual**2 / 2,
                slope,
                curvature,
            )

        best, height, slope, curvature = at(self.start if first is None else first)
        # Heavy damping at first lets the means settle before the spreads move the time scales.
        damping = 0.1 * best.information.diagonal().max(initial=0) if first is None else 1.0
        with waiting("Fitting"):
            for _ in range(300):
                if slope @ np.linalg.solve(curvature, slope) < 0.02:
                    return best
                step = np.linalg.solve(curvature + damping * identity, slope)
                try:
                    trial = at(best.logs + step / max(1, abs(step).max()))
                except (SymscmError, np.linalg.LinAlgError):
                    trial = best, -np.inf, slope, curvature
                gain = trial[1] - height
                if gain > 0:
                    (best, height, slope, curvature), damping = trial, damping / 3
                else:
                    damping = 4 * damping + 0.1
                if abs(gain) < 1e-4:
                    return best
        return replace(best, converged=False)

    def resampled(self, optimum: Optimum, random: np.random.Generator) -> np.ndarray:
        """An approximate posterior draw: the optimum for fresh data and a shifted prior.

        The rates that data leave open lie along curves, which a Gaussian draw would leave.
        """
        laws, groups = self.moments(optimum.logs[None]), []
        for group in self.groups:
            mean, covariance = (part[0] for part in laws[group.condition])
            root = np.linalg.cholesky(covariance[np.ix_(group.columns, group.columns)])
            noise = random.standard_normal((len(group.rows), len(root))) @ root.T
            centred = noise - noise.mean(0)
            groups.append(
                replace(
                    group,
                    mean=mean[group.columns] + noise.mean(0),
                    scatter=centred.T @ centred / len(noise),
                )
            )
        return self.maximise(
            optimum.logs, groups, self.start + PRIOR_SD * random.standard_normal(len(self.start))
        ).logs
