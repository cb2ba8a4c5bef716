"""Counterfactuals from the coupled linear noise approximation, with abduction that reaches the rates."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from symscm.queries.draws import alike_rows
from symscm.queries.linear import Joint, Linear, Nested, matrix_root
from symscm.queries.worlds import World
from symscm.runtime.arrays import span
from symscm.runtime.errors import NoEquilibriumError
from symscm.runtime.observations import Observations, impossible
from symscm.runtime.resources import Progress, allocate, waiting
from symscm.runtime.settling import named_amounts

# The prior on each mechanism's log rate is heavy-tailed: nearly always 0, and otherwise wide.
SURPRISE = 5.8  # the fall in chi-squared that blames a mechanism, where there is one reading
WRONG_RATE_SD = 3.0
MOST_WRONG_MECHANISMS = 12
BATCH = 8000  # draws at a time, over all cells: their arrays stay in the cache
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
            precision = _pseudo_inverse(reading.variance + WRONG_RATE_SD**2 * free @ free.T)
        weighted = precision @ self.directions
        strength = (self.directions * weighted).sum(0) + 1e-3 / WRONG_RATE_SD**2
        evidence = ((values - reading.mean) @ weighted) ** 2 / strength
        evidence[..., list(chosen)] = 0
        return evidence


class _Abduction:
    """Finds the most probable rates for cells that have the same readings.

    Log rates lie on a grid, so that cells share the costly linearisations. The linear step that
    follows makes up for the rounding.
    """

    def __init__(self, world: World, names: Sequence[str], noise: np.ndarray) -> None:
        self.world, self.names, self.noise = world, names, noise
        self.members = _mechanisms(world).members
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
) -> tuple[np.ndarray, dict[int, dict[str, float]]]:
    """The changing species as (world, species, cell, draw), and by cell the factors on suspect rates.

    The first world is the observed one. With ``copied``, one more world is like the last, but takes
    those species from the first. Then no draws are rounded.
    """
    factual, usual = worlds[0], _joint_of(tuple(worlds), tuple(copied))
    result = allocate((len(usual.worlds), len(factual.kinetics.species), seen.cells, draws))
    everything = np.array([name for name in seen.values if name not in factual.equations.inputs])
    table, progress, done = seen.table(everything.tolist()), Progress("Abducting rates"), 0.0
    at_odds: dict[int, dict[str, float]] = {}
    for cells in alike_rows(np.isnan(table)):
        present = ~np.isnan(table[cells[0]])
        names, values = everything[present].tolist(), table[:, present]
        abduction = _Abduction(factual, names, np.array([seen.noise[name] for name in names]))
        _check_certain(factual, abduction.usual.reading, names, values, cells)
        odd = abduction.usual.evidence(values[cells]).max(-1, initial=0)
        odd = odd >= abduction.usual.reading.surprise
        groups: dict[Blame, list[int]] = {(): cells[~odd].tolist()}
        for cell in cells[odd].tolist():
            blame, logs = abduction.blame(values[cell])
            groups.setdefault(tuple(sorted(blame)), []).append(cell)
            blamed = (_mechanisms(factual).names[at] for at, _ in blame)
            at_odds[cell] = dict(zip(blamed, np.exp(logs).tolist(), strict=True))
            progress.show((done := done + 0.5) / seen.cells)
        for blame, own in groups.items():
            refit, joint, covariance = abduction.refit(blame), usual, usual.covariance
            assert refit
            if blame:
                others = (w.linear.with_factors(abduction.factors(blame)) for w in worlds[1:])
                joint = _joint([refit.linear, *others], copied)
                # The blamed rates stay uncertain.
                shifts = joint.sensitivity(abduction.members[[at for at, _ in blame]])
                covariance = joint.covariance + WRONG_RATE_SD**2 * shifts @ shifts.T
            if own:
                _condition(result, np.array(own), joint, covariance, refit.reading, values, random)
            progress.show((done := done + len(own) * (0.5 if blame else 1)) / seen.cells)
    progress.close()
    if not copied:
        _round(result, worlds, random)
    return result, at_odds


def _check_certain(
    world: World, reading: Reading, names: Sequence[str], values: np.ndarray, cells: np.ndarray
) -> None:
    """What does not fluctuate must have been read as it is."""
    for at in np.flatnonzero(reading.variance.diagonal() <= 0).tolist():
        is_count = names[at] in world.equations.changing and not world.uncountable
        slack = 1e-6 * abs(reading.mean[at]) + 0.5 * is_count
        wrong = abs(values[cells, at] - reading.mean[at]) > slack
        if wrong.any():
            cause = f"at equilibrium {names[at]} is always {reading.mean[at]:g}"
            raise impossible(np.isin(np.arange(len(values)), cells[wrong]), cause)


def _batches(cells: int, draws: int) -> Iterator[slice]:
    size = max(BATCH // draws, 1)
    return (slice(first, first + size) for first in range(0, cells, size))


def _condition(
    result: np.ndarray,
    cells: np.ndarray,
    joint: Joint,
    covariance: np.ndarray,
    reading: Reading,
    values: np.ndarray,
    random: np.random.Generator,
) -> None:
    """Fill in some cells' draws of all worlds, given their readings."""
    own, first = reading.slopes.shape[1], joint.worlds[0]
    shared = covariance[:, :own] @ reading.slopes.T
    gain = shared @ _pseudo_inverse(reading.slopes @ shared[:own] + np.diag(reading.noise**2))
    scale = np.sqrt(covariance.diagonal().clip(1e-300))
    root = joint.links @ matrix_root(covariance - gain @ shared.T, scale)
    expected = reading.mean + reading.slopes @ (joint.centres[0] - first.amounts)[first.independent]
    centres = joint.links @ (gain @ (values[cells] - expected).T) + joint.centres[..., None]
    for batch in _batches(len(cells), result.shape[-1]):
        noise = random.standard_normal((root.shape[-1], len(cells[batch]) * result.shape[-1]))
        scatter = (root @ noise).reshape(*root.shape[:2], len(cells[batch]), -1)
        scatter += centres[..., batch, None]
        result[:, :, span(cells[batch])] = scatter


def _round(result: np.ndarray, worlds: Sequence[World], random: np.random.Generator) -> None:
    """It is the effect that gets rounded, and at random, so that a small one is not lost."""
    for batch in _batches(*result.shape[2:]):
        factual, *others = part = result[:, :, batch]
        part[1:] -= factual
        worlds[0].lattice.nearest(factual)
        for world, amounts in zip(worlds[1:], others, strict=True):
            amounts += factual
            world.lattice.nearest(amounts, random)
