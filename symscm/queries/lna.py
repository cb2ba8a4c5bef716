"""Counterfactuals from the coupled linear noise approximation, with abduction that reaches the rates."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from symscm.queries.linear import Joint, Linear, Nested, matrix_root
from symscm.queries.worlds import World
from symscm.runtime.errors import NoEquilibriumError
from symscm.runtime.observations import Observations, impossible
from symscm.runtime.resources import Progress, allocate, waiting
from symscm.runtime.settling import named_amounts

# The prior on each mechanism's log rate is heavy-tailed: nearly always 0, and otherwise wide.
SURPRISE = 5.8  # the fall in chi-squared that blames a mechanism, where there is one reading
WRONG_RATE_SD = 3.0
MOST_WRONG_MECHANISMS = 12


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
            shifts = np.concatenate(
                [[0 * linear.amounts], (linear.link * steps).T, -(linear.link * steps).T]
            )
            named = named_amounts(world.equations, world.setting, linear.amounts + shifts)
            table = np.array([np.broadcast_to(named[name], len(shifts)) for name in names])
            self.mean = table[:, 0]
            self.slopes = (table[:, 1 : len(steps) + 1] - table[:, len(steps) + 1 :]) / (2 * steps)
        self.variance = self.slopes @ linear.covariance @ self.slopes.T + np.diag(noise**2)
        self.precision = _pseudo_inverse(self.variance)
        # The prior chance that any rate is wrong is shared out, or large networks would always have one.
        readings = max(round(np.sum(self.precision * self.variance)), 1)
        self.surprise = SURPRISE + 2 * np.log(readings)


def _pseudo_inverse(covariance: np.ndarray) -> np.ndarray:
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


def _evidence(
    reading: Reading, shifts: np.ndarray, residuals: np.ndarray, chosen: Sequence[int] = ()
) -> np.ndarray:
    """For each cell and mechanism, the fall in chi-squared if its rate were free too."""
    directions, precision = reading.slopes @ shifts, reading.precision
    if chosen:
        free = directions[:, chosen]
        precision = _pseudo_inverse(reading.variance + WRONG_RATE_SD**2 * free @ free.T)
    weighted = precision @ directions
    return (residuals @ weighted) ** 2 / ((directions * weighted).sum(0) + 1e-3 / WRONG_RATE_SD**2)


def _abduct_rates(
    world: World, names: Sequence[str], noise: np.ndarray, values: np.ndarray
) -> tuple[Linear, dict[int, float]]:
    """The most probable rates for one cell, by adding the most suspect mechanism until it fits."""
    members, linear = _mechanisms(world).members, world.linear
    reading = Reading(world, linear, names, noise)
    chosen: list[int] = []
    logs = np.zeros(0)
    while len(chosen) < MOST_WRONG_MECHANISMS:
        evidence = _evidence(reading, linear.sensitivity(members), values - reading.mean, chosen)
        evidence[chosen] = 0
        if evidence.max() < reading.surprise:
            break
        chosen.append(int(np.argmax(evidence > 0.98 * evidence.max())))
        logs = np.append(logs, 0)
        for _ in range(20):  # Gauss-Newton
            directions = reading.slopes @ linear.sensitivity(members[chosen])
            weighted = directions.T @ reading.precision
            curvature = weighted @ directions + np.eye(len(chosen)) / WRONG_RATE_SD**2
            step = np.linalg.solve(
                curvature, weighted @ (values - reading.mean) - logs / WRONG_RATE_SD**2
            )
            step /= max(1, abs(step).max())
            try:
                moved = linear.with_factors(np.exp((logs + step) @ members[chosen]))
            except NoEquilibriumError:
                break
            if moved.steady.relaxation == 0:
                break
            linear, logs = moved, logs + step
            reading = Reading(world, linear, names, noise)
            if step @ curvature @ step < 0.01:
                break
    return linear, dict(zip(chosen, logs, strict=True))


def _joint(linears: list[Linear], copied: Sequence[int]) -> Joint:
    return Joint([*linears, Nested(linears[-1], linears[0], copied)] if copied else linears)


@functools.lru_cache(maxsize=16)
def _joint_of(worlds: tuple[World, ...], copied: tuple[int, ...]) -> Joint:
    return _joint([world.linear for world in worlds], copied)


@waiting("Solving the linear noise approximation")
def lna_draws(
    worlds: Sequence[World],
    seen: Observations,
    draws: int,
    random: np.random.Generator,
    copied: Sequence[int] = (),
) -> tuple[np.ndarray, list[dict[str, float]]]:
    """The changing species as (world, species, cell, draw), and each cell's factors on suspect rates.

    The first world is the observed one. With ``copied``, one more world is like the last, but takes
    those species from the first. Then no draws are rounded.
    """
    factual = worlds[0]
    joint, mechanisms = _joint_of(tuple(worlds), tuple(copied)), _mechanisms(factual)
    result = allocate((len(joint.worlds), len(factual.kinetics.species), seen.cells, draws))
    at_odds: list[dict[str, float]] = [{} for _ in range(seen.cells)]
    everything = [name for name in seen.values if name not in factual.equations.inputs]
    table = (
        np.array([seen.values[name] for name in everything]).reshape(len(everything), seen.cells).T
    )
    patterns, pattern_of = np.unique(~np.isnan(table), axis=0, return_inverse=True)
    progress, done = Progress("Abducting rates"), 0
    for number, pattern in enumerate(patterns):
        cells = np.flatnonzero(pattern_of == number)
        names = [name for name, present in zip(everything, pattern, strict=True) if present]
        noise, values = (
            np.array([seen.noise[name] for name in names]),
            table[np.ix_(cells, pattern)],
        )
        reading = Reading(factual, factual.linear, names, noise)
        residuals = values - reading.mean
        for at in np.flatnonzero(reading.variance.diagonal() <= 0):
            wrong = abs(residuals[:, at]) > 1e-6 * abs(reading.mean[at])
            if wrong.any():
                cause = f"at equilibrium {names[at]} is always {reading.mean[at]:g}"
                raise impossible(np.isin(np.arange(seen.cells), cells[wrong]), cause)
        evidence = _evidence(reading, factual.linear.sensitivity(mechanisms.members), residuals)
        odd = evidence.max(-1, initial=0) >= reading.surprise
        result[:, :, cells[~odd]] = _conditioned(
            joint, joint.covariance, reading, values[~odd], draws, random
        )
        for cell, own in zip(cells[odd], values[odd], strict=True):
            linear, logs = _abduct_rates(factual, names, noise, own)
            groups = mechanisms.members[list(logs)]
            factors = np.exp(np.array(list(logs.values())) @ groups)
            refitted = _joint(
                [linear, *(world.linear.with_factors(factors) for world in worlds[1:])], copied
            )
            shifts = WRONG_RATE_SD * refitted.sensitivity(groups)  # the rates stay uncertain
            covariance = refitted.covariance + shifts @ shifts.T
            result[:, :, [cell]] = _conditioned(
                refitted,
                covariance,
                Reading(factual, linear, names, noise),
                own[None],
                draws,
                random,
            )
            at_odds[cell] = {mechanisms.names[at]: float(np.exp(log)) for at, log in logs.items()}
            progress.show((done := done + 1) / odd.sum() / len(patterns))
    progress.close()
    if not copied:
        # It is the effect that gets rounded, and at random, so that a small one is not lost.
        result[1:] -= result[0]
        factual.lattice.nearest(result[0])
        for world, amounts in zip(worlds[1:], result[1:], strict=True):
            amounts += result[0]
            world.lattice.nearest(amounts, random)
    return result, at_odds


def _conditioned(
    joint: Joint,
    covariance: np.ndarray,
    reading: Reading,
    values: np.ndarray,
    draws: int,
    random: np.random.Generator,
) -> np.ndarray:
    """Draws of all worlds given the readings of some cells, as (world, species, cell, draw)."""
    own = reading.slopes.shape[1]
    shared = covariance[:, :own] @ reading.slopes.T
    gain = shared @ _pseudo_inverse(reading.slopes @ shared[:own] + np.diag(reading.noise**2))
    root = matrix_root(covariance - gain @ shared.T, np.sqrt(covariance.diagonal().clip(1e-300)))
    shift = (joint.centres[0] - joint.worlds[0].amounts)[joint.worlds[0].independent]
    residuals = values - reading.mean - reading.slopes @ shift
    centres = joint.links @ (gain @ residuals.T) + joint.centres[..., None]
    scatter = (joint.links @ root) @ random.standard_normal((root.shape[1], len(values) * draws))
    scatter = scatter.reshape(*centres.shape, draws)
    scatter += centres[..., None]
    return scatter
