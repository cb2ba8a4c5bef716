"""Checks the arguments of a simulation, and takes it through its phases."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..equations import CLOCK
from ..errors import SymscmError, check_count, listing, unknown_name
from ..interventions import (
    Do,
    Initial,
    both_worlds,
    by_names,
    merged,
    resolve,
    solve_targets,
)
from ..memory import allocate
from ..numerics.ode import solve
from ..progress import Progress
from ..setting import Setting
from ..whole_molecules import in_counts
from .jobs import (
    Job,
    random_key,
    record,
    run_chunk,
    thread_count,
)
from .limits import MAX_EVENTS
from .network import EQUATIONS
from .replay import IMPOSSIBLE_EVENT, replayer
from .step import (
    FIRST_WORLD_ROW,
    ROWS,
    SET_BY_EVENTS,
    TIME_ROW,
    WORLD_SIZE,
    world_rows,
)
from .tables import forms_and_tables

# Does the work of each chunk elsewhere, and yields the results in order.
Spread = Callable[[Callable[[Job], Any], Iterable[Job]], Iterable[Any]]


class EventPath(NamedTuple):
    """Every firing of one run: its time, and its reaction's position in REACTIONS."""

    times: np.ndarray
    reactions: np.ndarray


class Runner:
    """The checked arguments of one call."""

    def __init__(
        self,
        times: Any,
        runs: int,
        seed: Any,
        species: Sequence[str] | None,
        threads: int | None = None,
        max_events: float = MAX_EVENTS,
        spread: Spread | None = None,
        method: str = "ssa",
    ) -> None:
        check_count("runs", runs)
        try:
            self.times = np.array(times, dtype=float, ndmin=1)
            in_order = (np.diff(self.times, prepend=0) >= 0).all() and np.isfinite(self.times[-1])
        except (TypeError, ValueError, IndexError):
            in_order = False
        if not in_order or self.times.ndim > 1:
            raise SymscmError("times must be finite numbers, 0 or more, in increasing order.")
        self.names = list(map(str, EQUATIONS.species if species is None else species))
        for name in self.names:
            if name not in EQUATIONS.values:
                raise unknown_name(name, "species", EQUATIONS.species)
        self.runs, self.random, self.threads = int(runs), random_key(seed), thread_count(threads)
        self.max_events, self.spread, self.exact = float(max_events), spread, method == "ssa"
        self.memory: Any = None  # what the events of the deterministic path carry to its next phase
        if self.exact:
            _check_simulable()

    def setting(self, do: Do | None, state: dict[Any, Any] | None = None) -> Setting:
        setting = resolve(EQUATIONS, solve_targets(EQUATIONS, do), state)
        for name, value in setting.values.items() if do else ():
            if value.shape not in ((), (1,), (self.runs,)):
                raise SymscmError(
                    f"do gives {name} {value.size} values for {self.runs} runs. "
                    "Give one, or one for each run."
                )
        return in_counts(EQUATIONS, setting) if self.exact else setting

    def job(
        self, settings: list[Setting], times: np.ndarray, names: Sequence[str], start: float = 0.0
    ) -> Job:
        worlds = [world_rows(setting) for setting in settings]
        starts = np.concatenate(np.broadcast_arrays(*worlds), axis=1)
        rows = [world * WORLD_SIZE + ROWS[name] for world in range(len(worlds)) for name in names]
        key = random_key(self.random) if start else self.random  # a later phase has its own streams
        recorded = np.array(rows, np.int64)
        return Job(starts, key, range(self.runs), float(start), times, recorded, self.max_events)

    def paths(
        self, interventions: list[Do | None], start: float, given: Do | None = None
    ) -> np.ndarray:
        """Amounts as (run, time, world, name). Until ``start`` there is one world."""
        if not 0 <= start <= self.times[-1]:
            raise SymscmError(f"start is {start}. Give a time from 0 to the last of times.")
        both = [both_worlds(EQUATIONS, given, do)[1] for do in interventions]
        given = solve_targets(EQUATIONS, given)
        if start == 0:
            return self._phase([self.setting(do) for do in both], self.times, self.names, 0)
        early, late = np.split(self.times, [np.searchsorted(self.times, start)])
        # Triggers are remembered, so that an event fires if the intervention makes its own true.
        triggers = [("true", event.name) for event in EQUATIONS.events if self.exact]
        moving: list[Any] = list(dict.fromkeys([*EQUATIONS.changing, *SET_BY_EVENTS, *triggers]))
        before = self._phase([self.setting(given)], np.append(early, start), self.names + moving, 0)
        state = dict(zip(moving, before[:, -1, 0, len(self.names) :].T, strict=True))
        # A change of the initial state in `given` has been made, and must not be made again.
        lasting = {
            k: a for k, a in by_names(given).items() if k not in state or not isinstance(a, Initial)
        }
        settings = [self.setting(merged(lasting, do), state) for do in interventions]
        for setting in settings:
            setting.values.update({key: state[key] for key in triggers})
        after = self._phase(settings, late, self.names, start)
        shared = np.repeat(before[:, :-1, :, : len(self.names)], len(settings), axis=2)
        return np.concatenate([shared, after], axis=1)

    def _phase(
        self, settings: list[Setting], times: np.ndarray, names: list[str], start: float
    ) -> np.ndarray:
        shape = (self.runs, len(times), len(settings), len(names))
        if not self.exact:
            return self._integrate(settings[0], times, names, start).reshape(shape)
        job = self.job(settings, times, names, start)
        if not self.spread:
            return record(job, self.threads).reshape(shape)
        paths, first = allocate(shape), 0
        for part in self.spread(run_chunk, job.chunks(min(-(-self.runs // 64), 256))):
            paths[first : first + len(part)] = part.reshape(len(part), *shape[1:])
            first += len(part)
        return paths

    def _integrate(
        self, setting: Setting, times: np.ndarray, names: list[str], start: float
    ) -> np.ndarray:
        begun = replace(setting, values=setting.values | {CLOCK: np.float64(start)})
        solution = solve(EQUATIONS, begun, times, names, memory=self.memory, threads=self.threads)
        self.memory = solution.memory
        paths = allocate((self.runs, len(times), len(names)))
        paths[:] = solution.paths
        return paths


class ReplayRunner(Runner):
    """A runner whose first world follows a recorded path."""

    path: EventPath

    def _phase(
        self, settings: list[Setting], times: np.ndarray, names: list[str], start: float
    ) -> np.ndarray:
        job = self.job(settings * (2 // len(settings)), times, names, start)
        first = np.searchsorted(self.path.times, start, side="right") if start else 0
        when, which = self.path.times[first:], self.path.reactions[first:]
        paths, progress = allocate((self.runs, len(times), 2 * len(names))), Progress("Replaying")
        rates = np.zeros((2, len(EQUATIONS.reactions)))
        for run in range(self.runs):
            column = np.concatenate([np.zeros(FIRST_WORLD_ROW), job.starts[run % len(job.starts)]])
            column[TIME_ROW] = start
            state = column, column.view(np.uint64), forms_and_tables()[1], rates
            status, at = replayer()(*state, job.key, run, when, which, times, job.rows, paths[run])
            if status == IMPOSSIBLE_EVENT:
                raise SymscmError(
                    f"The path fires {EQUATIONS.reactions[which[at]].name} at time {when[at]:g}, "
                    "when its rate is 0. Check that it is complete and starts from the initial "
                    "state."
                )
            if status:
                raise SymscmError(
                    f"The rate of {EQUATIONS.reactions[at].name} is negative or not finite. "
                    "Correct it."
                )
            progress.show(run / self.runs)
        progress.close()
        return paths.reshape(self.runs, len(times), 2, len(names))[:, :, : len(settings)]


def _check_simulable() -> None:
    if EQUATIONS.time_varying:
        raise SymscmError(
            f"{listing(EQUATIONS.time_varying)} depends on time other than by switching at set "
            "times, which is not simulated exactly. Use method='ode', or a piecewise constant rate."
        )
    for reaction in EQUATIONS.reactions:
        for name, step in reaction.change.items():
            if step % 1:
                raise SymscmError(
                    f"Reaction {reaction.name} changes {name} by {step:g}, which is no whole "
                    "number of molecules. Use method='ode', or rescale the reaction."
                )
