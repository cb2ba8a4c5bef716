"""The deterministic paths of experiments, with their derivatives by what is fitted."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from symscm.inference.means.duals import Dual, Parameters, joined
from symscm.runtime.equations import CLOCK, Equations
from symscm.runtime.errors import NoEquilibriumError, listing
from symscm.runtime.interventions import moving_names
from symscm.runtime.memory import check_fits
from symscm.runtime.numerics.ode import TOLERANCE, Memory, TooManyStepsError, solve_lanes
from symscm.runtime.setting import Setting

MOST_STEPS = 200_000  # of one path; a search must get away quickly from rates that need more
# A path is at rest when its last tenfold of time has changed nothing by more than this share.
SETTLED = 1e-6
# What has decayed is measured against this share of its own peak, and of the largest of all.
OF_OWN_PEAK, OF_LARGEST_PEAK = 1e-3, 1e-9
FIRST_HORIZON, HORIZON_GROWTH, LAST_HORIZON = 1e3, 100.0, 1e15
DECADES = 10.0 ** np.arange(-6, 1)  # the parts of a horizon at which the peaks are looked for


class State(NamedTuple):
    """The values of some cells as (cell, value), in the order of ``Equations.values``."""

    values: Dual
    held: frozenset[str] = frozenset()
    pushed: frozenset[str] = frozenset()


class Period(Protocol):
    """A stretch of an experiment in which nobody intervenes. It lasts until the next."""

    @property
    def time(self) -> float:
        """When it begins. A period at -inf is a pre-equilibration, whose own clock starts at 0."""

    @property
    def equations(self) -> Equations:
        """Those that hold in it. All periods have the same values and events."""

    @property
    def precedes_events(self) -> bool:
        """Whether it begins before the events that are due at its very time."""

    def begun(self, parameters: Parameters, before: State | None) -> State:
        """The state at its start, from that at the end of the period before."""


Experiment = Sequence[Period]  # experiments that begin with the very same periods share the work


@dataclass(eq=False)
class _Stretch:
    """A period that is being solved, for all experiments that have got to it in the same way."""

    equations: Equations
    state: State
    start: float
    end: float
    goes_on: bool  # whether a later period needs its last state
    memory: Memory | None
    readers: list[tuple[int, np.ndarray]] = field(default_factory=list)  # experiments, and times


class Paths:
    """Solves experiments on one network.

    Args:
        equations: The network.
        names: What to record: any of ``equations.values``.
        tolerance: Of the solver.
    """

    def __init__(
        self, equations: Equations, names: Sequence[str], tolerance: float = TOLERANCE
    ) -> None:
        self.equations, self.names, self.tolerance = equations, list(names), tolerance
        self.position = {name: at for at, name in enumerate(equations.values)}
        self.moving, read = moving_names(equations), _read_by_dynamics(equations)
        self.columns = self._columns(names)
        self.dynamic = self._columns([*read, *self.moving])
        # What nothing reads may pile up for ever, as a degraded protein does.
        self.must_rest = [at for at, name in enumerate(self.moving) if name in {*read, *names}]

    def __call__(
        self, experiments: Sequence[Experiment], times: Sequence[np.ndarray], parameters: Parameters
    ) -> list[Dual]:
        """The records of each experiment, as (cell, time, name).

        Each has ascending times, none before it begins, and inf for its equilibrium. A time at which
        a period begins belongs to that period.
        """
        records: list[list[Dual]] = [[] for _ in experiments]
        reached: list[_Stretch | None] = [None] * len(experiments)
        remembers = bool(self.equations.events) and any(len(each) > 1 for each in experiments)
        for stage in range(max(map(len, experiments))):
            stretches: dict[Hashable, _Stretch] = {}
            for at, (periods, wanted) in enumerate(zip(experiments, times, strict=True)):
                if stage >= len(periods) or periods[stage].time > wanted[-1]:
                    continue
                period, before = periods[stage], reached[at]
                start, end, goes_on, own = _span(periods, stage, wanted)
                key = id(before), id(period), end, goes_on
                if key not in stretches:
                    state = period.begun(parameters, before.state if before else None)
                    memory = before.memory if before and remembers else None
                    stretches[key] = _Stretch(period.equations, state, start, end, goes_on, memory)
                stretches[key].readers.append((at, own))
            groups: dict[Hashable, list[_Stretch]] = {}
            for each in stretches.values():
                alike = each.equations, each.start, each.end, each.goes_on, *each.state[1:]
                groups.setdefault(each if remembers else alike, []).append(each)
            for group in groups.values():
                self._solve(group, records, remembers)
            for each in stretches.values():
                for at, _ in each.readers:
                    reached[at] = each
        return [parts[0] if len(parts) == 1 else joined(parts, 1) for parts in records]

    def _columns(self, names: Sequence[str]) -> np.ndarray:
        return np.array([self.position[name] for name in names], int)

    def _solve(self, group: list[_Stretch], records: list[list[Dual]], remembers: bool) -> None:
        """Add to the readers' records, and leave each stretch that goes on in its last state."""
        first = group[0]
        grid = np.unique(np.concatenate([[first.end], *(t for x in group for _, t in x.readers)]))
        moving = self.moving
        if not first.goes_on and np.isfinite(first.end):
            moving = [name for name in moving if name in self.names]
        moved = self._moved(first, joined([x.state.values for x in group]), grid, moving, remembers)
        recorded = [at for at, name in enumerate(self.names) if name in moving]
        sources = [moving.index(self.names[at]) for at in recorded]
        cell = 0
        for stretch in group:
            begun = stretch.state.values
            own = moved.at(slice(cell, cell := cell + len(begun.value)))
            for reader, times in stretch.readers:
                if len(times):
                    constant = begun.at((slice(None), None, self.columns))
                    record = Dual(*(np.repeat(x, len(times), 1) for x in constant))
                    for target, source in zip(record, own, strict=True):
                        target[:, :, recorded] = source[
                            :, grid.searchsorted(times)[:, None], sources
                        ]
                    records[reader].append(record)
            if stretch.goes_on:
                last = Dual(begun.value.copy(), begun.tangent.copy())
                for target, source in zip(last, own, strict=True):
                    target[:, self._columns(moving)] = source[:, -1]
                stretch.state = stretch.state._replace(values=last)

    def _moved(
        self, stretch: _Stretch, begun: Dual, grid: np.ndarray, names: list[str], remembers: bool
    ) -> Dual:
        """Some moving names on a grid, as (cell, time, name).

        A cell gets a lane only for each direction that reaches its dynamics, unless the lanes must
        be those of the period before, whose events they remember.
        """
        cells, _, directions = begun.tangent.shape
        check_fits((cells, len(grid), len(names), directions))
        tangents = np.zeros((cells, len(grid), len(names), directions))
        if not names:
            return Dual(np.zeros(tangents.shape[:-1]), tangents)
        if not directions:
            return Dual(self._lanes(stretch, Dual(begun.value, None), grid, names).value, tangents)
        active = begun.tangent[:, self.dynamic].any(1) | remembers
        active[:, 0] |= ~active.any(1)
        cell, direction = active.nonzero()
        lanes = Dual(begun.value[cell], begun.tangent[cell, :, direction])
        paths = self._lanes(stretch, lanes, grid, names)
        tangents[cell, :, :, direction] = paths.tangent
        return Dual(paths.value[cell.searchsorted(np.arange(cells))], tangents)

    def _lanes(self, stretch: _Stretch, lanes: Dual, grid: np.ndarray, names: list[str]) -> Dual:
        """From (lane, value) to (lane, time, name), for values and tangents alike."""
        if np.isfinite(grid[-1]):
            return self._followed(stretch, lanes, stretch.start, grid, names)
        try:
            return self._to_rest(stretch, lanes, grid[:-1])
        except TooManyStepsError:
            raise NoEquilibriumError(
                f"The network has not come to rest after {MOST_STEPS:,} steps, as happens when it "
                "oscillates. Give finite times and no pre-equilibration, or other rates."
            ) from None

    def _followed(
        self, stretch: _Stretch, lanes: Dual, start: float, times: np.ndarray, names: list[str]
    ) -> Dual:
        shared = Setting({CLOCK: start}, stretch.state.held, stretch.state.pushed)
        paths, stretch.memory, sensitivities = solve_lanes(
            stretch.equations,
            shared,
            *lanes,
            times,
            names,
            memory=stretch.memory,
            tolerance=self.tolerance,
            max_steps=MOST_STEPS,
        )
        return Dual(paths, sensitivities)

    def _to_rest(self, stretch: _Stretch, lanes: Dual, finite: np.ndarray) -> Dual:
        """All moving names at some times, and then at rest.

        The path and its tangents are followed until both stand still. That needs no inverse of the
        Jacobian, which conserved totals make singular, and finds the state that the path leads to.
        """
        columns, start = self._columns(self.moving), stretch.start
        latest = max(start, *finite, self._last_switch(lanes.value))
        span = max(FIRST_HORIZON, 10 * (latest - start))
        times = np.union1d(finite, start + span * DECADES)
        kept = [*times.searchsorted(finite), -1]
        records = path = self._followed(stretch, lanes, start, times, self.moving)
        peaks = abs(lanes.value[:, columns])
        while True:
            peaks = np.maximum(peaks, abs(path.value).max(1))
            restless = self._restless(path, times.searchsorted(start + span * DECADES[-2]), peaks)
            assert stretch.memory is not None
            if not restless and (stretch.memory.last_due == -np.inf).all():
                break
            if span >= LAST_HORIZON:
                raise NoEquilibriumError(
                    f"{listing(restless or ['An event'])} has not come to rest by time {span:g}. "
                    "Give finite times and no pre-equilibration, or other rates."
                )
            lanes = Dual(*(None if x is None else x.copy() for x in lanes))
            for target, source in zip(lanes, path, strict=True):
                if target is not None:
                    target[:, columns] = source[:, -1]
            now, span = times[-1], span * HORIZON_GROWTH
            times = start + span * DECADES[-2:]
            path = self._followed(stretch, lanes, now, times, self.moving)
        for target, source in zip(records, path, strict=True):
            if target is not None:
                target[:, -1] = source[:, -1]
        return Dual(*(None if x is None else x[:, kept] for x in records))

    def _restless(self, path: Dual, earlier: int, peaks: np.ndarray) -> list[str]:
        """The names that have changed since an earlier time of the path."""
        floor = OF_OWN_PEAK * peaks + OF_LARGEST_PEAK * peaks.max(1, keepdims=True)
        scale, moves = abs(path.value[:, -1]) + floor, np.zeros(len(self.moving), bool)
        for part in (part for part in path if part is not None):
            change = abs(part[:, -1] - part[:, earlier])
            moves |= (change > SETTLED * (scale + abs(part[:, -1]))).any(0)
        return [self.moving[at] for at in self.must_rest if moves[at]]

    def _last_switch(self, values: np.ndarray) -> float:
        """The latest known time at which a rate or a trigger flips, within the last horizon."""
        times = [0.0]
        for formula in self.equations.switch_times:
            with np.errstate(all="ignore"):
                own = formula(*(values[:, self.position[name]] for name in formula.names))
            times.append(np.max(own, where=np.less(own, LAST_HORIZON), initial=0.0))
        return max(times)


def _span(
    periods: Experiment, stage: int, times: np.ndarray
) -> tuple[float, float, bool, np.ndarray]:
    """From when to when a period is solved, whether a later one is needed, and its own times."""
    start = periods[stage].time
    if start == -np.inf:
        return 0.0, np.inf, True, times[:0]
    own = times[times >= start]
    if stage + 1 < len(periods) and (end := periods[stage + 1].time) <= times[-1]:
        last = np.nextafter(end, start) if periods[stage + 1].precedes_events else end
        return start, last, True, own[own < end]
    return start, float(times[-1]), False, own


def _read_by_dynamics(equations: Equations) -> list[str]:
    laws = [law for each in equations.reactions for law in (each.rate, *each.change.values())]
    for event in equations.events:
        laws += [event.trigger, event.delay, event.priority, *event.assignments.values()]
    read = (name for law in laws if callable(law) for name in equations.reads(law))
    return [name for name in dict.fromkeys(read) if name != CLOCK]
