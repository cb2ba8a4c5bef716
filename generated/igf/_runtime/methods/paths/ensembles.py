"""Runs of one world or of twins, taken to their equilibrium."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...equations import CLOCK
from ...errors import NoEquilibriumError
from ...interventions import restarted
from ...numerics.fates import doubtful_fate, may_escape
from ...numerics.steady_state import NegativeAmountError, UnstableRestError
from ...progress import waiting
from ...questions.history import settled_worlds
from ...questions.question import Question
from ...questions.worlds import World
from ...simulator import Simulator
from ..protocol import TooCostlyError
from .costs import seconds_for_event
from .stationarity import is_drifting, remembers

FEWEST_RUNS = 200  # to tell whether the law still changes
PILOT_RUNS = 2000  # the most that are watched; the rest just run as long as those had to
SNAPSHOTS_OF_A_RUN = 10
# Relaxation times, over all runs, after which a state that no run has left counts as permanent.
PERMANENT = 3e6
MOST_DOUBLINGS = 40


class Ensemble:
    """Some runs of the question's worlds, which can be continued."""

    def __init__(self, question: Question, worlds: Sequence[World], runs: int) -> None:
        self.question, self.worlds, self.runs = question, worlds, runs
        self.names = worlds[0].equations.changing
        self.settings = [world.setting for world in worlds]
        self.durations: list[float] = []  # of the stages so far
        self.spacing = 0.0  # a time over which a run forgets its state

    def advance(self, times: Any) -> np.ndarray:
        """The amounts at some times from now, as (run, time, world, species). Now moves to the last."""
        question, now = self.question, self.settings[0].values[CLOCK]
        paths, self.settings = Simulator(self.worlds[0].equations).advance(
            self.settings,
            now + np.array(times),
            self.runs,
            question.random,
            species=self.names,
            spread=question.spread,
        )
        return paths

    def split(self, other: World) -> None:
        """Give each run a twin, which goes on from the same state under the other world's actions."""
        (factual,), (setting,) = self.worlds, self.settings
        state = {name: setting.values[name] for name in self.names}
        twin = restarted(other.equations, other.setting, other.actions, factual.actions, state)
        twin.values[CLOCK] = setting.values[CLOCK]
        self.worlds, self.settings = (factual, other), [setting, twin]

    @waiting("Running until the law stops changing")
    def settle(self) -> np.ndarray:
        """Run for ever longer until the law is the same at two looks. Returns the state at the second."""
        finals = [world.final for world in self.worlds]
        first = duration = max(map(_first_look, finals))
        relaxation = max(map(_relaxation_time, finals))
        resting = [[w.steady.amounts if w.settles else w.kinetics.start for w in finals]]
        self._check_cost(np.array(resting), duration)
        before, elapsed = self.advance([duration])[:, 0], duration
        for _ in range(MOST_DOUBLINGS):
            self._check_cost(before, duration)
            after = self.advance([duration])[:, 0]
            elapsed += duration
            looks = [_with_effects(look) for look in (before, after)]
            escapes = any(_may_escape(world, after[:, at]) for at, world in enumerate(finals))
            watched_enough = self.runs * duration >= PERMANENT * relaxation
            if not is_drifting(*looks) and (
                watched_enough or not escapes and not remembers(*looks)
            ):
                # Where the first look was already right, other runs need go no further than that.
                self.durations.append(first if elapsed == 2 * first else elapsed)
                self.spacing = 2 * relaxation * (1 if watched_enough else duration / first)
                return after
            before, duration = after, elapsed
        raise _unsettled(elapsed)

    def _check_cost(self, state: np.ndarray, duration: float) -> None:
        rates = (
            world.final.kinetics.rates(state[:100, at]) for at, world in enumerate(self.worlds)
        )
        events = self.runs * duration * sum(abs(np.nan_to_num(own)).sum(-1).mean() for own in rates)
        if events * seconds_for_event(self.worlds[0].equations) > self.question.patience:
            raise _unsettled(duration)


def _unsettled(time: float) -> TooCostlyError:
    return TooCostlyError(
        f"The law of the runs was not yet known to be steady at time {time:.3g}, and going on would "
        "take too long. Ask about a given time=, or lower molecules_per_unit. method='lna' gives a "
        "rough answer."
    )


def _with_effects(state: np.ndarray) -> np.ndarray:
    """From (run, world, species) to (run, column), with the differences between the worlds."""
    return np.concatenate([state, state[:, 1:] - state[:, :1]], 1).reshape(len(state), -1)


def _may_escape(world: World, states: np.ndarray) -> bool:
    """Whether runs, as (run, species), may yet go somewhere that none has shown the way to."""
    if not world.settles or world.steady.depends_on_path:
        return False
    stable = np.array([world.steady.amounts, *world.other_states])
    distances = ((states[:, None] - stable) ** 2 / (abs(stable) + 1)).sum(-1)
    all_visited = len(np.unique(distances.argmin(-1))) == len(stable)
    return may_escape(world.linear, [] if all_visited else world.other_states)


def _relaxation_time(world: World) -> float:
    try:
        rate = world.steady.relaxation_rate
        return 1 / rate if 0 < rate < math.inf else world.steady.settling_time or 1.0
    except (NegativeAmountError, UnstableRestError):
        # With no steady state to go by: the time in which the slowest species turns over.
        state = world.kinetics.start + 1
        turnover = abs(world.kinetics.parts.drift.matrix) @ abs(world.kinetics.rates(state)) / state
        return 1 / turnover[turnover > 0].min(initial=1)


def _first_look(world: World) -> float:
    settled = world.burn_in if world.settles else 0
    return (world.ending.time if world.ending else 0) + max(settled, 5 * _relaxation_time(world))


def at_equilibrium(question: Question, runs: int) -> tuple[list[Ensemble], np.ndarray]:
    """Runs whose law has stopped changing, and their state as (run, world, species)."""
    staged = len(question.worlds) > 1 and bool(
        question.start or question.continues and _has_fates(question)
    )
    first_worlds = question.worlds[:1] if staged else settled_worlds(question)
    pilot = Ensemble(question, first_worlds, min(max(runs, FEWEST_RUNS), PILOT_RUNS))
    if staged:
        if question.start:
            pilot.advance([question.start])
        else:
            pilot.settle()
        pilot.split(question.counterfactual)
    state = pilot.settle()
    if runs <= pilot.runs:
        return [pilot], state
    rest = Ensemble(question, first_worlds, runs - pilot.runs)
    if staged:
        rest.advance([question.start or pilot.durations[0]])
        rest.split(question.counterfactual)
    rest.spacing = pilot.spacing
    return [pilot, rest], np.concatenate([state, rest.advance(pilot.durations[-1:])[:, 0]])


def time_of_equilibrium(question: Question) -> float:
    """A time by which runs through a network's events have a law that no longer changes."""
    pilot = Ensemble(question, question.worlds, PILOT_RUNS)
    pilot.settle()
    return pilot.durations[0]


def _has_fates(question: Question) -> bool:
    """Whether it can matter just where a cell is when `do` begins."""
    for world in settled_worlds(question):
        try:
            frozen = (world.linear.sd == 0) & (world.linear.root > 0) & (world.kinetics.free > 0)
            if frozen.any() or world.other_states or doubtful_fate(world.linear, []):
                return True
        except NoEquilibriumError:
            return True
    return False
