"""The deterministic paths of some runs, stage by stage."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..equations import CLOCK, Equations
from ..interventions import Actions, moving_names
from ..numerics.kinetics import Kinetics
from ..questions.question import Question
from ..questions.runs import QuestionRunner, Runs
from ..setting import Setting
from ..simulator.runner import SOLVER_MEMORY, OdeRunner

EARLY_POINTS = np.geomspace(1e-4, 0.02, 16)  # of a stage, as most changes just after its start
SLOW = 1e-3  # of a rate's peak; changes below it need no steps


@dataclass(frozen=True)
class Leg:
    """The paths within one stage."""

    equations: Equations
    settings: Sequence[Setting]  # as each world enters it; there is one until they part
    entries: list[tuple[Setting, Sequence[Actions]]]  # from what, by which history of actions
    times: np.ndarray
    table: np.ndarray  # what moves, as (run, time, world, name), with the changing species first
    asked: np.ndarray  # the positions of the times that matter

    def setting(self, world: int, times: np.ndarray, table: np.ndarray) -> Setting:
        """With values by (run, time), from a table like the leg's own."""
        world = min(world, len(self.settings) - 1)
        setting = self.settings[world]
        values = {name: np.reshape(setting.values[name], (-1, 1)) for name in self.equations.values}
        moving = np.moveaxis(table[:, :, world], -1, 0)
        values |= zip(moving_names(self.equations), moving, strict=True)
        return replace(setting, values=values | {CLOCK: times[None]})

    def kinetics(self, times: np.ndarray, table: np.ndarray) -> list[Kinetics]:
        worlds = range(len(self.settings))
        return [Kinetics(self.equations, self.setting(world, times, table)) for world in worlds]


class Tracer(QuestionRunner, OdeRunner):
    """Keeps each stage's paths, on a finer grid if it has ``points``."""

    def __init__(self, question: Question, runs: Runs, points: int, tolerance: float) -> None:
        # No random number is used, so none is taken from the question's.
        question = replace(question, random=np.random.default_rng(0))
        super().__init__(question, runs, question.times, moving_names(question.factual.equations))
        self.points, self.tolerance = points, tolerance
        self.legs: list[Leg] = []
        self.entries: list[tuple[Setting, Sequence[Actions]]] = []

    def enter(self, now: Setting, history: Sequence[Actions]) -> Setting:
        self.entries.append((now, history))
        return super().enter(now, history)

    def advance(
        self, settings: Sequence[Setting], times: np.ndarray, go_on: bool = False
    ) -> tuple[np.ndarray, list[Setting]]:
        grid, begin = times, float(settings[0].values[CLOCK])
        if self.points:
            shares = np.append(np.linspace(0, 1, self.points)[:-1], EARLY_POINTS)
            grid = np.union1d(times, begin + shares * (times[-1] - begin))
        table, ends = super().advance(settings, grid, go_on)
        rows = grid.searchsorted(times)
        entries, asked = self.entries[-len(settings) :], rows[: len(rows) - go_on]
        self.legs.append(Leg(self.equations, settings, entries, grid, table, asked))
        self.steps = ends[0].values[SOLVER_MEMORY].steps.mean()
        return table[:, rows], ends


def logarithms(leg: Leg) -> np.ndarray:
    """Of the amounts and the rates, as (run, point, quantity). What is slight counts as none."""
    parts = []
    for own in leg.kinetics(leg.times, leg.table):
        rates = abs(np.nan_to_num(own.rates(own.start)))
        floor = SLOW * rates.max(1, keepdims=True) + 1 / (leg.times[-1] - leg.times[0] or 1)
        parts += [np.log1p(abs(own.start)), np.log(rates + floor)]
    return np.concatenate(parts, -1)
