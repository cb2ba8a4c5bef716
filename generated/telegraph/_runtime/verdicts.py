"""The answer to a whole question, and how each piece of it was found."""

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from .arrays import span
from .errors import SymscmError
from .explanations.weighing import Explanation
from .observations import Observations
from .questions.question import Draws


@dataclass(frozen=True)
class Verdict:
    """How one part of the network was answered for some cells."""

    cells: np.ndarray
    method: str
    reason: str
    support: Any  # how many independent draws or runs back each cell
    error_bound: float | None = None
    explanations: tuple[Explanation, ...] = ()  # for a surprising cell
    objection: str = ""  # why the cells with no support have none, if the method said
    doubtful: frozenset[str] = frozenset()  # the species that the objection is about, if only some
    refusal: SymscmError | None = None  # `auto`'s, if it then had no other method for them


@dataclass(frozen=True)
class Outcome:
    """Draws of each world, which broadcast to (cell, draw), or with reads to (cell, draw, time)."""

    worlds: list[Draws]
    cells: int
    verdicts: list[Verdict] = field(default_factory=list)
    factors: Draws = field(default_factory=dict)  # each cell's own, where cells differ
    sightings: tuple[tuple[float | None, Observations], ...] = ()  # what was seen, and when

    @cached_property
    def support(self) -> np.ndarray:
        """For each cell, the least over its parts."""
        least = np.full(self.cells, np.inf)
        for verdict in self.verdicts:
            least[span(verdict.cells)] = np.minimum(least[span(verdict.cells)], verdict.support)
        return least

    def without(self, cells: np.ndarray) -> list[Verdict]:
        """The verdicts, less what they say of some cells."""
        kept = ((each, ~np.isin(each.cells, cells)) for each in self.verdicts)
        return [
            replace(
                each, cells=each.cells[own], support=np.broadcast_to(each.support, len(own))[own]
            )
            for each, own in kept
            if own.any()
        ]

    @cached_property
    def by_cell(self) -> list[list[Verdict]]:
        own: list[list[Verdict]] = [[] for _ in range(self.cells)]
        for verdict in self.verdicts:
            for cell in verdict.cells.tolist():
                own[cell].append(verdict)
        return own

    @property
    def method(self) -> str:
        """The method that answered; where cells or parts needed several, all of them, joined by "+"."""
        uses: Counter[str] = Counter()
        for verdict in self.verdicts:
            uses[verdict.method] += len(verdict.cells)
        return "+".join(name for name, _ in uses.most_common())

    @property
    def reason(self) -> str:
        return "; ".join(list(dict.fromkeys(verdict.reason for verdict in self.verdicts))[:4])

    @property
    def error_bound(self) -> float | None:
        """On any probability, if every part's method has one."""
        bounds = [verdict.error_bound for verdict in self.verdicts]
        return None if None in bounds else float(sum(filter(None, bounds)))
