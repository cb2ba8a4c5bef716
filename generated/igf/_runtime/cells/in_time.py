"""Many runs of the rate equations through a question's stages, with the fluctuations around them."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ..equations import CLOCK, Equations
from ..interventions import Actions, entered, moving_names
from ..numerics.coupled_noise import shared_noise, unshared_rates
from ..numerics.kinetics import Flow, Kinetics
from ..numerics.linear_course import Step, joint, over_step, step_ends
from ..numerics.second_order import extra_drifts
from ..questions.question import Question
from ..questions.runs import QuestionRunner, Runs
from ..setting import Setting
from ..simulator.runner import SOLVER_MEMORY, OdeRunner
from .dynamics import Fluctuations, Objection, Paths
from .fates import objections_in_time

# The solver's error is kept below a hundredth of the noise of the most plentiful species.
ERROR_OF_NOISE, TIGHTEST, LOOSEST = 0.01, 1e-8, 1e-5
FINE_POINTS, MOST_FINE_POINTS = 400, 26_000  # in a stage, from which the ends of steps are chosen
EARLY_POINTS = np.geomspace(1e-4, 0.02, 16)  # of a stage, as most changes just after its start
MOST_JUMPS = 0.05  # of the fine intervals, in which something changes by more than e-fold
SLOW = 1e-3  # of a rate's peak; changes below it need no steps
MOST_ENTRIES = 4e6  # of the matrices that are held at once: 32 MB each
# Nominal seconds, for each step of a path and row of its system, and for each step of the noise.
ROW_SECONDS, STEP_SECONDS, PRODUCT_SECONDS, USUAL_STEPS = 2e-8, 4e-6, 2e-9, 150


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
        values |= zip(
            moving_names(self.equations), np.moveaxis(table[:, :, world], -1, 0), strict=True
        )
        return replace(setting, values=values | {CLOCK: times[None]})

    def kinetics(self, times: np.ndarray, table: np.ndarray) -> list[Kinetics]:
        worlds = range(len(self.settings))
        return [Kinetics(self.equations, self.setting(world, times, table)) for world in worlds]


class _Tracer(QuestionRunner, OdeRunner):
    """Keeps each stage's paths, on a finer grid if it has ``points``."""

    points = 0

    @functools.cached_property
    def legs(self) -> list[Leg]:
        return []

    @functools.cached_property
    def entries(self) -> list[tuple[Setting, Sequence[Actions]]]:
        return []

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


@dataclass
class InTime:
    """The dynamics of a question about given times."""

    question: Question
    widest: list[np.ndarray] = field(default_factory=list)  # the largest sd on the way, by chunk
    legs: list[Leg] = field(default_factory=list)  # of the first chunk

    @functools.cached_property
    def times(self) -> list[float]:
        return self.question.times

    @functools.cached_property
    def average(self) -> _Tracer:
        """The path of one typical run in the factual world, on a fine grid."""
        question = self.question
        scores = np.zeros((1, len(question.factors)))
        first = np.zeros(1, int)
        runs = (
            Runs.from_outset(question)[first]
            if question.outset
            else Runs.of(question, first, scores)
        )
        return self._traced(runs, len(question.worlds), FINE_POINTS, LOOSEST)

    @functools.cached_property
    def tolerance(self) -> float:
        most = max(abs(leg.table).max(initial=1) for leg in self.average.legs)
        return float(np.clip(ERROR_OF_NOISE / most**0.5, TIGHTEST, LOOSEST))

    def _traced(self, runs: Runs, worlds: int, points: int, tolerance: float) -> _Tracer:
        names = moving_names(self.question.factual.equations)
        # Its seed is not used, and must not move the question's.
        tracer = _Tracer(
            replace(self.question, random=np.random.default_rng(0)), runs, self.times, names
        )
        tracer.points, tracer.tolerance = points, tolerance
        tracer.worlds(worlds)
        return tracer

    def follow(self, runs: Runs, worlds: int) -> Paths:
        equations, legs = (
            self.question.factual.equations,
            self._traced(runs, worlds, 0, self.tolerance).legs,
        )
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
        return (
            ROW_SECONDS
            * (self.average.steps + 20)
            * (len(equations.changing) + len(equations.reactions))
        )

    def noise_seconds(self, worlds: int) -> float:
        size = len(self.question.factual.equations.changing)
        return (
            (USUAL_STEPS + len(self.times)) * (STEP_SECONDS + PRODUCT_SECONDS * size**3) * worlds**2
        )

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
        self.widest, self.legs, parts = [], [], []
        for rows in np.array_split(np.arange(runs.count), count):
            legs, ends = self._with_steps(runs[rows], worlds)
            noise = _Noise(len(rows), size, worlds, not self.question.factual.uncountable)
            parts.append(
                [each for pair in zip(legs, ends, strict=True) for each in noise.through(*pair)]
            )
            self.widest.append(noise.widest)
            self.legs = self.legs or legs
        return [_together(same_time) for same_time in zip(*parts, strict=True)]

    def _with_steps(self, runs: Runs, worlds: int) -> tuple[list[Leg], list[np.ndarray]]:
        """Legs on a grid that resolves them, and for each the points at which steps end."""
        points = FINE_POINTS
        while True:
            legs = self._traced(runs, worlds, points, self.tolerance).legs
            logs = [_logarithms(leg) for leg in legs]
            jumps = max(
                (abs(np.diff(each, axis=1)).max(-1, initial=0) > 1).sum(1).mean() for each in logs
            )
            if jumps <= MOST_JUMPS * points or 4 * points > MOST_FINE_POINTS:
                return legs, [
                    step_ends(own, leg.asked) for own, leg in zip(logs, legs, strict=True)
                ]
            points *= 4

    def objections(self, runs: Runs) -> list[Objection]:
        first = [own for leg in self.legs for own in leg.kinetics(leg.times, leg.table[:1])]
        return objections_in_time(self.question, first, np.concatenate(self.widest))


def _logarithms(leg: Leg) -> np.ndarray:
    """Of the amounts and the rates, as (run, point, quantity). What is slight counts as none."""
    parts = []
    for own in leg.kinetics(leg.times, leg.table):
        rates = abs(np.nan_to_num(own.rates(own.start)))
        floor = SLOW * rates.max(1, keepdims=True) + 1 / (leg.times[-1] - leg.times[0] or 1)
        parts += [np.log1p(abs(own.start)), np.log(rates + floor)]
    return np.concatenate(parts, -1)


def _together(parts: Sequence[Fluctuations]) -> Fluctuations:
    steps, *rest = zip(*parts, strict=True)
    step = Step(*map(np.concatenate, zip(*steps, strict=True)))
    return Fluctuations(step, *map(np.concatenate, rest))


class _Noise:
    """The fluctuations of some runs, as they build up. Worlds that have not parted are one block."""

    def __init__(self, runs: int, size: int, worlds: int, whole: bool) -> None:
        self.shape, self.whole = (runs, worlds, worlds, size, size), whole
        self.covariance = np.zeros((runs, 1, 1, size, size))
        self.step = self.no_step = Step(np.eye(size)[None, None], np.zeros((1, 1, 1, size, size)))
        self.shifts = np.zeros((runs, 1, size, 2))  # that of the mean, and the doubt about it
        self.widest, self.begun = np.zeros((runs, size)), False

    def through(self, leg: Leg, ends: np.ndarray) -> Iterator[Fluctuations]:
        """Those at each time of a leg that matters."""
        if self.begun:
            self._take(Step(_jump(leg), self.no_step.noise))
        self.begun = True
        middles = (leg.times[ends[1:]] + leg.times[ends[:-1]]) / 2
        worlds = leg.kinetics(middles, _between(leg, middles))
        flows = [own.flow(own.start) for own in worlds] if len(middles) else []
        for at, end in enumerate(ends):
            if at:
                now = [_at_step(own, flow, at - 1) for own, flow in zip(worlds, flows, strict=True)]
                self._advance(now, leg.times[end] - leg.times[ends[at - 1]])
            if end in leg.asked:
                yield self._now()

    def _take(self, step: Step) -> None:
        self.covariance, self.step = step.carried(self.covariance), step.after(self.step)
        self.shifts = step.propagator @ self.shifts

    def _advance(self, worlds: list[tuple[Kinetics, Flow]], duration: float) -> None:
        before = self.covariance
        jacobian = np.stack([flow.jacobian for _, flow in worlds], 1)
        step, response = over_step(jacobian, self._diffusion(worlds), duration)
        self._take(step)
        middle = (before + self.covariance) / 2
        pushes = [
            extra_drifts(own, own.start, middle[:, at, at]) for at, (own, _) in enumerate(worlds)
        ]
        self.shifts = self.shifts + response @ np.transpose(pushes, (2, 0, 3, 1))
        variances = np.einsum("rwwii->rwi", self.covariance).max(1)
        self.widest = np.maximum(self.widest, np.sqrt(variances.clip(0)))

    def _diffusion(self, worlds: list[tuple[Kinetics, Flow]]) -> np.ndarray:
        blocks = [own.diffusion(flow) for own, flow in worlds]
        if len(worlds) == 1:
            return blocks[0][:, None, None]
        (one, flow), (other, other_flow) = worlds
        gap = unshared_rates(
            abs(other_flow.rates) - abs(flow.rates),
            [own.rate_gradients(own.start) for own in (one, other)],
            other.start - one.start,
            joint(np.broadcast_to(self.covariance, self.shape)),
            self.whole,
        )
        shared = shared_noise(one, flow, other, other_flow, gap)
        return np.transpose([[blocks[0], shared], [shared.mT, blocks[1]]], (2, 0, 1, 3, 4))

    def _now(self) -> Fluctuations:
        (runs, worlds, _, size, _), step, self.step = self.shape, self.step, self.no_step
        propagator = np.broadcast_to(step.propagator, (runs, worlds, size, size))
        shift, doubt = np.moveaxis(np.broadcast_to(self.shifts, (runs, worlds, size, 2)), -1, 0)
        step = Step(propagator, np.broadcast_to(step.noise, self.shape))
        return Fluctuations(step, np.broadcast_to(self.covariance, self.shape), shift, doubt)


def _between(leg: Leg, times: np.ndarray) -> np.ndarray:
    """The leg's table, interpolated."""
    after = leg.times.searchsorted(times).clip(1)
    share = (times - leg.times[after - 1]) / (leg.times[after] - leg.times[after - 1])
    return leg.table[:, after - 1] + share[:, None, None] * (
        leg.table[:, after] - leg.table[:, after - 1]
    )


def _at_step(kinetics: Kinetics, flow: Flow, at: int) -> tuple[Kinetics, Flow]:
    """From a batch by (run, step) to one by run."""
    runs, steps = kinetics.batch_shape
    own = Flow(*(None if part is None else part[:, at] for part in flow))
    return kinetics.cases(np.arange(runs) * steps + at), own


def _jump(leg: Leg) -> np.ndarray:
    """How the amounts with which each world enters a leg follow those before, as (run, world, n, n)."""
    names, runs = leg.equations.changing, len(leg.table)
    jumps = np.tile(np.eye(len(names)), (runs, len(leg.settings), 1, 1))
    for world, ((now, history), setting) in enumerate(zip(leg.entries, leg.settings, strict=True)):
        touched = set(itertools.chain(*history[-2:])).intersection(names)
        for at, name in enumerate(names if touched else ()):
            move = abs(now.values[name]) + 1000.5  # so large that whole molecules do not matter
            moved = replace(now, values=now.values | {name: now.values[name] + move})
            after = entered(leg.equations, moved, history).values
            for row, other in enumerate(names):
                jumps[:, world, row, at] = (after[other] - setting.values[other]) / move
    return jumps
