"""The calls that users of gillespie.py make."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..equations import Equations
from ..errors import SymscmError, listing, unknown_name
from ..interventions import Do, resolve, solve_targets
from ..numerics.ode import TOLERANCE
from ..setting import Setting
from .layout import Layout
from .limits import MAX_EVENTS
from .runner import OdeRunner, ReplayRunner, Runner, Spread

METHODS = ("ssa", "ode")
RUNS_IN_A_SUMMARY_CHUNK, MOST_SUMMARY_CHUNKS = 512, 64


class EventPath(NamedTuple):
    """Every firing of one run: its time, and its reaction's position in REACTIONS."""

    times: np.ndarray
    reactions: np.ndarray


class Simulator:
    """Simulates one network. It is cheap to make: code is compiled, or loaded, by the first run."""

    def __init__(self, equations: Equations) -> None:
        self.equations = equations

    def simulate(
        self,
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
        tolerance: float = TOLERANCE,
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
            species: What to record, by default all of SPECIES. Parameters can be recorded too.
            start: When the intervention begins.
            max_events: A run that is heading for more events than this is refused.
            tolerance: The relative error of each step, for method="ode".
            spread: Runs the chunks of work elsewhere: spread(work, chunks) yields each work(chunk).
        """
        if method not in METHODS:
            raise unknown_name(method, "method", METHODS)
        arguments = self.equations, times, runs, seed, species, threads, max_events, spread
        if method == "ode":
            solver = OdeRunner(*arguments)
            solver.tolerance = tolerance
            return solver.paths(None, do, start, twins=False)[:, :, 0]
        return Runner(*arguments).paths(None, do, start, twins=False)[:, :, 0]

    def twins(
        self,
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
        """Factual and counterfactual paths that share each reaction's clock, each (run, time, species).

        Both worlds are under ``given``. From ``start`` on, the second is under ``do`` as well. The
        other arguments are those of ``simulate``.
        """
        runner = Runner(self.equations, times, runs, seed, species, threads, max_events, spread)
        paths = runner.paths(given, do, start, twins=True)
        return paths[:, :, 0], paths[:, :, 1]

    def summarise(
        self,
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
        """The mean and the standard deviation over runs, each (time, species), in constant memory.

        The arguments are those of ``simulate``.
        """
        from .jobs import moments, on_threads

        runner = Runner(self.equations, times, runs, seed, species, threads, max_events)
        setting = runner.setting(solve_targets(self.equations, do))

        def attempt(layout: Layout) -> tuple[np.ndarray, np.ndarray]:
            job = runner.job(layout, [setting], runner.times, runner.names)
            # The chunks fix the order of the sums, so they do not depend on the number of workers.
            chunks = job.chunks(min(-(-runs // RUNS_IN_A_SUMMARY_CHUNK), MOST_SUMMARY_CHUNKS))
            if spread:
                return _pooled(spread(moments, chunks))
            return _pooled(on_threads(job, chunks, moments, runner.threads))

        return runner.with_room(attempt)

    def events(
        self, until: float, seed: Any = None, do: Do | None = None, run: int = 0
    ) -> EventPath:
        """Every firing up to a time, of the very run that ``simulate`` gives for this seed."""
        from .jobs import list_events

        if not isinstance(run, int | np.integer) or run < 0:
            raise SymscmError(f"run is {run!r}. Give a whole number, 0 or more.")
        runner = Runner(self.equations, [until], 1, seed, [])
        setting = runner.setting(solve_targets(self.equations, do))

        def attempt(layout: Layout) -> np.ndarray:
            job = runner.job(layout, [setting], runner.times, [])
            return list_events(replace(job, runs=range(run, run + 1)))

        listed = runner.with_room(attempt)
        return EventPath(listed[:, 0], listed[:, 1].astype(np.int64))

    def replay(
        self,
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
        """Twins as ``twins`` gives them, exactly conditioned on every firing of the factual world."""
        if self.equations.events:
            raise SymscmError(
                "A recorded path cannot be replayed with events "
                f"({listing(e.name for e in self.equations.events)}). Condition on a snapshot instead."
            )
        when, which = np.array(path.times, np.float64), np.array(path.reactions, np.int64)
        known = (which >= 0) & (which < len(self.equations.reactions))
        in_order = (np.diff(when, prepend=0) >= 0).all()
        if when.shape != which.shape or not in_order or not known.all():
            raise SymscmError(
                "The path needs one known reaction for each time, with times in order from 0."
            )
        runner = ReplayRunner(self.equations, times, runs, seed, species)
        runner.event_times, runner.event_reactions = when, which
        paths = runner.paths(given, do, start, twins=True)
        return paths[:, :, 0], paths[:, :, 1]

    def equilibrium(self, do: Do | None = None) -> dict[str, float]:
        """The deterministic steady state that the initial state leads to, by species and output."""
        from ..numerics.equilibrium import equilibrium_of  # SciPy is slow to import

        setting = resolve(self.equations, solve_targets(self.equations, do))
        return equilibrium_of(self.equations, setting)

    def advance(
        self,
        settings: Sequence[Setting],
        times: Any,
        runs: int,
        seed: Any = None,
        *,
        species: Sequence[str] | None = None,
        threads: int | None = None,
        max_events: float = MAX_EVENTS,
        spread: Spread | None = None,
    ) -> tuple[np.ndarray, list[Setting]]:
        """Exact runs from given states, for methods that choose or continue their own runs.

        Args:
            settings: That of one world, or those of twins. Each value is a number, or an array
                (run,) that gives each run its own. The value of CLOCK is the time of the start.
            times: The times to record, none before the start.
            runs, seed, species, threads, max_events, spread: As for ``simulate``.

        Returns:
            The values as (run, time, world, species), and the settings at the last time. Passing
            those back continues the runs, with any events that are still waiting.
        """
        runner = Runner(self.equations, times, runs, seed, species, threads, max_events, spread)
        return runner.advance(settings, runner.times, go_on=True)


def _pooled(parts: Any) -> tuple[np.ndarray, np.ndarray]:
    """The mean and standard deviation of all runs, from each chunk's ``moments``."""
    count, mean, squares = 0, np.zeros(()), np.zeros(())
    for size, own_mean, own_squares in parts:
        count += size
        gap = own_mean - mean
        mean = mean + gap * size / count
        squares = squares + own_squares + gap**2 * size * (count - size) / count
    return mean, np.sqrt(squares / (count - 1)) if count > 1 else np.full_like(mean, np.nan)
