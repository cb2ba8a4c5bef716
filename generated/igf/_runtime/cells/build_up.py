"""How the fluctuations around some paths build up, step by step and stage by stage."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..interventions import entered
from ..numerics.coupled_noise import shared_noise, unshared_rates
from ..numerics.kinetics import Flow, Kinetics
from ..numerics.linear_course import Step, joint, over_step
from ..numerics.second_order import extra_drifts
from .dynamics import Fluctuations
from .legs import Leg


class BuildUp:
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
    earlier, later = leg.table[:, after - 1], leg.table[:, after]
    return earlier + share[:, None, None] * (later - earlier)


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
