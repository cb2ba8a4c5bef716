"""Runs the compiled loop in chunks, on threads, with progress and Ctrl-C."""

import collections
import math
import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..equations import CLOCK
from ..errors import SymscmError, check_count, random_generator
from ..events import LONGEST_CASCADE
from ..memory import allocate, private_zeros
from ..progress import Progress
from .driver import (
    BAD_RATE,
    CANCELLED,
    FAULTY_LANE,
    LIST_FULL,
    LISTED,
    POINTS_DONE,
    TOO_MANY_EVENTS,
    driver,
)
from .lanes import LANES, kernel_workspace
from .network import EQUATIONS
from .step import (
    CASCADE_ROW,
    FIRST_WORLD_ROW,
    ROW_KEYS,
    SET_BY_EVENTS,
    TIME_ROW,
    WORLD_SIZE,
    propensity,
)

CHUNK_BYTES = 16_000_000


@dataclass(frozen=True)
class Job:
    """Some runs to simulate. A run depends on its number and the key, never on its chunk."""

    starts: np.ndarray  # the rows of one world or of two; for all runs, or for each
    key: np.ndarray
    runs: range
    start_time: float
    times: np.ndarray
    rows: np.ndarray  # the rows to record
    max_events: float

    def chunks(self, count: int = 1) -> Iterator["Job"]:
        """At least ``count`` parts where there are runs enough, each of a bounded size."""
        fitting = CHUNK_BYTES // (8 * len(self.times) * max(len(self.rows), 1))
        size = max(min(max(fitting, 8 * LANES), math.ceil(len(self.runs) / count)), 1)
        for first in range(0, len(self.runs), size):
            starts = self.starts[first : first + size] if len(self.starts) > 1 else self.starts
            yield replace(self, starts=starts, runs=self.runs[first : first + size])


def random_key(seed: Any) -> np.ndarray:
    """The four words that all runs' streams are derived from. ``seed`` may be a Generator."""
    return random_generator(seed).integers(2**64, size=4, dtype=np.uint64)


def run_chunk(
    job: Job,
    paths: np.ndarray | None = None,
    signals: np.ndarray | None = None,
    events: np.ndarray | None = None,
) -> np.ndarray | None:
    """The recorded rows as (run, time, row), or None if ``events`` was too short for the list."""
    worlds = job.starts.shape[1] // WORLD_SIZE
    paths = allocate((len(job.runs), len(job.times), len(job.rows))) if paths is None else paths
    signals = np.zeros(4, np.int64) if signals is None else signals
    state = private_zeros((FIRST_WORLD_ROW + worlds * WORLD_SIZE) * LANES)
    status = driver(worlds, events is not None)(
        state,
        state.view(np.uint64),
        kernel_workspace(worlds),
        private_zeros(3 * LANES).view(np.int64).reshape(LANES, 3),
        job.starts,
        job.key,
        job.runs.start,
        job.start_time,
        job.times,
        FIRST_WORLD_ROW + job.rows,
        paths,
        np.zeros((0, 2)) if events is None else events,
        job.max_events,
        signals,
    )
    if status in (BAD_RATE, TOO_MANY_EVENTS):
        raise _fault(state.reshape(-1, LANES)[:, signals[FAULTY_LANE]], status, job)
    return None if status == LIST_FULL else paths


def _fault(column: np.ndarray, status: int, job: Job) -> SymscmError:
    now = column[TIME_ROW]
    worlds = [
        dict(zip(ROW_KEYS, rows, strict=True)) | {CLOCK: now}
        for rows in column[FIRST_WORLD_ROW:].reshape(-1, WORLD_SIZE)
    ]
    with np.errstate(all="ignore"):
        rates = [(propensity(r, world), r, world) for world in worlds for r in EQUATIONS.reactions]
    if status == TOO_MANY_EVENTS:
        rate, reaction, _ = max(rates, key=lambda entry: entry[0])
        return SymscmError(
            f"Stopped at time {now:.6g} of {job.times[-1]:g}: reaction {reaction.name} fires "
            f"{rate:.3g} times per unit of time, so one run would take over {job.max_events:.0e} "
            "events. If the network explodes, ask for an earlier time. Otherwise lower "
            "molecules_per_unit, use method='ode', or raise max_events."
        )
    if column[CASCADE_ROW] > LONGEST_CASCADE:
        return SymscmError(
            f"At time {now:.6g} events trigger each other without end. Break the loop."
        )
    for world in worlds:
        for name in (name for name in EQUATIONS.changing if name in SET_BY_EVENTS):
            if world[name] < 0 or world[name] % 1:
                return SymscmError(
                    f"At time {now:.6g} an event sets {name} to {world[name]:g}, which is no "
                    "count. Round it with floor()."
                )
    rate, reaction, world = max(rates, key=lambda entry: entry[0] if entry[0] >= 0 else math.inf)
    read = ", ".join(f"{name} = {world[name]:g}" for name in EQUATIONS.reads(reaction.rate) if name)
    return SymscmError(
        f"At time {now:.6g} the rate of reaction {reaction.name} is {rate:g} ({read}). A rate must "
        "be finite and not negative: correct the law, or write each direction as a reaction."
    )


def thread_count(threads: int | None) -> int:
    if threads is None and hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    if threads is None:
        return os.cpu_count() or 1
    check_count("threads", threads)
    return threads


def on_threads(
    job: Job, chunks: Iterator[Job], work: Callable[[Job, np.ndarray], Any], threads: int
) -> Iterator[Any]:
    """The result of each chunk, in order. The calling thread only watches, so Ctrl-C reaches it."""
    progress, done = Progress("Simulating"), 0
    running: collections.deque[tuple[Future, np.ndarray]] = collections.deque()
    with ThreadPoolExecutor(threads) as pool:
        try:
            while True:
                while len(running) < 2 * threads and (chunk := next(chunks, None)):
                    signals = private_zeros(4).view(np.int64)
                    running.append((pool.submit(work, chunk, signals), signals))
                if not running:
                    return
                while not wait([running[0][0]], timeout=0.1).done:
                    points = done + sum(signals[POINTS_DONE] for _, signals in running)
                    progress.show(points / (len(job.runs) * len(job.times)))
                future, signals = running.popleft()
                done += signals[POINTS_DONE]
                yield future.result()
        finally:
            for _, signals in running:
                signals[CANCELLED] = 1
            progress.close()


def record(job: Job, threads: int | None = None) -> np.ndarray:
    """Every run's recorded rows, as (run, time, row)."""
    paths = allocate((len(job.runs), len(job.times), len(job.rows)))
    count = thread_count(threads)

    def work(chunk: Job, signals: np.ndarray) -> None:
        run_chunk(chunk, paths[chunk.runs.start - job.runs.start :][: len(chunk.runs)], signals)

    # More parts than threads even out the load, if each part can keep its lanes busy.
    parts = count * min(max(len(job.runs) // (count * 32 * LANES), 1), 4) if count > 1 else 1
    collections.deque(on_threads(job, job.chunks(parts), work, count), maxlen=0)
    return paths


def list_events(job: Job) -> np.ndarray:
    """The time and the reaction of every event of a job's single run."""

    def work(chunk: Job, signals: np.ndarray) -> np.ndarray:
        events = allocate((1 << 16, 2))
        while run_chunk(chunk, None, signals, events) is None:
            events, signals[LISTED] = allocate((4 * len(events), 2)), 0
        return events[: signals[LISTED]].copy()

    (events,) = on_threads(job, job.chunks(), work, 1)
    return events
