"""Checks the arguments of a simulation, and takes it through its phases."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ..equations import CLOCK, Equations
from ..errors import SymscmError, check_count, random_generator, unknown_name
from ..interventions import Actions, Do, Initial, Scale, both_worlds, by_names, resolve
from ..memory import allocate
from ..numerics.ode import TOLERANCE, solve
from ..setting import Setting
from ..whole_molecules import in_counts
from .layout import Layout, layout_of
from .limits import DEEPEST_QUEUE, MAX_EVENTS

if TYPE_CHECKING:  # the modules that need Numba are imported when a run starts
    from .jobs import Job

# Does the work of each chunk elsewhere, and yields the results in order.
Spread = Callable[[Callable[["Job"], Any], Iterable["Job"]], Iterable[Any]]
QUEUE_DEPTH = ("queue depth",)  # among a setting's values, where it has events waiting
RUNS_IN_A_REMOTE_CHUNK, MOST_REMOTE_CHUNKS = 64, 256


class Runner:
    """The checked arguments of one call of the exact simulator."""

    def __init__(
        self,
        equations: Equations,
        times: Any,
        runs: int,
        seed: Any,
        species: Sequence[str] | None,
        threads: int | None = None,
        max_events: float = MAX_EVENTS,
        spread: Spread | None = None,
    ) -> None:
        check_count("runs", runs)
        self.equations, self.times, self.runs = equations, _checked_times(times), int(runs)
        self.names: list[Any] = list(map(str, equations.species if species is None else species))
        for name in self.names:
            if name not in equations.values:
                raise unknown_name(name, "species", equations.species)
        self.key, self.threads = _random_key(seed), _thread_count(threads)
        self.max_events, self.spread = float(max_events), spread

    def setting(self, actions: Actions, state: dict[Any, Any] | None = None) -> Setting:
        """The numbers of a world whose actions have no Target, from its initial or a later state."""
        setting = resolve(self.equations, actions, state)
        for name, value in setting.values.items() if actions else ():
            if value.shape not in ((), (1,), (self.runs,)):
                raise SymscmError(
                    f"do gives {name} {value.size} values for {self.runs} runs. "
                    "Give one, or one for each run."
                )
        return setting

    def paths(self, given: Do | None, do: Do | None, start: float, twins: bool) -> np.ndarray:
        """Values as (run, time, world, name). Until ``start`` there is one world, under ``given``."""
        if not 0 <= start <= self.times[-1]:
            raise SymscmError(f"start is {start}. Give a time from 0 to the last of times.")
        factual, other = both_worlds(self.equations, given, do)
        if start == 0:
            worlds = [factual, other] if twins else [other]
            return self.advance([self.setting(actions) for actions in worlds], self.times)[0]
        early, late = np.split(self.times, [np.searchsorted(self.times, start)])
        before, ends = self.advance([self.setting(factual)], np.append(early, start), go_on=True)
        changed = self._intervened(ends[0], factual, other, by_names(do))
        settings = [*ends, changed] if twins else [changed]
        shared = np.repeat(before[:, :-1], len(settings), axis=2)
        return np.concatenate([shared, self.advance(settings, late)[0]], axis=1)

    def _intervened(self, now: Setting, factual: Actions, other: Actions, do: Actions) -> Setting:
        """The world that ``do`` makes of a later state. Events keep what they remember."""
        equations = self.equations
        state = {name: now.values[name] for name in self._moving_names()}
        species, actions = set(equations.species), dict(other)
        for name, action in factual.items():
            # What only gave the first value of something that moves must not be done again.
            if name in state and (name not in species or isinstance(action, Initial | Scale)):
                actions.pop(name, None)
                if do.get(name) is not None and name in other:
                    actions[name] = do[name] if isinstance(do[name], Scale) else other[name]
        # A constant that is defined from an initial amount keeps to that amount.
        defined = [k for k, law in equations.values.items() if callable(law) and k not in state]
        first = {name: action for name, action in factual.items() if name in state}
        first |= {name: action for name, action in other.items() if name not in state}
        constants = resolve(equations, first).values if defined else {}
        setting = self.setting(actions, state)
        values = now.values | setting.values | {name: constants[name] for name in defined}
        return replace(setting, values=values | {CLOCK: now.values[CLOCK]})

    def _moving_names(self) -> list[Any]:
        return list(dict.fromkeys([*self.equations.changing, *self.equations.set_by_events]))

    def advance(
        self, settings: Sequence[Setting], times: np.ndarray, go_on: bool = False
    ) -> tuple[np.ndarray, list[Setting]]:
        """Values as (run, time, world, name), and if ``go_on`` each world's setting at the end."""

        def attempt(layout: Layout) -> tuple[np.ndarray, list[Setting]]:
            moving = [*self._moving_names(), *layout.memory] if go_on else []
            job = self.job(layout, settings, times, self.names + moving)
            table = self._record(job).reshape(self.runs, len(times), len(settings), -1)
            return self._split(table, settings, times[-1], moving, {QUEUE_DEPTH: layout.depth})

        return self.with_room(attempt, int(settings[0].values.get(QUEUE_DEPTH, 1)))

    def _split(
        self, table: np.ndarray, settings: Sequence[Setting], end: float, moving: list, more: dict
    ) -> tuple[np.ndarray, list[Setting]]:
        """Part what was asked for from what ``moving`` adds, whose last values make new settings."""
        count, ends = len(self.names), []
        for world, setting in enumerate(settings):
            last = dict(zip(moving, table[:, -1, world, count:].T.copy(), strict=True))
            numbers = {key: np.float64(value) for key, value in (more | {CLOCK: end}).items()}
            ends.append(replace(setting, values=setting.values | last | numbers))
        return table[..., :count], ends

    def with_room(self, attempt: Callable[[Layout], Any], depth: int = 1) -> Any:
        """The result of an attempt, which is repeated with deeper queues until all events fit."""
        from .faults import QueueFullError

        while True:
            try:
                return attempt(layout_of(self.equations, depth))
            except QueueFullError:
                if depth >= DEEPEST_QUEUE:
                    raise
                depth *= 4

    def job(
        self, layout: Layout, settings: Sequence[Setting], times: np.ndarray, keys: Sequence[Any]
    ) -> "Job":
        """The work of recording some keys of each world, from the time of the settings on."""
        from .jobs import Job

        start = float(settings[0].values[CLOCK])
        if times[0] < start:
            raise SymscmError(f"times begin at {times[0]:g}, before the runs do, at {start:g}.")
        worlds = [layout.first_rows(in_counts(self.equations, setting)) for setting in settings]
        starts = np.concatenate(np.broadcast_arrays(*worlds), axis=1)
        if len(starts) not in (1, self.runs):
            raise SymscmError(
                f"There are {len(starts)} states for {self.runs} runs. Give one each."
            )
        own = np.array([layout.recorded_row(key) for key in keys], np.int64)
        rows = np.concatenate([own + world * layout.size for world in range(len(worlds))])
        # A later phase has random streams of its own.
        key = _random_key([*self.key, np.float64(start).view(np.uint64)]) if start else self.key
        runs = range(self.runs)
        return Job(layout, len(worlds), starts, key, runs, start, times, rows, self.max_events)

    def _record(self, job: "Job") -> np.ndarray:
        from .jobs import record, run_chunk

        if not self.spread:
            return record(job, self.threads)
        paths, first = allocate((self.runs, len(job.times), len(job.rows))), 0
        count = min(-(-self.runs // RUNS_IN_A_REMOTE_CHUNK), MOST_REMOTE_CHUNKS)
        for part in self.spread(run_chunk, job.chunks(count)):
            paths[first : first + len(part)] = part
            first += len(part)
        return paths


class OdeRunner(Runner):
    """A runner that follows the deterministic path of one world."""

    tolerance = TOLERANCE
    _memory: Any = None  # what the events carry into the next phase

    def advance(
        self, settings: Sequence[Setting], times: np.ndarray, go_on: bool = False
    ) -> tuple[np.ndarray, list[Setting]]:
        moving = self._moving_names() if go_on else []
        names = self.names + moving
        table = allocate((self.runs, len(times), 1, len(names)))
        options = {"memory": self._memory, "threads": self.threads, "tolerance": self.tolerance}
        solution = solve(self.equations, settings[0], times, names, **options)
        table[:, :, 0], self._memory = solution.paths, solution.memory
        # Runs that do not differ stay one cell, as the solver's memory has them.
        _, ends = self._split(table[: len(solution.paths)], settings, times[-1], moving, {})
        return table[..., : len(self.names)], ends


class ReplayRunner(Runner):
    """A runner whose first world has the given firings."""

    event_times: np.ndarray
    event_reactions: np.ndarray

    def advance(
        self, settings: Sequence[Setting], times: np.ndarray, go_on: bool = False
    ) -> tuple[np.ndarray, list[Setting]]:
        from .replay import replay

        moving = self._moving_names() if go_on else []
        layout = layout_of(self.equations, in_lanes=False)
        job = self.job(layout, [settings[0], settings[-1]], times, self.names + moving)
        later = self.event_times > job.start_time if job.start_time else slice(None)
        table = replay(job, self.event_times[later], self.event_reactions[later])
        table = table.reshape(self.runs, len(times), 2, -1)[:, :, : len(settings)]
        return self._split(table, settings, times[-1], moving, {})


def _checked_times(times: Any) -> np.ndarray:
    try:
        grid = np.array(times, dtype=float, ndmin=1)
        in_order = (np.diff(grid, prepend=0) >= 0).all() and np.isfinite(grid[-1])
    except (TypeError, ValueError, IndexError):
        in_order = False
    if not in_order or grid.ndim > 1:
        raise SymscmError("times must be finite numbers, 0 or more, in increasing order.")
    return grid


def _random_key(seed: Any) -> np.ndarray:
    return random_generator(seed).integers(2**64, size=4, dtype=np.uint64)


def _thread_count(threads: int | None) -> int:
    if threads is None and hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    if threads is None:
        return os.cpu_count() or 1
    check_count("threads", threads)
    return threads
