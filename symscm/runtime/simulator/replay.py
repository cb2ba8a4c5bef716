"""The counterfactual of a recorded event path, which can be sampled exactly."""

import functools
import math
from typing import Any

import numpy as np

from .driver import compile_cached, seed_stream
from .step import (
    ARRIVAL_ROW,
    FIRST_WORLD_ROW,
    RANDOM_ROW,
    STOP_ROW,
    TIME_ROW,
    Column,
    next_place,
    random_uniform,
    scalar_step,
)
from .tables import fire, rate_of

REPLAYED, IMPOSSIBLE_EVENT, FAULTY_RATE = range(3)
clock_step = scalar_step(next_place)


@scalar_step
def uniform_step(column: Column, worlds: int, unused: Any) -> Any:
    words = [column[RANDOM_ROW + at] for at in range(4)]
    number = random_uniform(words)
    column.update(enumerate(words, RANDOM_ROW))
    return number


@functools.cache
def replayer() -> Any:
    def replay_once(
        column: np.ndarray,
        words: np.ndarray,
        tables: Any,
        rates: np.ndarray,  # (world, reaction)
        key: np.ndarray,
        run: int,
        event_times: np.ndarray,
        event_reactions: np.ndarray,
        times: np.ndarray,
        rows: np.ndarray,
        path: np.ndarray,
    ) -> tuple[int, Any]:
        """Keep each event with probability min(1, a'/a), and add events at the rate a' - a."""
        seed_stream(column, words, 0, 1, key, run)
        following, point, fired = 0, 0, -1
        while point < len(times):
            if fired < 0:
                first, last = 0, rates.shape[1]
            else:
                first, last = tables.dependents_from[fired], tables.dependents_from[fired + 1]
            for at in range(first, last):
                reaction = at if fired < 0 else np.int64(tables.dependents[at])
                for world in range(2):
                    rates[world, reaction] = rate_of(column, tables, reaction, world)
                    if not 0 <= rates[world, reaction] < math.inf:
                        return FAULTY_RATE, reaction
            surplus = 0.0
            for reaction in range(rates.shape[1]):
                surplus += max(rates[1, reaction] - rates[0, reaction], 0.0)
            due = event_times[following] if following < len(event_times) else math.inf
            column[STOP_ROW] = 1e300
            place = clock_step(column, 2, surplus)
            now = min(column[ARRIVAL_ROW], due)
            while point < len(times) and times[point] < now:
                for at in range(len(rows)):
                    path[point, at] = column[FIRST_WORLD_ROW + rows[at]]
                point += 1
            if point == len(times):
                break
            column[TIME_ROW] = now
            if now == due:
                fired = event_reactions[following]
                if rates[0, fired] == 0:
                    return IMPOSSIBLE_EVENT, following
                if uniform_step(column, 2, 0.0) * rates[0, fired] < rates[1, fired]:
                    fire(column, tables, fired, 1)
                fire(column, tables, fired, 0)
                following += 1
            elif place == math.inf:  # an alarm
                fired = -1
            else:
                for reaction in range(rates.shape[1]):
                    if rates[1, reaction] > rates[0, reaction] and place >= 0:
                        place -= rates[1, reaction] - rates[0, reaction]
                        fired = reaction
                fire(column, tables, fired, 1)
        return REPLAYED, 0

    return compile_cached(replay_once, "twins")
