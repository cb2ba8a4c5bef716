"""What every method offers."""

from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np

from ..errors import SymscmError
from ..observations import Observations
from ..questions.question import Answer, Question
from ..questions.worlds import World

LARGEST_ERROR = 0.045  # of a method that `auto` uses; what is promised is 0.05


@dataclass(frozen=True)
class Fitness:
    """How well a method suits a question, judged before it runs."""

    reason: str  # a clause that can follow "because"
    error: float = 0.0  # about how far its law would be from the true one, as a Kolmogorov distance
    remedy: str = ""  # a sentence on what would let it answer, where it cannot
    unit: float | None = None  # a value of molecules_per_unit that would

    @classmethod
    def none(cls, reason: str, remedy: str = "") -> "Fitness":
        """That of a method which cannot answer."""
        return cls(reason, 1.0, remedy)


class TooCostlyError(SymscmError):
    """A method has found on the way that it would take more than it was allowed."""


class Method(Protocol):
    """A method that is asked for by name runs whatever ``applicable`` says, or refuses by itself."""

    name: str
    automatic: bool  # whether `auto` may choose it
    by_parts: bool  # whether, when it is asked for by name, independent parts are answered apart
    one_state: bool  # whether it sees a single stable state, so that a user must hear of others

    def applicable(self, question: Question) -> Fitness: ...

    def cost(self, question: Question) -> float:
        """Seconds on a nominal core. It is counted, not timed, so every machine decides alike."""

    def sample(self, question: Question) -> Answer:
        """Draws of the question's one world."""

    def counterfactual(self, question: Question) -> Answer:
        """Paired draws of its worlds, given what was seen of the first."""


@runtime_checkable
class Weighs(Protocol):
    """A method that can say how likely cells are at equilibrium, and so explain surprising ones."""

    def log_likelihood(self, world: World, seen: Observations) -> np.ndarray:
        """Of each cell's readings."""

    def tail_probability(self, world: World, seen: Observations) -> np.ndarray:
        """For each cell, the chance of readings that are at least as unlikely."""
