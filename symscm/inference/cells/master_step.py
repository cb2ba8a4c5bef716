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


@numba.njit(error_model="numpy", _nrt=False, fastmath={"contract"})
def _add(target: Array, factor: float, source: Array) -> None:
    for at in range(len(target)):
        target[at] += factor * source[at]


@numba.njit(error_model="numpy", _nrt=False, fastmath={"contract"})
def _solve_one(matrix: Array, values: Array) -> None:
    """In place, for values as (state,)."""
    states, band = len(matrix), matrix.shape[1] // 2
    for state in range(states):
        total = values[state]
        for up in range(min(band, state), 0, -1):
            total -= matrix[state, band - up] * values[state - up]
        values[state] = total if abs(total) > NEGLIGIBLE else 0.0
    for state in range(states - 1, -1, -1):
        total = values[state]
        for down in range(min(band, states - 1 - state), 0, -1):
            total -= matrix[state, band + down] * values[state + down]
        values[state] = total * matrix[state, band]


@numba.njit(error_model="numpy", _nrt=False, fastmath={"contract"})
def _solve(matrix: Array, values: Array) -> None:
    """In place, for values as (state, lane)."""
    states, band = len(matrix), matrix.shape[1] // 2
    for state in range(states):
        for up in range(min(band, state), 0, -1):
            if matrix[state, band - up] != 0:
                _add(values[state], -matrix[state, band - up], values[state - up])
    for state in range(states - 1, -1, -1):
        for down in range(min(band, states - 1 - state), 0, -1):
            if matrix[state, band + down] != 0:
                _add(values[state], -matrix[state, band + down], values[state + down])
        for lane in range(values.shape[1]):
            value = values[state, lane] * matrix[state, band]
            values[state, lane] = value if abs(value) > NEGLIGIBLE else 0.0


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
    states, everything = len(start), now.reshape(-1)
    first = errors  # the first lane alone, until the errors are known
    for stage in range(STAGE_COUNT):
        own, slope = jumps[min(stage, len(jumps) - 1)], slopes[stage].reshape(-1)
        if stage < len(jumps):
            _factorise(own, levels, targets, matrix)
        for at, value in enumerate(start.reshape(-1)):
            everything[at] = value
        for earlier in range(stage):
            _add(everything, EARLIER[stage, earlier], slopes[earlier].reshape(-1))
        for at in range(len(slope)):
            slope[at] = everything[at]
        for state in range(states):
            first[state] = now[state, 0]
        _solve_one(matrix, first)
        # A change of the propensities acts on the derivatives as a source of probability.
        for reaction in range(len(levels)):
            for state in range(states):
                rates, target = own[levels[reaction, state]], targets[reaction, state]
                if target < 0:
                    leaks[state] += rates[0] * abs(first[state]) / STAGE_COUNT
                elif len(rates) > 1:
                    _add(now[state], -DIAGONAL * first[state], rates)
                    _add(now[target], DIAGONAL * first[state], rates)
        if now.shape[1] > 1:
            _solve(matrix, now)
        for state in range(states):
            now[state, 0] = first[state]
        for at in range(len(slope)):
            slope[at] = (everything[at] - slope[at]) / DIAGONAL
    for state in range(states):
        errors[state] = 0.0
        for stage in range(STAGE_COUNT):
            errors[state] += ERROR_WEIGHTS[stage] * slopes[stage, state, 0]
    # One more solve keeps fast reactions, which have settled, out of the estimate of the error.
    _solve_one(matrix, errors)
