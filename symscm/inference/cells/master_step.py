"""One implicit step of a master equation and of its derivatives, on states in a narrow band.

The method is the SDIRK one of ``master.transient``. Every array of probabilities or rates has a last
axis of *lanes*: the value, and then its derivative in each direction. Those are the exact derivatives
of the step, and share its factorisation.
"""

from __future__ import annotations

from typing import NamedTuple

import numba
import numpy as np

from symscm.runtime.arrays import Array
from symscm.runtime.numerics.master.transient import DIAGONAL, STAGES
from symscm.runtime.numerics.native import cached

STAGE_COUNT = len(STAGES)
EARLIER = np.array([[*row, *[0.0] * (STAGE_COUNT - len(row))] for row in STAGES])
STAGE_TIMES = EARLIER.sum(1) + DIAGONAL  # as shares of the step
# The difference from the embedded method of order 3 (Hairer and Wanner, section IV.6).
ERROR_WEIGHTS = np.append(STAGES[-1], DIAGONAL) - [59 / 48, -17 / 96, 225 / 32, -85 / 12, 0]
NEGLIGIBLE = 1e-150  # smaller probabilities become 0, since subnormal numbers are slow


class Step(NamedTuple):
    """Where a step ends, for each kind of cell."""

    probabilities: np.ndarray  # (kind, state, lane)
    errors: np.ndarray  # of the first lane, as (kind, state)
    leaks: np.ndarray  # about how much has left the set from each state, as (kind, state)


def stepped(
    probabilities: np.ndarray, jumps: np.ndarray, levels: np.ndarray, targets: np.ndarray, band: int
) -> Step:
    """Take one step.

    Args:
        probabilities: At its start, as (kind, state, lane).
        jumps: Propensities times its length, as (kind, stage, level, lane). One stage stands for
            all, where they do not change.
        levels: Where each reaction has its propensity in each state, as (reaction, state).
        targets: The state that it leads to, likewise; -1 if that is outside the set.
        band: The greatest distance from a state to its target.
    """
    kinds, states, lanes = probabilities.shape
    step = Step(np.empty_like(probabilities), *np.zeros((2, kinds, states)))
    matrix, slopes = np.empty((states, 2 * band + 1)), np.empty((STAGE_COUNT, states, lanes))
    for kind in range(kinds):
        ends = (array[kind] for array in step)
        _step(probabilities[kind], jumps[kind], levels, targets, matrix, slopes, *ends)
    return step


@numba.njit(error_model="numpy", _nrt=False)
def _factorise(jumps: Array, levels: Array, targets: Array, matrix: Array) -> None:
    """LU of I - DIAGONAL h Q by (row, offset). It is diagonally dominant, so needs no pivoting."""
    states, band = len(matrix), matrix.shape[1] // 2
    for state in range(states):
        for offset in range(2 * band + 1):
            matrix[state, offset] = 1.0 if offset == band else 0.0
    for reaction in range(len(levels)):
        for state in range(states):
            rate, target = DIAGONAL * jumps[levels[reaction, state], 0], targets[reaction, state]
            matrix[state, band] += rate
            if target >= 0:
                matrix[target, band + state - target] -= rate
    for state in range(states):
        inverse = matrix[state, band] = 1 / matrix[state, band]
        reach = min(band, states - 1 - state)
        for down in range(1, reach + 1):
            pivot, row = matrix[state, band + 1 :], matrix[state + down, band - down + 1 :]
            factor = matrix[state + down, band - down] = matrix[state + down, band - down] * inverse
            for at in range(reach if factor else 0):
                row[at] -= factor * pivot[at]


@numba.njit(error_model="numpy", _nrt=False)
def _solve(matrix: Array, values: Array, first: int, end: int) -> None:
    """In place, for the lanes from ``first`` to before ``end``."""
    states, band = len(matrix), matrix.shape[1] // 2
    for state in range(states):
        for lane in range(first, end):
            total = values[state, lane]
            for up in range(min(band, state), 0, -1):
                total -= matrix[state, band - up] * values[state - up, lane]
            values[state, lane] = total if abs(total) > NEGLIGIBLE else 0.0
    for state in range(states - 1, -1, -1):
        for lane in range(first, end):
            total = values[state, lane]
            for down in range(min(band, states - 1 - state), 0, -1):
                total -= matrix[state, band + down] * values[state + down, lane]
            values[state, lane] = total * matrix[state, band]


@cached
def _step(
    start: Array,
    jumps: Array,
    levels: Array,
    targets: Array,
    matrix: Array,
    slopes: Array,
    now: Array,
    errors: Array,
    leaks: Array,
) -> None:
    states, lanes = start.shape
    for stage in range(STAGE_COUNT):
        own = jumps[min(stage, len(jumps) - 1)]
        if stage < len(jumps):
            _factorise(own, levels, targets, matrix)
        for state in range(states):
            for lane in range(lanes):
                known = start[state, lane]
                for earlier in range(stage):
                    known += EARLIER[stage, earlier] * slopes[earlier, state, lane]
                now[state, lane] = slopes[stage, state, lane] = known
        _solve(matrix, now, 0, 1)
        # A change of the propensities acts on the derivatives as a source of probability.
        for reaction in range(len(levels)):
            for state in range(states):
                level, target = levels[reaction, state], targets[reaction, state]
                if target < 0:
                    leaks[state] += own[level, 0] * abs(now[state, 0]) / STAGE_COUNT
                    continue
                weight = DIAGONAL * now[state, 0]
                for lane in range(1, lanes):
                    flux = weight * own[level, lane]
                    now[state, lane] -= flux
                    now[target, lane] += flux
        _solve(matrix, now, 1, lanes)
        for state in range(states):
            for lane in range(lanes):
                slopes[stage, state, lane] = (
                    now[state, lane] - slopes[stage, state, lane]
                ) / DIAGONAL
    # One more solve keeps fast reactions, which have settled, out of the estimate of the error.
    estimate = slopes[0]
    for state in range(states):
        total = 0.0
        for stage in range(STAGE_COUNT):
            total += ERROR_WEIGHTS[stage] * slopes[stage, state, 0]
        estimate[state, 0] = total
    _solve(matrix, estimate, 0, 1)
    for state in range(states):
        errors[state] = estimate[state, 0]
