"""Runs of a question's worlds, each with its own factors, conditions and starting state."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..equations import CLOCK
from ..interventions import Actions, Stage, merged, resolve, stages
from ..setting import Setting
from ..simulator.runner import Runner
from ..variation import factors_at
from .question import Question
from .worlds import World, world_under

ByRun = dict[str, np.ndarray]
NEARLY_AVERAGE = 0.5  # standard deviations


@dataclass(frozen=True)
class Runs:
    """Each array has a value for each run. With no arrays, they are all the average cell."""

    count: int
    factors: ByRun = field(default_factory=dict)
    conditions: ByRun = field(default_factory=dict)
    states: tuple[ByRun, ...] = ()  # of each world, at the question's outset

    @classmethod
    def of(cls, question: Question, cells: np.ndarray, scores: np.ndarray) -> "Runs":
        """For each run its cell, and the standard scores of its factors as (run, factor)."""
        conditions = {name: levels[cells] for name, levels in question.conditions.items()}
        return cls(len(cells), factors_at(question.factors, scores), conditions)

    @classmethod
    def from_outset(cls, question: Question) -> "Runs":
        """A run for each cell and draw, where an earlier answer has left it."""
        assert question.outset
        shape = question.seen.cells, question.draws

        def flat(draws: dict[str, np.ndarray]) -> ByRun:
            return {name: np.broadcast_to(x, shape).ravel() for name, x in draws.items()}

        conditions = flat({name: x[:, None] for name, x in question.conditions.items()})
        states = tuple(map(flat, question.outset.worlds))
        return cls(shape[0] * shape[1], flat(question.outset.factors), conditions, states)

    def __getitem__(self, rows: np.ndarray) -> "Runs":
        def some(arrays: ByRun) -> ByRun:
            return {name: values[rows] for name, values in arrays.items()}

        states = tuple(map(some, self.states))
        return Runs(len(rows), some(self.factors), some(self.conditions), states)

    def is_like(self, other: "Runs") -> bool:
        own, others = (x.factors | x.conditions for x in (self, other))
        return self.count == other.count and all(
            np.array_equal(x, others.get(k, ())) for k, x in own.items()
        )

    def given(self, question: Question) -> Actions:
        return merged(question.given, self.conditions)

    def stages(self, question: Question) -> list[Stage]:
        equations, start = question.factual.equations, question.start or 0.0
        return stages(equations, self.given(question), question.do, start, factors=self.factors)

    def first_settings(self, question: Question, worlds: int) -> list[Setting]:
        """Of each world, were `do` to act from the initial state."""
        _, *actions = self.stages(replace(question, start=None))[0]
        return [resolve(question.factual.equations, own) for own in actions[:worlds]]

    def worlds_of(self, run: int, question: Question) -> tuple[World, ...]:
        """Those of one run, were `do` to act from the initial state."""
        factors, conditions = (
            {k: x[run].item() for k, x in each.items()} for each in (self.factors, self.conditions)
        )
        _, *actions = Runs(1, factors, conditions).stages(replace(question, start=None))[0]
        return tuple(
            world_under(question.factual.equations, x) for x in actions[: len(question.worlds)]
        )


def typical_worlds(question: Question) -> tuple[World, ...]:
    """Those of the average cell; or if that rests on a border, as in a symmetric switch, of one near it."""
    if not question.factors or all(world.settles for world in question.worlds):
        return question.worlds
    scores = NEARLY_AVERAGE * np.random.default_rng(0).standard_normal((1, len(question.factors)))
    worlds = Runs.of(question, np.zeros(1, int), scores).worlds_of(0, question)
    return worlds if all(world.settles for world in worlds) else question.worlds


def stage_times(question: Question) -> list[tuple[float, bool]]:
    """When each stage begins, and whether `do` has acted by then."""
    first_cell = Runs(1, {}, {name: levels[0] for name, levels in question.conditions.items()})
    return [(x.time, x.counterfactual is not x.factual) for x in first_cell.stages(question)]


def parting_time(question: Question) -> float:
    """When `do` first acts."""
    return next((time for time, has_acted in stage_times(question) if has_acted), np.inf)


class QuestionRunner(Runner):
    """Takes some runs through a question's stages, from its outset if it has one."""

    def __init__(
        self, question: Question, runs: Runs, times: Sequence[float], names: Sequence[str]
    ) -> None:
        self.question, self.own = question, runs
        self.outset_time = question.outset.time if question.outset else 0.0
        equations = question.factual.equations
        if self.outset_time:
            equations = equations.resumed
        arguments = times, runs.count, question.random, names
        super().__init__(equations, *arguments, spread=question.spread)

    def factors(self) -> ByRun:
        return self.own.factors

    def worlds(self, count: int) -> np.ndarray:
        """The values as (run, time, world, name), of the factual world or of both."""
        question, runs = self.question, self.own
        state = runs.states[0] if runs.states and not self.outset_time else None
        do, start = (question.do, question.start or 0.0) if count > 1 else (None, 0.0)
        return self.paths(runs.given(question), do, start, count > 1, state)

    def through_stage(
        self, settings: Sequence[Setting], times: np.ndarray, go_on: bool = False
    ) -> tuple[np.ndarray, list[Setting]]:
        """Stages before the outset are entered, but not run."""
        outset = self.outset_time
        if settings[0].values[CLOCK] < outset:
            now = min(times[-1], outset)
            states = self.own.states * len(settings) if now == outset else [{}] * len(settings)
            settings = [
                replace(setting, values=setting.values | state | {CLOCK: np.float64(now)})
                for setting, state in zip(settings, states, strict=False)
            ]
            if go_on and times[-1] <= outset:
                shape: Any = self.runs, 1, len(settings), len(self.names)
                return np.empty(shape), settings
        return self.advance(settings, times, go_on)
