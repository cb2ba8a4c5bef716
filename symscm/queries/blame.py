"""Abduction that reaches the rates: which mechanisms a cell disputes, and by how much."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from symscm.queries.worlds import World
from symscm.runtime.errors import NoEquilibriumError
from symscm.runtime.numerics.equilibrium import named_amounts
from symscm.runtime.numerics.linear_noise import Linear

# The prior on each mechanism's log rate is heavy-tailed: nearly always 0, and otherwise wide.
SURPRISE = 5.8  # the fall in chi-squared that blames a mechanism, where there is one reading
WRONG_RATE_SD = 3.0
MOST_WRONG_MECHANISMS = 12
Blame = tuple[tuple[int, int], ...]  # mechanisms, each with its log rate in steps of the grid


class Reading:
    """Some measured quantities as linear functions of a world's fluctuations."""

    def __init__(
        self, world: World, linear: Linear, names: Sequence[str], noise: np.ndarray
    ) -> None:
        self.noise = noise
        row = {name: at for at, name in enumerate(linear.kinetics.species)}
        if all(name in row for name in names):
            rows = [row[name] for name in names]
            self.mean, self.slopes = linear.amounts[rows], linear.link[rows]
        else:  # an output is differentiated numerically
            steps = 1e-6 * linear.amounts[linear.independent]
            probes = (linear.link * steps).T
            shifts = np.concatenate([[0 * linear.amounts], probes, -probes])
            named = named_amounts(world.equations, world.setting, linear.amounts + shifts)
            table = np.array([np.broadcast_to(named[name], len(shifts)) for name in names])
            self.mean = table[:, 0]
            self.slopes = (table[:, 1 : len(steps) + 1] - table[:, len(steps) + 1 :]) / (2 * steps)
        self.variance = self.slopes @ linear.covariance @ self.slopes.T + np.diag(noise**2)
        self.precision = pseudo_inverse(self.variance)
        # The prior chance that any rate is wrong is shared out, or large networks would always have one.
        readings = max(round(np.sum(self.precision * self.variance)), 1)
        self.surprise = SURPRISE + 2 * np.log(readings)


def pseudo_inverse(covariance: np.ndarray) -> np.ndarray:
    """Conservation makes readings redundant, and their scales may differ by many decades."""
    scale = np.sqrt(covariance.diagonal().clip(0))
    weights = np.divide(1, scale, out=np.zeros_like(scale), where=scale > 0)
    outer = np.outer(weights, weights)
    return np.linalg.pinv(covariance * outer, rcond=1e-11, hermitian=True) * outer


@dataclass(frozen=True)
class Mechanisms:
    """Reactions with the same effect, such as all that activate one protein, are blamed together."""

    names: list[str]
    members: np.ndarray  # (mechanism, reaction)


@functools.lru_cache(maxsize=64)
def _mechanisms(world: World) -> Mechanisms:
    first = {s.name: pool.name for pool in world.network.pools for s in pool.species}
    groups: dict[tuple[bool, tuple], list[int]] = {}
    reactions = world.kinetics.parts.reactions
    for at, reaction in enumerate(reactions):
        gains = any(step > 0 and first[name] == name for name, step in reaction.change.items())
        groups.setdefault((not gains, tuple(sorted(reaction.change.items()))), []).append(at)
    # A snapshot cannot tell more activation from less deactivation; ties go to activation.
    order = sorted(groups, key=lambda key: key[0])
    members = np.zeros((len(order), len(reactions)))
    for row, key in enumerate(order):
        members[row, groups[key]] = 1
    sides = [
        [" + ".join(s for s, n in change if sign * n > 0) for sign in (-1, 1)]
        for _, change in order
    ]
    return Mechanisms([f"{used} => {made}".strip() for used, made in sides], members)


class _Refit:
    """The observed world with some mechanisms' rates changed, and what abduction needs of it."""

    def __init__(self, linear: Linear, reading: Reading, members: np.ndarray) -> None:
        self.linear, self.reading = linear, reading
        self.directions = reading.slopes @ linear.sensitivity(members)  # (reading, mechanism)

    def evidence(self, values: np.ndarray, chosen: Sequence[int] = ()) -> np.ndarray:
        """For each cell and mechanism, the fall in chi-squared if its rate were free too."""
        reading, precision = self.reading, self.reading.precision
        if chosen:
            free = self.directions[:, chosen]
            precision = pseudo_inverse(reading.variance + WRONG_RATE_SD**2 * free @ free.T)
        weighted = precision @ self.directions
        strength = (self.directions * weighted).sum(0) + 1e-3 / WRONG_RATE_SD**2
        evidence = ((values - reading.mean) @ weighted) ** 2 / strength
        evidence[..., list(chosen)] = 0
        return evidence


class RateAbduction:
    """Finds the most probable rates for cells that have the same readings.

    Log rates lie on a grid, so that cells share the costly linearisations. The linear step that
    follows makes up for the rounding.
    """

    def __init__(self, world: World, names: Sequence[str], noise: np.ndarray) -> None:
        self.world, self.names, self.noise = world, names, noise
        self.mechanisms = _mechanisms(world)
        self.members = self.mechanisms.members
        self.usual = _Refit(world.linear, Reading(world, world.linear, names, noise), self.members)
        # Over half a step, curvature stays far below the smallest fluctuation.
        sd, amounts = world.linear.sd, world.linear.amounts
        self.grid = np.sqrt(0.1 * (sd[sd > 0] / amounts[sd > 0]).min(initial=0.05))
        self.refit = functools.lru_cache(maxsize=10**7 // (1 + len(amounts) ** 2) + 1)(self._refit)

    def factors(self, blame: Blame) -> np.ndarray:
        chosen, steps = np.array(blame, dtype=int).reshape(-1, 2).T
        return np.exp(self.grid * steps @ self.members[chosen])

    def _refit(self, blame: Blame) -> _Refit | None:
        if not any(steps for _, steps in blame):
            return self.usual
        try:
            linear = self.world.linear.with_factors(self.factors(blame))
        except NoEquilibriumError:
            return None
        if linear.steady.relaxation == 0:
            return None
        return _Refit(linear, Reading(self.world, linear, self.names, self.noise), self.members)

    def blame(self, values: np.ndarray) -> tuple[Blame, np.ndarray]:
        """Add the most suspect mechanism until one cell fits. Also gives the unrounded log rates."""
        chosen: list[int] = []
        refit, steps, logs = self.usual, np.zeros(0, dtype=int), np.zeros(0)
        while len(chosen) < MOST_WRONG_MECHANISMS:
            evidence = refit.evidence(values, chosen)
            if evidence.max() < refit.reading.surprise:
                break
            chosen.append(int(np.argmax(evidence > 0.98 * evidence.max())))
            steps = np.append(steps, 0)
            for _ in range(20):  # Gauss-Newton
                directions, logs = refit.directions[:, chosen], self.grid * steps
                weighted = directions.T @ refit.reading.precision
                curvature = weighted @ directions + np.eye(len(chosen)) / WRONG_RATE_SD**2
                slope = weighted @ (values - refit.reading.mean) - logs / WRONG_RATE_SD**2
                move = np.linalg.solve(curvature, slope)
                if abs(move).max() < 0.7 * self.grid or move @ slope < 0.01:
                    logs = logs + move
                    break
                trial = steps + np.rint(move / max(1, abs(move).max()) / self.grid).astype(int)
                if not (
                    moved := self.refit(tuple(sorted(zip(chosen, trial.tolist(), strict=True))))
                ):
                    break
                refit, steps, logs = moved, trial, self.grid * trial
        return tuple(zip(chosen, steps.tolist(), strict=True)), logs
