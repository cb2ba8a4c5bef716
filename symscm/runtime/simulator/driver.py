"""The compiled loop around a kernel: it starts runs, records them on the grid and retires them."""

import contextlib
import functools
import math
import sys
from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from .lanes import LANES, LONGEST_BURST, advance, begin_run
from .step import (
    ARRIVAL_ROW,
    FIRED_ROW,
    FIRST_WORLD_ROW,
    PICK_ROW,
    RANDOM_ROW,
    STOP_ROW,
    TIME_ROW,
    TOTAL_ROW,
    WAIT_ROW,
)

# What the loop and the thread that watches it tell each other.
CANCELLED, POINTS_DONE, LISTED, FAULTY_LANE = range(4)
FINISHED, BAD_RATE, TOO_MANY_EVENTS, LIST_FULL = range(4)
PATIENCE = 30_000_000  # steps before a run's length is judged: a fast start is no explosion


def compile_cached(function: Callable, variant: str) -> Any:
    """Compile on first use, and keep the result on disk where that is possible."""
    # Numba ties a cache to the name under which its module was imported.
    function.__qualname__ = f"{__name__}-{function.__name__}-{variant}"
    compiled = numba.njit(nogil=True, error_model="numpy", _nrt=False)(function)
    if __name__ in sys.modules:
        with contextlib.suppress(RuntimeError):  # no folder is writable
            compiled.enable_caching()

    @functools.wraps(compiled, updated=())
    def call(*arguments: Any) -> Any:
        try:
            return compiled(*arguments)
        except OSError:  # the disk is full, but the code has been compiled
            return compiled(*arguments)

    return call


@numba.njit(_nrt=False)
def seed_stream(
    state: np.ndarray, words: np.ndarray, lane: int, stride: int, key: np.ndarray, run: int
) -> None:
    """Give a run a random stream of its own: SplitMix64's mixer over the key and the run's number."""
    # The first step takes no time and fires nothing, but makes the first real draws.
    state[WAIT_ROW * stride + lane], state[PICK_ROW * stride + lane] = 1e-200, math.inf
    for at in range(4):
        word = key[at] + np.uint64(run) * np.uint64(0x9E3779B97F4A7C15)
        word = (word ^ (word >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        word = (word ^ (word >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        words[(RANDOM_ROW + at) * stride + lane] = word ^ (word >> np.uint64(31))


@functools.cache
def driver(worlds: int, listing: bool) -> Any:
    """The loop for one world or for twins, which also lists every event if ``listing``."""

    def drive(
        state: np.ndarray,  # (row, lane), flat
        words: np.ndarray,  # the same memory as integers
        workspace: Any,
        books: np.ndarray,  # for each lane: its run, its next grid point and its steps so far
        starts: np.ndarray,  # (run or 1, row)
        key: np.ndarray,
        first_run: int,
        start_time: float,
        times: np.ndarray,
        recorded_rows: np.ndarray,
        paths: np.ndarray,  # (run, time, recorded row)
        events: np.ndarray,  # (event, 2): its time and its reaction
        max_events: float,
        signals: np.ndarray,
    ) -> int:
        runs, points = paths.shape[0], len(times)
        used = min(LANES, runs)
        started, running, burst = 0, 0, 0
        for lane in range(LANES):
            books[lane, 0] = -1
            state[STOP_ROW * LANES + lane] = -math.inf
        while not signals[CANCELLED]:
            waiting = 0
            for lane in range(used):
                run = books[lane, 0]
                if run >= 0:
                    books[lane, 2] += burst
                    arrival = state[ARRIVAL_ROW * LANES + lane]
                    if arrival <= state[STOP_ROW * LANES + lane]:
                        if books[lane, 2] > PATIENCE:
                            ahead = state[TOTAL_ROW * LANES + lane] * (times[-1] - arrival)
                            if ahead > max_events:
                                signals[FAULTY_LANE] = lane
                                return TOO_MANY_EVENTS
                        continue
                    if math.isnan(arrival):
                        signals[FAULTY_LANE] = lane
                        return BAD_RATE
                    waiting += 1
                    point = books[lane, 1]
                    while point < points and times[point] < arrival:
                        for at in range(len(recorded_rows)):
                            paths[run, point, at] = state[recorded_rows[at] * LANES + lane]
                        point += 1
                    signals[POINTS_DONE] += point - books[lane, 1]
                    books[lane, 1] = point
                    if point < points:
                        state[STOP_ROW * LANES + lane] = times[point]
                        continue
                    books[lane, 0] = -1
                    running -= 1
                if started < runs:
                    source = started if len(starts) > 1 else 0
                    for row in range(starts.shape[1]):
                        state[(FIRST_WORLD_ROW + row) * LANES + lane] = starts[source, row]
                    seed_stream(state, words, lane, LANES, key, first_run + started)
                    state[TIME_ROW * LANES + lane] = start_time
                    state[STOP_ROW * LANES + lane] = times[0]
                    books[lane, 0], books[lane, 1], books[lane, 2] = started, 0, 0
                    begin_run(state, workspace, worlds)
                    started += 1
                    running += 1
            if not running:
                break
            while books[used - 1, 0] < 0:
                used -= 1
            # Short bursts waste checks, and long ones leave lanes waiting at their grid times.
            if listing:
                burst = 1
            elif LANES == 1 or waiting * 8 < used:
                burst = min(burst + 1 + burst // 8, LONGEST_BURST) if LANES > 1 else LONGEST_BURST
            else:
                burst = max(burst - 1 - burst // 8, 2)
            advance(state, workspace, used, burst, worlds, listing)
            if listing and state[FIRED_ROW * LANES] >= 0:
                if signals[LISTED] == len(events):
                    return LIST_FULL
                events[signals[LISTED], 0] = state[TIME_ROW * LANES]
                events[signals[LISTED], 1] = state[FIRED_ROW * LANES]
                signals[LISTED] += 1
        return FINISHED

    return compile_cached(drive, f"{worlds}-{listing}")
