"""The compiled loops of histories.py."""

from typing import NamedTuple

import numba
import numpy as np

from ...arrays import Array
from ...progress import Progress
from ..native import cached

CHUNK = 256  # twins between two looks at the progress
FIRST_ROOM = 1 << 14  # events of one past
UNFINISHED = -1


class Tables(NamedTuple):
    """By (state, reaction), but for ``entries``."""

    back_rates: np.ndarray  # of the factual chain run backwards, summed over the reactions so far
    origins: np.ndarray  # the factual state from which the reaction leads here
    rates: np.ndarray  # of the factual world
    entries: np.ndarray  # for each factual state, where the other world begins; -1 if uncovered
    other_rates: np.ndarray
    targets: np.ndarray  # the other world's state after the reaction; -1 if uncovered


def follow_pasts(
    ends: np.ndarray, duration: float, tables: Tables, random: np.random.Generator
) -> tuple[np.ndarray, int]:
    """The twin of each cell in a factual state, and how many left the tables and were drawn again."""
    twins, lost, room = np.full(len(ends), -1), 0, FIRST_ROOM
    with Progress("Following the cells' pasts") as progress:
        for first in range(0, len(ends), CHUNK):
            chunk, seed = slice(first, first + CHUNK), random.integers(2**32)
            while True:  # the seed stays, so that a want of room favours no path
                past = np.empty(room), np.empty(room, np.intp), np.empty(room, np.intp)
                missed = _twins(ends[chunk], duration, tuple(tables), past, seed, twins[chunk])
                if missed != UNFINISHED:
                    break
                room *= 4
            lost += missed
            if missed > CHUNK:
                return twins, len(ends)
            progress.show(first / len(ends))
    return twins, lost


@numba.njit(_nrt=False, error_model="numpy")
def _draw_past(state: int, duration: float, back_rates: Array, origins: Array, past: Array) -> int:
    """Fills in a path, latest first: a wait in a state, after a reaction. Returns its length."""
    waits, reactions, states = past
    for count in range(len(waits)):
        total = back_rates[state, -1]
        wait = np.random.standard_exponential() / total
        waits[count], states[count] = min(wait, duration), state
        duration -= wait
        if duration <= 0:
            return count + 1
        mark, reaction = np.random.random() * total, 0
        for at in range(back_rates.shape[1] - 1):
            reaction += back_rates[state, at] <= mark
        reactions[count], state = reaction, origins[state, reaction]
    return UNFINISHED


@numba.njit(_nrt=False, error_model="numpy")
def _follow(
    twin: int, length: int, past: Array, rates: Array, other_rates: Array, targets: Array
) -> int:
    """Where a twin ends that meets the path from its beginning; -1 if it leaves the tables."""
    waits, reactions, states = past
    hazard = np.random.standard_exponential()  # that remains until the next event of its own
    for at in range(length - 1, -1, -1):
        state, wait = states[at], waits[at]
        while twin >= 0:
            excess = 0.0
            for reaction in range(rates.shape[1]):
                excess += max(other_rates[twin, reaction] - rates[state, reaction], 0.0)
            if excess * wait <= hazard:
                hazard -= excess * wait
                break
            wait -= hazard / excess
            hazard = np.random.standard_exponential()
            mark, chosen = np.random.random() * excess, 0
            for reaction in range(rates.shape[1] - 1):
                mark -= max(other_rates[twin, reaction] - rates[state, reaction], 0.0)
                chosen += mark >= 0
            twin = targets[twin, chosen]
        if twin < 0 or at == 0:
            break
        reaction = reactions[at - 1]
        own, other = rates[state, reaction], other_rates[twin, reaction]
        if other >= own or np.random.random() * own < other:
            twin = targets[twin, reaction]
    return twin


@cached
def _twins(
    ends: Array, duration: float, tables: Array, past: Array, seed: int, twins: Array
) -> int:
    """Fills in ``twins``. Returns how many were drawn again, and stops once that is too many."""
    back_rates, origins, rates, entries, other_rates, targets = tables
    np.random.seed(seed)  # Numba's own generator, of which each thread has one
    lost = done = 0
    while done < len(ends) and lost <= CHUNK:
        length = _draw_past(ends[done], duration, back_rates, origins, past)
        if length == UNFINISHED:
            return UNFINISHED
        first = entries[past[2][length - 1]]
        twins[done] = _follow(first, length, past, rates, other_rates, targets)
        lost += twins[done] < 0
        done += twins[done] >= 0
    return lost
