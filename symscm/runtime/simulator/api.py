"""The functions that users of gillespie.py call."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..errors import SymscmError, listing, unknown_name
from ..interventions import Do, resolve, solve_targets
from ..numerics.equilibrium import equilibrium_of
from .jobs import (
    Job,
    list_events,
    on_threads,
    run_chunk,
)
from .limits import MAX_EVENTS
from .network import EQUATIONS
from .runners import EventPath, ReplayRunner, Runner, Spread


def simulate(
    times: Any,
    runs: int = 1,
    seed: Any = None,
    do: Do | None = None,
    method: str = "ssa",
    threads: int | None = None,
    *,
    species: Sequence[str] | None = None,
    start: float = 0.0,
    max_events: float = MAX_EVENTS,
    spread: Spread | None = None,
) -> np.ndarray:
    """Amounts as (run, time, species), from the initial state at time 0.

    Args:
        times: The times to record, in increasing order.
        runs: How many trajectories. One seed gives one result, whatever the threads and times.
        seed: A whole number or a NumPy Generator.
        do: The intervention. An array with one value for each run makes a sweep.
        method: "ssa" is Gillespie's exact method; "ode" is the deterministic path.
        threads: By default, one for each core.
        species: What to record, by default all of SPECIES.
        start: When the intervention begins.
        max_events: A run that is heading for more events than this is refused.
        spread: Runs the chunks of work elsewhere.
    """
    if method not in ("ssa", "ode"):
        raise unknown_name(method, "method", ("ssa", "ode"))
    runner = Runner(times, runs, seed, species, threads, max_events, spread, method)
    return runner.paths([do], start)[:, :, 0]


def twins(
    times: Any,
    runs: int = 1,
    seed: Any = None,
    do: Do | None = None,
    given: Do | None = None,
    threads: int | None = None,
    *,
    species: Sequence[str] | None = None,
    start: float = 0.0,
    max_events: float = MAX_EVENTS,
    spread: Spread | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Factual and counterfactual paths that share each reaction's clock, as ``simulate`` gives them.

    Both worlds are under ``given``. From ``start`` on, the second is under ``do`` as well.
    """
    runner = Runner(times, runs, seed, species, threads, max_events, spread)
    paths = runner.paths([None, do], start, given)
    return paths[:, :, 0], paths[:, :, 1]


def summarise(
    times: Any,
    runs: int,
    seed: Any = None,
    do: Do | None = None,
    threads: int | None = None,
    *,
    species: Sequence[str] | None = None,
    max_events: float = MAX_EVENTS,
    spread: Spread | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the standard deviation over runs as (time, species), in constant memory."""
    runner = Runner(times, runs, seed, species, threads, max_events, spread)
    job = runner.job([runner.setting(do)], runner.times, runner.names)
    # The chunks fix the order of the sums, so they do not depend on the number of workers.
    chunks = job.chunks(min(-(-runs // 512), 64))
    parts = spread(moments, chunks) if spread else on_threads(job, chunks, moments, runner.threads)
    count, mean, squares = 0, np.zeros(()), np.zeros(())
    for size, own_mean, own_squares in parts:
        count += size
        gap = own_mean - mean
        mean = mean + gap * size / count
        squares = squares + own_squares + gap**2 * size * (count - size) / count
    return mean, np.sqrt(squares / (runs - 1)) if runs > 1 else np.full_like(mean, np.nan)


def moments(job: Job, signals: np.ndarray | None = None) -> tuple[int, np.ndarray, np.ndarray]:
    """A chunk's number of runs, mean and sum of squared deviations."""
    paths: Any = run_chunk(job, None, signals)
    mean = paths.mean(0)
    paths -= mean
    return len(paths), mean, np.einsum("rts,rts->ts", paths, paths)


def events(until: float, seed: Any = None, do: Do | None = None, run: int = 0) -> EventPath:
    """Every firing up to a time, of the very run that ``simulate`` gives for this seed."""
    runner = Runner([until], 1, seed, [])
    job = runner.job([runner.setting(do)], runner.times, [])
    listed = list_events(replace(job, runs=range(run, run + 1)))
    return EventPath(listed[:, 0], listed[:, 1].astype(np.int64))


def replay(
    path: EventPath,
    times: Any,
    runs: int = 1,
    seed: Any = None,
    do: Do | None = None,
    given: Do | None = None,
    *,
    species: Sequence[str] | None = None,
    start: float = 0.0,
) -> tuple[np.ndarray, np.ndarray]:
    """Twins as ``twins`` gives them, exactly conditioned on every event of the factual world."""
    if EQUATIONS.events:
        raise SymscmError(
            "A recorded path cannot be replayed with events "
            f"({listing(e.name for e in EQUATIONS.events)}). Condition on a snapshot instead."
        )
    when, which = np.array(path.times, np.float64), np.array(path.reactions, np.int64)
    known = (which >= 0) & (which < len(EQUATIONS.reactions))
    if when.shape != which.shape or not (np.diff(when, prepend=0) >= 0).all() or not known.all():
        raise SymscmError(
            "The path needs one known reaction for each time, with times in order from 0."
        )
    runner = ReplayRunner(times, runs, seed, species)
    runner.path = EventPath(when, which)
    paths = runner.paths([None, do], start, given)
    return paths[:, :, 0], paths[:, :, 1]


def equilibrium(do: Do | None = None) -> dict[str, float]:
    """The deterministic steady state that the initial state leads to."""
    return equilibrium_of(EQUATIONS, resolve(EQUATIONS, solve_targets(EQUATIONS, do)))
