"""The linear noise approximation of one world, and of several that share their clocks."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from .kinetics import Kinetics, lyapunov
from .roots import growth_rates, newton
from .steady_state import Steady, settle

PROBE = 0.1  # of a standard deviation, which keeps a probe of curvature among positive amounts


def mean_shift(
    kinetics: Kinetics, steady: Steady, roots: np.ndarray, drift: np.ndarray, axes: np.ndarray
) -> np.ndarray:
    """How far curvature moves the true mean from the root, to second order.

    The outer products of ``axes``, along their first dimension, add up to the covariance.
    """
    probes = roots + PROBE * np.concatenate([axes, -axes])
    flows = kinetics.flow(probes, jacobian=False).drift - kinetics.flow(roots, jacobian=False).drift
    bend = flows.sum(0)[..., steady.independent, None] / (2 * PROBE**2)
    return np.nan_to_num(-np.linalg.solve(drift, bend)[..., 0] @ steady.link.T)


def shifted(roots: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """The corrected mean. With very few molecules the expansion fails, and so it fades out."""
    relative = np.divide(shift, roots, out=np.zeros_like(shift), where=roots > 0)
    return roots + shift / (1 + (relative**2).max(-1, keepdims=True, initial=0))


class Linear:
    """Fluctuations around a stable state, in the coordinates of its independent species."""

    def __init__(self, kinetics: Kinetics, steady: Steady) -> None:
        self.kinetics, self.steady = kinetics, steady
        self.amounts, self.independent, self.link = steady.amounts, steady.independent, steady.link
        self.flow = kinetics.flow(self.amounts)
        self.drift = self.flow.jacobian[self.independent] @ self.link

    @cached_property
    def covariance(self) -> np.ndarray:
        return lyapunov(self.drift, self.noise_shared_with(self))

    @cached_property
    def sd(self) -> np.ndarray:
        """Of every species."""
        return np.sqrt(((self.link @ self.covariance) * self.link).sum(-1).clip(0))

    @cached_property
    def mean_shift(self) -> np.ndarray:
        axes = (self.link @ matrix_root(self.covariance)).T
        return mean_shift(self.kinetics, self.steady, self.amounts, self.drift, axes)

    def response(self, push: np.ndarray) -> np.ndarray:
        """The shift of the independent species under a small, constant extra drift."""
        return -np.linalg.solve(self.drift, push[self.independent])

    def sensitivity(self, groups: np.ndarray) -> np.ndarray:
        """Their shift for each group of reactions, per unit of its logarithmic rate."""
        changes = self.kinetics.parts.drift(groups * self.flow.rates).T
        return self.response(self.kinetics.effect(self.flow.route, changes))

    def noise_shared_with(self, other: Linear) -> np.ndarray:
        """S diag(min(a, a')) S': a reaction fires in both worlds at the smaller of its two rates."""
        mine, theirs = self.kinetics, other.kinetics
        alike = self.flow.rates * other.flow.rates > 0
        shared = np.minimum(abs(self.flow.rates), abs(other.flow.rates)) * alike
        for kinetics, opposite in ((mine, theirs), (theirs, mine)):
            for row, state in enumerate(kinetics.pushed):
                if state not in opposite.pushed:  # an instant exit has no counterpart
                    shared = shared * (kinetics.pushed_steps[row] >= 0)
        noise = mine.effect(self.flow.route, mine.parts.diffusion(shared))
        noise = theirs.effect(other.flow.route, noise.T).T
        return noise[np.ix_(self.independent, other.independent)]

    def with_factors(self, factors: np.ndarray) -> Linear:
        """The same world, with each reaction's rate multiplied."""
        kinetics = copy.copy(self.kinetics)
        kinetics.factors = factors
        root, converged = newton(kinetics, self.amounts, self.steady.live, self.steady.peaks)
        if converged and ((root > 0) == (self.amounts > 0)).all():
            moved = Linear(kinetics, replace(self.steady, amounts=root))
            if (growth_rates(moved.drift) < 0).all():
                return moved
        return Linear(kinetics, settle(kinetics, self.amounts))


class Nested(Linear):
    """A world in which some species are not its own, but copy those of another, moment by moment."""

    def __init__(self, world: Linear, leader: Linear, copied: Sequence[int]) -> None:
        kinetics, start = copy.copy(world.kinetics), world.amounts.copy()
        kinetics.free = kinetics.free.copy()
        copied = list(copied)
        kinetics.free[copied], start[copied] = 0, leader.amounts[copied]
        super().__init__(kinetics, settle(kinetics, start))
        self.copy_link = np.zeros_like(leader.link)
        self.copy_link[copied] = leader.link[copied]
        self.drive = world.kinetics.flow(self.amounts).jacobian[self.independent] @ self.copy_link


class Joint:
    """Several worlds as one Gaussian. The first is the factual one."""

    def __init__(self, worlds: Sequence[Linear]) -> None:
        self.worlds = worlds
        edges = np.cumsum([0, *(len(world.independent) for world in worlds)])
        drift = np.zeros((edges[-1], edges[-1]))
        self.links = np.zeros((len(worlds), len(worlds[0].amounts), edges[-1]))
        for at, world in enumerate(worlds):
            own = slice(edges[at], edges[at + 1])
            drift[own, own], self.links[at, :, own] = world.drift, world.link
            if isinstance(world, Nested):
                drift[own, : edges[1]], self.links[at, :, : edges[1]] = world.drive, world.copy_link
        self.drift = drift
        # A nested world has no such correction, so beside one the others go without it too.
        plain = any(isinstance(world, Nested) for world in worlds)
        self.centres = np.array(
            [w.amounts if plain else shifted(w.amounts, w.mean_shift) for w in worlds]
        )
        noise = np.block([[one.noise_shared_with(other) for other in worlds] for one in worlds])
        self.covariance = lyapunov(drift, noise)

    def sensitivity(self, groups: np.ndarray) -> np.ndarray:
        pushes = [world.drift @ world.sensitivity(groups) for world in self.worlds]
        return np.linalg.solve(self.drift, np.concatenate(pushes))


def matrix_root(covariance: np.ndarray, scale: np.ndarray | None = None) -> np.ndarray:
    """An R with R R' equal to the covariance, which may be singular and of mixed scales."""
    scale = np.sqrt(covariance.diagonal().clip(1e-300)) if scale is None else scale
    variances, axes = np.linalg.eigh(covariance / np.outer(scale, scale))
    kept = variances > 1e-11
    return scale[:, None] * axes[:, kept] * np.sqrt(variances[kept])
