"""The master equation in time, with its derivatives, for cells that may differ by factors."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from symscm.inference.cells.course import Course, as_lanes, at_points
from symscm.inference.cells.exact import Solution
from symscm.inference.cells.quadrature import Rule
from symscm.inference.cells.readout import AT_REST, Phase, Readout
from symscm.inference.cells.states import StateSet
from symscm.runtime.equations import CLOCK
from symscm.runtime.errors import SymscmError, listing
from symscm.runtime.interventions import entered, resolve
from symscm.runtime.numerics.barriers import PERMANENT
from symscm.runtime.numerics.master import Chain, TooManyStatesError
from symscm.runtime.numerics.master.landmarks import relaxation_rate
from symscm.runtime.numerics.master.projection import NEVER_MET
from symscm.runtime.setting import Setting
from symscm.runtime.whole_molecules import in_counts

# A step's error is the root mean square over cells of the relative error of their probabilities, by
# an estimate of one order less than the step has. Rarer states count by their absolute error.
STEP_ERROR, RARE = 3e-3, 1e-7
STEP_LEAK = 1e-8  # the share of cells that may leave the set of states in a step
RESTING_LEAK = 1e-3  # and on the way to rest, which takes a million relaxation times
FEWEST_STEPS = 8  # over the whole course, if rates follow time, so that none steps over a pulse
SHORTEST_STEP = 1e-12  # of its interval
INSIDE = 1e-9  # of an interval: rates are read this far from its ends, where they may switch
STEP_WORK = 60_000  # of the Python around each step
ROOM_TO_GROW = 10  # times the work that was allowed at first, as the rates move
ATTEMPTS = 8  # times that work may go into steps that are tried again


class Snapshot(NamedTuple):
    """The states at one time."""

    probabilities: np.ndarray  # (lane, state)
    amounts: np.ndarray  # what the columns read, as (lane, column, state); one lane if constant


class Mark(NamedTuple):
    """A time at which steps must end."""

    times: np.ndarray  # for each point of the batch
    name: Hashable
    read: int | None = None  # its place among the times of the course


@dataclass
class _Cells:
    """Where a solve has got to."""

    states: StateSet
    probabilities: np.ndarray  # (kind of cell, state, lane)
    values: dict[str, Any]  # of the phase, as (point, kind of cell, 1, 1) or as numbers
    work: float = 0.0  # of the steps that were kept
    wasted: float = 0.0


class MasterCourse(Course[Snapshot]):
    """Its states and steps are kept, and only ever refined, so that it is smooth in the rates.

    Args:
        readout, times, rule: As for any course.
        point: Where the first states and steps are found.
        most_work: Of one solve with derivatives. Past it, this raises TooManyStatesError.
    """

    def __init__(
        self, readout: Readout, times: np.ndarray, rule: Rule, point: np.ndarray, most_work: float
    ) -> None:
        is_at_rest = np.isinf(times[0])
        if is_at_rest:  # the same cells, read just after they have settled under their condition
            condition = replace(readout.condition, before=readout.condition.do)
            readout = replace(readout, condition=condition)
        super().__init__(readout, times, rule)
        self._read_at = np.zeros(1) if is_at_rest else times
        self._sets: dict[int, StateSet] = {}  # by phase
        self._arrivals: dict[int, tuple[StateSet, np.ndarray]] = {}  # from the set before
        self._steps: dict[Hashable, list[float]] = {}  # their ends, as shares of each interval
        self._phases = readout.phases(point, until=self._read_at[-1])
        self.point, self._is_at_rest, self.most_work, self.work = point, is_at_rest, most_work, 0.0
        if readout.condition.before is not None:
            resting = readout.resting
            chain = Chain(resting.equations, [resting.setting(point)], readout.species)
            self._resting_time = PERMANENT / relaxation_rate(chain)
        self.solved(point[None])
        self.most_work *= ROOM_TO_GROW

    def _solve(self, near: np.ndarray) -> Sequence[Snapshot]:
        readout, found = self.readout, []
        equations, shape = readout.equations, (len(near), len(self.rule.weights))
        phases = readout.phases(near, self.rule.scores, self._read_at[-1])
        setting = resolve(equations, phases[0].history[0])
        cells = self._begin(shape, setting)
        for at, phase in enumerate(phases):
            if at:
                setting = entered(equations, setting, phase.history)
                self._enter(cells, at, phase.begin)
                cells.values = _spread(setting, shape)
            if phase.begin == AT_REST:
                zero = np.zeros(len(near))
                self._interval(cells, at, Mark(zero, AT_REST), Mark(zero, 0.0))
                cells.probabilities = _normalised(cells.probabilities)
                if self._is_at_rest:
                    found.append(self._snapshot(cells, 0.0))
                    break
                continue
            for begin, end in pairwise(self._marks(cells, phase)):
                self._interval(cells, at, begin, end)
                if end.read is not None:
                    found.append(self._snapshot(cells, end.times[0]))
        self.work = cells.work
        return found

    def _begin(self, shape: tuple[int, int], setting: Setting) -> _Cells:
        readout = self.readout
        if 0 not in self._sets:
            average = resolve(readout.equations, self._phases[0].history[0])
            chain = Chain(readout.equations, [average], readout.species)
            self._sets[0] = self._checked(StateSet(chain, chain.initial))
        states = self._sets[0]
        probabilities = np.zeros((shape[1], states.size, 1 + shape[0] // 2))
        probabilities[:, states.locate(states.chain.initial), 0] = 1
        return _Cells(states, probabilities, _spread(setting, shape))

    def _enter(self, cells: _Cells, at: int, time: float) -> None:
        """Move each state to where the next phase's actions put it."""
        equations, earlier = self.readout.equations, cells.states
        if self._arrivals.get(at, [None])[0] is not earlier:
            history, setting = self._phases[at].history, earlier.chain.settings[0]
            if at in self._sets:
                chain = self._sets[at].chain
            else:
                first = earlier.chain.values(earlier.states[:, 0], 0)
                begun = entered(equations, replace(setting, values=first), history)
                chain = Chain(equations, [begun], self.readout.species)
            every = replace(setting, values=earlier.chain.values(earlier.states, 0))
            moved = in_counts(equations, entered(equations, every, history))
            arrivals = chain.states_of([moved.values])
            self._arrivals[at] = earlier, np.broadcast_to(arrivals, (chain.size, earlier.size))
            known = [self._sets[at].states] if at in self._sets else []
            self._sets[at] = self._checked(StateSet(chain, np.hstack([arrivals, *known])))
        self._move(cells, self._sets[at], self._arrivals[at][1])

    def _move(self, cells: _Cells, states: StateSet, arrivals: np.ndarray) -> None:
        kinds, _, lanes = cells.probabilities.shape
        moved = np.zeros((kinds, states.size, lanes))
        np.add.at(moved.swapaxes(0, 1), states.locate(arrivals), cells.probabilities.swapaxes(0, 1))
        cells.states, cells.probabilities = states, moved

    def _marks(self, cells: _Cells, phase: Phase) -> list[Mark]:
        """The ends of the phase, and its readings and switches, in order."""
        equations, each = self.readout.equations, np.ones(2 * cells.probabilities.shape[2] - 1)
        end = min(phase.end, self._read_at[-1])
        marks = [
            Mark(time * each, time, at)
            for at, time in enumerate(self._read_at)
            if phase.begin <= time < phase.end
        ]
        switches = equations.switch_times if cells.states.chain.timed_reactions else []
        for at, law in enumerate(switches):
            times = each * np.ravel(equations.apply(law, cells.values))
            if phase.begin < times[0] < end:
                marks.append(Mark(times, ("switch", at)))
        marks.sort(key=lambda mark: mark.times[0])
        return [Mark(phase.begin * each, phase.begin), *marks, Mark(end * each, end)]

    def _interval(self, cells: _Cells, at: int, begin: Mark, end: Mark) -> None:
        """Go from one mark to the next. A step that fails is halved, or gets more states."""
        from symscm.inference.cells.master_step import STAGE_TIMES, stepped  # needs Numba

        span = (end.times - begin.times)[:, None, None, None]
        is_resting, weights = begin.name == AT_REST, self.rule.weights
        if not (span.any() or is_resting) or not cells.states.chain.reactions:
            return
        is_timed = any(cells.states.is_timed) and not is_resting
        count = math.ceil(FEWEST_STEPS * span.flat[0] / self._read_at[-1]) if is_timed else 1
        key = (at, begin.name, end.name)
        ends = self._steps.setdefault(key, np.linspace(0, 1, max(count, 1) + 1).tolist())
        duration = np.full_like(span, self._resting_time) if is_resting else span

        def values_at(shares: Any) -> dict[str, Any]:
            inside = np.clip(shares, INSIDE, 1 - INSIDE).reshape(-1, 1)
            return cells.values | {CLOCK: begin.times[:, None, None, None] + span * inside}

        done, steady = 0, None
        while done < len(ends) - 1:
            states, share = cells.states, ends[done + 1] - ends[done]
            if steady is None:
                steady = np.zeros((len(weights), 1, states.level_count, 1 + len(span) // 2))
                self._fill(steady, cells, values_at(0.5), duration, [True] * len(states.is_timed))
            jumps, values = steady * share, values_at(ends[done] + share * STAGE_TIMES)
            if is_timed:
                jumps = np.repeat(jumps, len(STAGE_TIMES), 1)
                self._fill(jumps, cells, values, duration * share, states.is_timed)
            step = stepped(cells.probabilities, jumps, states.levels, states.targets, states.band)
            error = weights @ step.errors
            error = np.sqrt(error**2 @ (1 / (weights @ abs(step.probabilities[..., 0]) + RARE)))
            leaks, allowed = weights @ step.leaks, RESTING_LEAK if is_resting else STEP_LEAK
            work = self._work(states, len(STAGE_TIMES) if is_timed else 1)
            if not (error <= STEP_ERROR or is_resting) and share > SHORTEST_STEP:
                ends.insert(done + 1, ends[done] + share / 2)
                cells.wasted += work
            elif leaks.sum() > allowed:
                edge = leaks > allowed / (2 * np.count_nonzero(leaks))
                grown = states.grown(edge, values, self._most_states)
                self._sets[at] = self._checked(StateSet(states.chain, grown))
                self._move(cells, self._sets[at], states.states)
                cells.wasted, steady = cells.wasted + work, None
            else:
                cells.probabilities, done = step.probabilities, done + 1
                cells.work += work
            if cells.work > self.most_work or cells.wasted > ATTEMPTS * self.most_work:
                raise self._refusal(states)

    def _fill(
        self,
        jumps: np.ndarray,
        cells: _Cells,
        values: Mapping[str, Any],
        duration: np.ndarray,
        reactions: Sequence[bool],
    ) -> None:
        """Put the marked reactions' propensities, times a duration, into (kind, stage, level, lane)."""
        states = cells.states
        for at in np.flatnonzero(reactions).tolist():
            levels, rates = states.propensities(at, values)
            if not 0 <= rates.min() <= rates.max() < np.inf:
                rates = _where_sound(cells, at, rates)
            jumps[:, :, levels] = np.moveaxis(as_lanes(rates * duration), 0, -1)

    def _snapshot(self, cells: _Cells, time: float) -> Snapshot:
        readout, chain, states = self.readout, cells.states.chain, cells.states.states
        by_kind = _normalised(cells.probabilities) * self.rule.weights[:, None, None]
        if chain.rows[0].keys() >= set(readout.names):
            amounts = states[[chain.rows[0][name] for name in readout.names]] * 1.0
            return Snapshot(_not_negative(by_kind.sum(0).T), amounts[None])
        # An output may read the rates and the factors, so each kind of cell has its own states.
        kinds, size, lanes = by_kind.shape
        named = chain.values(states, 0)
        counts = np.column_stack([np.broadcast_to(named[name], size) for name in readout.species])
        counts = np.broadcast_to(counts, (2 * lanes - 1, kinds, 1, *counts.shape))
        amounts = readout.amounts(cells.values | {CLOCK: time}, counts)
        amounts = as_lanes(amounts.reshape(len(counts), kinds * size, -1).mT)
        return Snapshot(_not_negative(by_kind.reshape(-1, lanes).T), amounts)

    def _work(self, states: StateSet, factorisations: int) -> float:
        """Of one step with every derivative."""
        lanes = 1 + len(self.readout.kinetic)
        each = step_work(states.size, states.band, len(states.levels), lanes, factorisations)
        return STEP_WORK + len(self.rule.weights) * each

    @property
    def _most_states(self) -> float:
        """Even along a line, more would take too long."""
        return self.most_work / (len(self.rule.weights) * 100)

    def _checked(self, states: StateSet) -> StateSet:
        if states.size > self._most_states or self._work(states, 1) > self.most_work:
            raise self._refusal(states)
        return states

    def _refusal(self, states: StateSet) -> TooManyStatesError:
        return TooManyStatesError(
            f"The master equation of {listing(self.readout.species, 5)} takes too long at these "
            f"rates, with {states.size:,} states. Start from others, or fit fewer columns."
        )


@dataclass(frozen=True, eq=False)
class MasterLaw:
    """A course at one of its times, as the exact likelihood reads it."""

    course: MasterCourse
    at: int

    @property
    def readout(self) -> Readout:
        return self.course.readout

    @property
    def times(self) -> np.ndarray:
        return self.course.times[[self.at]]

    @property
    def work(self) -> float:
        return self.course.work

    def solve(self, points: np.ndarray) -> Solution:
        snapshots, weights = self.course.solved(points)
        probabilities, amounts = snapshots[self.at]
        return Solution(
            at_points(probabilities, weights), at_points(amounts, weights[:, : len(amounts)])
        )


def step_work(states: float, band: float, reactions: int, lanes: int, factorisations: int) -> float:
    """For one kind of cell. A unit is about four multiplications."""
    solves = 5 * lanes * (2 * band + 2 * reactions + 8)
    return states * (factorisations * (band + 4) ** 2 / 2 + solves) / 4


def _spread(setting: Setting, shape: tuple[int, int]) -> dict[str, Any]:
    """The values of a batch as (point, kind of cell, 1, 1), with no axis along which they are equal."""
    values = dict(setting.values)
    for name in [name for name, value in values.items() if np.size(value) > 1]:
        table = np.reshape(values[name], (*shape, 1, 1))
        table = table[:1] if (table == table[:1]).all() else table
        values[name] = table[:, :1] if (table == table[:, :1]).all() else table
    return values


def _normalised(probabilities: np.ndarray) -> np.ndarray:
    """Of (kind, state, lane), so that the states of each kind add up to 1."""
    totals = probabilities.sum(1, keepdims=True)
    shares = probabilities / totals[..., :1]
    shares[..., 1:] -= shares[..., :1] * totals[..., 1:] / totals[..., :1]
    return shares


def _not_negative(lanes: np.ndarray) -> np.ndarray:
    """Far out in the tails, the error of the steps can exceed the probabilities."""
    return np.where(lanes[0] > 0, lanes, 0.0)


def _where_sound(cells: _Cells, at: int, rates: np.ndarray) -> np.ndarray:
    """A propensity that is negative or not finite counts as 0, in states that no cell meets."""
    is_sound = (rates >= 0) & (rates < np.inf)
    levels = cells.states.levels[at] - cells.states.levels[at].min()
    is_wrong = np.atleast_1d(~is_sound).reshape(-1, np.atleast_1d(rates).shape[-1]).any(0)
    met = cells.probabilities[:, np.broadcast_to(is_wrong, levels.max() + 1)[levels], 0]
    if met.sum(1).max() > NEVER_MET:
        raise SymscmError(
            f"The rate of reaction {cells.states.chain.reactions[at][0].name} is negative or not "
            "finite in states that occur. Correct its law, or start from other rates."
        )
    return np.where(is_sound, rates, 0.0)
