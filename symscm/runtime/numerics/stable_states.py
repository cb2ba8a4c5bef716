"""Looks for stable states besides the one that the initial state leads to."""

from __future__ import annotations

import numpy as np

from .kinetics import Kinetics
from .roots import growth_rates, newton
from .steady_state import Steady

MOST_SEARCHED_SPECIES = 200
STARTS = 32


def other_stable_states(kinetics: Kinetics, steady: Steady) -> list[np.ndarray]:
    """The distinct stable states that widely scattered starts, with the same totals, lead to."""
    independent, link = kinetics.basis(steady.live, np.argsort(steady.amounts, kind="stable"))
    if not len(independent):
        return []
    with np.errstate(all="ignore"):
        ends = _relaxed(kinetics, _scattered(steady, independent, link), independent, link, steady)
        ends = ends[~_same(ends, steady.amounts, steady)]
        if not len(ends):
            return []
        roots, converged = newton(kinetics, ends, steady.live, steady.peaks)
    states = [steady.amounts]
    for root in roots[converged]:
        new = not _same(np.array(states), root, steady).any()
        if new and (growth_rates(kinetics.flow(root).jacobian[independent] @ link) < 0).all():
            states.append(root)
    return states[1:]


def _same(states: np.ndarray, state: np.ndarray, steady: Steady) -> np.ndarray:
    return (abs(states - state) <= 1e-3 * state + 1e-6 * steady.peaks).all(-1)


def _scattered(steady: Steady, independent: np.ndarray, link: np.ndarray) -> np.ndarray:
    """Move along each free direction in turn, mostly to near one end of its range."""
    random = np.random.default_rng(0)  # fixed, so that a network always gets the same verdict
    states = np.tile(steady.amounts, (STARTS, 1))
    for at in np.concatenate([random.permutation(len(independent)) for _ in range(2)]):
        direction = link[:, at]
        room = states / abs(direction)
        down = room[:, direction > 0].min(-1)
        own_scale = random.random(STARTS) < 0.5
        scale = np.where(own_scale, steady.peaks[independent[at]], steady.peaks.max())
        if (direction < 0).any():
            span = down + room[:, direction < 0].min(-1)
        else:
            span = scale * 10 ** random.uniform(-2, 3, STARTS)
        share = random.beta(0.3, 0.3, STARTS).clip(1e-3, 1 - 1e-3)
        states += np.outer(span * share - down, direction)
    return states


def _relaxed(
    kinetics: Kinetics,
    states: np.ndarray,
    independent: np.ndarray,
    link: np.ndarray,
    steady: Steady,
) -> np.ndarray:
    """Implicit Euler steps that grow while they stay positive: a cheap, batched stand-in for the ODE."""
    pace = abs(kinetics.flow(states).jacobian).max((-2, -1)) + steady.relaxation
    step = 1 / np.nan_to_num(pace, nan=1)
    for _ in range(120):
        flow = kinetics.flow(states)
        drift = flow.jacobian[:, independent] @ link
        matrix = np.eye(len(independent)) / step[:, None, None] - drift
        usable = np.linalg.slogdet(matrix)[0] > 0  # or the step would run against an unstable mode
        matrix[~usable] = np.eye(len(independent))
        moves = np.linalg.solve(matrix, flow.drift[:, independent, None])[..., 0] @ link.T
        taken = usable & (states + moves >= -1e-12 * steady.peaks).all(-1)
        states = np.where(taken[:, None], (states + moves).clip(0), states)
        step = np.where(taken, np.minimum(2 * step, 1e6 / steady.relaxation), step / 4)
        if _same(states, steady.amounts, steady).all():
            break
    return states
