"""Many runs of the rate equations through a question's stages, with the fluctuations around them."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ..equations import CLOCK
from ..interventions import moving_names
from ..numerics.kinetics import Kinetics
from ..numerics.linear_course import Step, step_ends
from ..questions.draws import alike_rows
from ..questions.question import Question
from ..questions.runs import Runs
from ..setting import Setting
from .build_up import BuildUp
from .dynamics import Fluctuations, Objection, Paths
from .fates import breaks_down, near_a_border
from .legs import Leg, Tracer, logarithms

# The solver's error is kept below a hundredth of the noise of the most plentiful species.
ERROR_OF_NOISE, TIGHTEST, LOOSEST = 0.01, 1e-8, 1e-5
FINE_POINTS, MOST_FINE_POINTS = 400, 26_000  # in a stage, from which the ends of steps are chosen
MOST_JUMPS = 0.05  # of the fine intervals, in which something changes by more than e-fold
SCARCITIES = (0.5, 4, 12, 100)  # molecules; the chance to die out changes much between these
MOST_ENTRIES = 4e6  # of the matrices that are held at once: 32 MB each
# Nominal seconds, for each step of a path and row of its system, and for each step of the noise.
ROW_SECONDS, STEP_SECONDS, PRODUCT_SECONDS, USUAL_STEPS = 2e-8, 4e-6, 2e-9, 150
SETUP_STEPS = 20  # what a path costs besides its steps


@dataclass
class InTime:
    """The dynamics of a question about given times."""

    question: Question
    # Of the runs whose fluctuations were last found, chunk by chunk: each species' largest sd and
    # amount, and how scarce it is as each stage begins.
    widest: list[np.ndarray] = field(default_factory=list)
    peaks: list[np.ndarray] = field(default_factory=list)
    scarcity: list[np.ndarray] = field(default_factory=list)

    @functools.cached_property
    def times(self) -> list[float]:
        return self.question.times

    @functools.cached_property
    def average(self) -> Tracer:
        """The paths of one typical run, on a fine grid."""
        question, first = self.question, np.zeros(1, int)
        if question.outset:
            run = Runs.from_outset(question)[first]
        else:
            run = Runs.of(question, first, np.zeros((1, len(question.factors))))
        return self._traced(run, len(question.worlds), FINE_POINTS, LOOSEST)

    @functools.cached_property
    def tolerance(self) -> float:
        most = max(abs(leg.table).max(initial=1) for leg in self.average.legs)
        return float(np.clip(ERROR_OF_NOISE / most**0.5, TIGHTEST, LOOSEST))

    def _traced(self, runs: Runs, worlds: int, points: int, tolerance: float) -> Tracer:
        tracer = Tracer(self.question, runs, points, tolerance)
        tracer.worlds(worlds)
        return tracer

    def follow(self, runs: Runs, worlds: int) -> Paths:
        equations = self.question.factual.equations
        legs = self._traced(runs, worlds, 0, self.tolerance).legs
        size, names = len(equations.changing), moving_names(equations)
        places = [(leg, row) for leg in legs for row in leg.asked]
        states = np.empty((runs.count, len(places), worlds, size))
        for time, (leg, row) in enumerate(places):
            states[:, time] = leg.table[:, row, :, :size]

        def constants(time: int, world: int) -> Setting:
            leg, row = places[time]
            world = min(world, len(leg.settings) - 1)
            setting = leg.settings[world]
            now = dict(zip(names[size:], leg.table[:, row, world, size:].T, strict=True))
            return replace(setting, values=setting.values | now | {CLOCK: leg.times[row]})

        return Paths(equations, states, constants)

    def follow_nearby(self, runs: Runs, copies: int, worlds: int) -> Paths:
        return self.follow(runs, worlds)

    def velocities(self, paths: Paths, time: int) -> np.ndarray:
        worlds = range(paths.states.shape[2])
        each = (Kinetics(paths.equations, paths.setting(time, world)) for world in worlds)
        return np.stack([own.flow(own.start, jacobian=False).drift for own in each], 1)

    def path_seconds(self) -> float:
        equations = self.question.factual.equations
        rows = len(equations.changing) + len(equations.reactions)
        return ROW_SECONDS * rows * (self.average.steps + SETUP_STEPS)

    def noise_seconds(self, worlds: int) -> float:
        size = len(self.question.factual.equations.changing)
        steps = USUAL_STEPS + len(self.times)
        return steps * (STEP_SECONDS + PRODUCT_SECONDS * size**3) * worlds**2

    def size_of_a_run(self) -> tuple[np.ndarray, float]:
        worlds = [
            (leg, own) for leg in self.average.legs for own in leg.kinetics(leg.times, leg.table)
        ]
        rates = ((abs(own.rates(own.start))[0] @ own.parts.noisy, leg.times) for leg, own in worlds)
        peaks = np.max([abs(own.start[0]).max(0) for _, own in worlds], 0)
        return peaks, float(sum(np.trapezoid(*each) for each in rates))

    def fluctuations(self, runs: Runs, worlds: int) -> list[Fluctuations]:
        equations = self.question.factual.equations
        size = len(equations.changing)
        entries = FINE_POINTS * len(equations.reactions) + USUAL_STEPS * size**2
        count = min(runs.count, int(runs.count * entries * worlds / MOST_ENTRIES) + 1)
        self.widest, self.peaks, self.scarcity, parts = [], [], [], []
        for rows in np.array_split(np.arange(runs.count), count):
            legs, ends = self._with_steps(runs[rows], worlds)
            noise = BuildUp(len(rows), size, worlds, not self.question.factual.uncountable)
            stages = zip(legs, ends, strict=True)
            parts.append([each for leg, own in stages for each in noise.through(leg, own)])
            amounts = [abs(leg.table[..., :size]) for leg in legs]
            starts = np.concatenate([each[:, 0].reshape(len(rows), -1) for each in amounts], -1)
            self.widest.append(noise.widest)
            self.peaks.append(np.max([each.max((1, 2)) for each in amounts], 0))
            self.scarcity.append(np.digitize(starts, SCARCITIES))
        return [_together(same_time) for same_time in zip(*parts, strict=True)]

    def _with_steps(self, runs: Runs, worlds: int) -> tuple[list[Leg], list[np.ndarray]]:
        """Legs on a grid that resolves them, and for each the points at which steps end."""
        points = FINE_POINTS
        while True:
            legs = self._traced(runs, worlds, points, self.tolerance).legs
            logs = [logarithms(leg) for leg in legs]
            changes = (abs(np.diff(each, axis=1)).max(-1, initial=0) for each in logs)
            jumps = max((each > 1).sum(1).mean() for each in changes)
            if jumps <= MOST_JUMPS * points or 4 * points > MOST_FINE_POINTS:
                ends = [step_ends(own, leg.asked) for own, leg in zip(logs, legs, strict=True)]
                return legs, ends
            points *= 4

    def objections(self, runs: Runs) -> list[Objection]:
        """One path is looked into for all the runs in which the same species are about as scarce."""
        widest, peaks = np.concatenate(self.widest), np.concatenate(self.peaks)
        found = [near_a_border(self.question, widest, peaks)]
        for rows in alike_rows(np.concatenate(self.scarcity)):
            legs = self._traced(
                runs[rows[:1]], len(self.question.worlds), FINE_POINTS, LOOSEST
            ).legs
            causes = (
                breaks_down(own) for leg in legs for own in leg.kinetics(leg.times, leg.table)
            )
            if cause := next(filter(None, causes), ""):
                found.append(Objection(cause, 1.0 * np.isin(np.arange(runs.count), rows)))
        return found


def _together(parts: Sequence[Fluctuations]) -> Fluctuations:
    steps, *rest = zip(*parts, strict=True)
    step = Step(*map(np.concatenate, zip(*steps, strict=True)))
    return Fluctuations(step, *map(np.concatenate, rest))
