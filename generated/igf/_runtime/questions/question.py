"""What a method is asked, and what it answers."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..interventions import Actions
from ..observations import Observations
from .worlds import World

Draws = dict[str, np.ndarray]  # by name; each broadcasts to (cell, draw)


@dataclass(frozen=True)
class Question:
    """Some cells that share their worlds. To sample is to ask about one cell and one world."""

    worlds: tuple[World, ...]  # the factual one, and then the counterfactual one if there is one
    seen: Observations  # of the factual world
    draws: int
    random: np.random.Generator
    do: Actions = field(default_factory=dict)  # as it was asked, on top of the factual actions
    time: float | None = None  # when the cells are read; None is at equilibrium
    start: float | None = None  # when `do` begins, if the user said so
    mediators: frozenset[str] = frozenset()  # species that a third world copies from the first
    runs: int | None = None  # how many runs to simulate, if the user said so
    patience: float = 3600.0  # nominal seconds, past which a method gives up
    inference: str = "importance"  # how the paper's methods abduct
    spread: Any = None  # runs chunks of a simulation elsewhere
    mechanisms: Callable[[World], Any] | None = None  # loads the factorised SCM that serves a world

    @property
    def factual(self) -> World:
        return self.worlds[0]

    @property
    def counterfactual(self) -> World:
        return self.worlds[-1]

    @property
    def timed(self) -> bool:
        return self.time is not None or bool(self.start)

    @property
    def continues(self) -> bool:
        """Whether `do` meets the cells at their equilibrium, and not at the initial state."""
        return self.time is None and self.start is None and not self.seen.is_empty

    def about(self, cells: np.ndarray) -> "Question":
        """The same question about some of the cells, in increasing order."""
        return replace(self, seen=self.seen[cells])


@dataclass(frozen=True)
class Answer:
    """A method's draws. Each world's have every changing species, and may have more."""

    worlds: list[Draws]  # factual, counterfactual, and with mediators the nested world
    support: Any = None  # by cell, how many independent draws or runs back it; None is all
    error_bound: float | None = None  # on any probability, where the method has one
