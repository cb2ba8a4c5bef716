"""Counterfactuals from the coupled linear noise approximation."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

import numpy as np

from symscm.queries.blame import WRONG_RATE_SD, Blame, RateAbduction, Reading, pseudo_inverse
from symscm.queries.draws import alike_rows, round_observed
from symscm.queries.worlds import World
from symscm.runtime.arrays import span
from symscm.runtime.memory import allocate
from symscm.runtime.numerics.linear_noise import Joint, Linear, Nested, matrix_root
from symscm.runtime.observations import Observations, impossible
from symscm.runtime.progress import Progress, waiting

BATCH = 8000  # draws at a time, over all cells: their arrays stay in the cache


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
        abduction = RateAbduction(factual, names, np.array([seen.noise[name] for name in names]))
        _check_certain(factual, abduction.usual.reading, names, values, cells)
        odd = abduction.usual.evidence(values[cells]).max(-1, initial=0)
        odd = odd >= abduction.usual.reading.surprise
        groups: dict[Blame, list[int]] = {(): cells[~odd].tolist()}
        for cell in cells[odd].tolist():
            blame, logs = abduction.blame(values[cell])
            groups.setdefault(tuple(sorted(blame)), []).append(cell)
            blamed = (abduction.mechanisms.names[at] for at, _ in blame)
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
        _round(result, worlds, seen, random)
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
    gain = shared @ pseudo_inverse(reading.slopes @ shared[:own] + np.diag(reading.noise**2))
    scale = np.sqrt(covariance.diagonal().clip(1e-300))
    root = joint.links @ matrix_root(covariance - gain @ shared.T, scale)
    expected = reading.mean + reading.slopes @ (joint.centres[0] - first.amounts)[first.independent]
    centres = joint.links @ (gain @ (values[cells] - expected).T) + joint.centres[..., None]
    for batch in _batches(len(cells), draws := result.shape[-1]):
        noise = random.standard_normal((root.shape[-1], len(cells[batch]) * draws))
        scatter = (root @ noise).reshape(*root.shape[:2], len(cells[batch]), draws)
        scatter += centres[..., batch, None]
        result[:, :, span(cells[batch])] = scatter


def _round(
    result: np.ndarray, worlds: Sequence[World], seen: Observations, random: np.random.Generator
) -> None:
    """It is the effect that gets rounded, and at random, so that a small one is not lost."""
    for batch in _batches(*result.shape[2:]):
        factual, *others = part = result[:, :, batch]
        part[1:] -= factual
        round_observed(worlds[0], factual, seen[np.arange(seen.cells)[batch]])
        for world, amounts in zip(worlds[1:], others, strict=True):
            amounts += factual
            world.lattice.nearest(amounts, random)
