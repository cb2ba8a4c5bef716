"""What the rate equations and their fluctuations give for many runs, in time or at equilibrium."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..equations import Equations
from ..numerics.linear_course import Step
from ..questions.runs import Runs
from ..setting import Setting


@dataclass(frozen=True)
class Paths:
    """Where the rate equations take some runs, at each time that matters. Equilibrium is one time."""

    equations: Equations
    states: np.ndarray  # the changing species, as (run, time, world, species)
    constants: Callable[[int, int], Setting]  # all else at a time and in a world, by run

    def setting(self, time: int, world: int) -> Setting:
        amounts = zip(self.equations.changing, self.states[:, time, world].T, strict=True)
        setting = self.constants(time, world)
        return replace(setting, values=setting.values | dict(amounts))

    def evaluate(self, time: int, laws: list[Any]) -> list[np.ndarray]:
        """Names or laws in the factual world, each as (run,)."""
        values, apply = self.setting(time, 0).values, self.equations.apply
        found = (values[law] if isinstance(law, str) else apply(law, values) for law in laws)
        return [np.broadcast_to(each, len(self.states)) for each in found]


class Fluctuations(NamedTuple):
    """Around the paths of some runs at one time, with nothing observed."""

    step: Step  # from the time before
    covariance: np.ndarray  # as (run, world, world, species, species)
    shift: np.ndarray  # of the mean, by the curvature of the rates, as (run, world, species)
    doubt: np.ndarray  # about how far their bends shift it besides


class Objection(NamedTuple):
    """Why the linear noise approximation is off for some runs, and the Kolmogorov distance for each."""

    cause: str
    errors: np.ndarray


class Dynamics(Protocol):
    """``worlds`` is how many of the question's worlds to follow."""

    @property
    def times(self) -> list[float]:
        """Those that matter, in order."""

    def follow(self, runs: Runs, worlds: int) -> Paths: ...

    def follow_nearby(self, runs: Runs, copies: int, worlds: int) -> Paths:
        """For derivatives: the runs are some copies of the first few, with slightly other factors."""

    def fluctuations(self, runs: Runs, worlds: int) -> list[Fluctuations]: ...

    def objections(self, runs: Runs) -> list[Objection]:
        """What the fluctuations themselves do not show. The runs are those last given to them."""

    def velocities(self, paths: Paths, time: int) -> np.ndarray:
        """The drift, as (run, world, species)."""

    def size_of_a_run(self) -> tuple[np.ndarray, float]:
        """Each species' largest amount in a typical cell, and about how many firings its worlds have."""

    def path_seconds(self) -> float:
        """The nominal cost of one run's path in one world."""

    def noise_seconds(self, worlds: int) -> float:
        """That of one run's fluctuations."""


def with_effect(values: np.ndarray) -> np.ndarray:
    """From (run, world, ...) to the same with the difference of the worlds, if there are two."""
    return np.concatenate([values, values[:, 1:] - values[:, :1]], 1)


def covariance_with_effect(blocks: np.ndarray) -> np.ndarray:
    """From (run, world, world, ...) to each world's own, and that of their difference."""
    own = [blocks[:, world, world] for world in range(blocks.shape[1])]
    if len(own) > 1:
        own.append(own[0] + own[1] - blocks[:, 0, 1] - blocks[:, 1, 0])
    return np.stack(own, 1)
