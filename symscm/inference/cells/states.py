"""The states on which a master equation is followed in time, and its propensities on them."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from symscm.runtime.equations import CLOCK
from symscm.runtime.numerics.master import Chain
from symscm.runtime.numerics.master.projection import Projection, keys_of

LEAST_GROWTH = 8  # layers of new states
GROWTH = 0.25  # of the set's length, if that is more


class StateSet:
    """States of a chain of one world, in an order that keeps each close to where it can jump.

    A propensity reads few species, so it is evaluated once for each *level* of those.

    Attributes:
        states: As (row, state).
        targets: The state that each reaction leads to, as (reaction, state); -1 is outside the set.
        band: The greatest distance between a state and its target.
        levels: Likewise, the level of each propensity, counted over all reactions.
    """

    def __init__(self, chain: Chain, states: np.ndarray) -> None:
        self.chain = chain
        self._steps = [step for _, step in chain.by_reaction(states[:, :1]).values()]
        self._sorted = Projection(chain, states[:, np.unique(keys_of(states), True)[1]])
        self.size = self._sorted.size
        targets = self._targets(self._sorted.states, self._sorted.locate)
        reactions, sources = np.nonzero(targets >= 0)
        edges = (np.ones(len(sources)), (sources, targets[reactions, sources]))
        order = csgraph.reverse_cuthill_mckee(sparse.csr_array(edges, shape=(self.size,) * 2))
        self._place = np.append(np.argsort(order), -1)
        self.states = self._sorted.states[:, order]
        self.targets = np.ascontiguousarray(self._place[targets[:, order]])
        distances = abs(self.targets - np.arange(self.size))
        self.band = int(distances.max(initial=0, where=self.targets >= 0))
        self._amounts: list[dict[str, np.ndarray]] = []
        self._ends = [0]
        self.levels = np.zeros_like(self.targets)
        for at in range(len(chain.reactions)):
            self._add_levels(at)

    def _targets(self, states: np.ndarray, locate: Any) -> np.ndarray:
        found = [locate(states + step) for step in self._steps]
        return np.array(found, np.int64).reshape(len(found), states.shape[1])

    def _add_levels(self, at: int) -> None:
        (reaction, _), rows = self.chain.reactions[at], self.chain.rows[0]
        read = {*self.chain.equations.reads(reaction.rate), *reaction.needs}
        own = {name: row for name, row in rows.items() if name in read}
        _, first, level_of = np.unique(keys_of(self.states[list(own.values())]), True, True)
        self._amounts.append({name: self.states[row, first] * 1.0 for name, row in own.items()})
        self.levels[at] = self._ends[-1] + level_of
        self._ends.append(self._ends[-1] + len(first))

    @property
    def level_count(self) -> int:
        return self._ends[-1]

    @cached_property
    def is_timed(self) -> list[bool]:
        """For each reaction, whether its propensity changes other than at switch times."""
        smooth = self.chain.smooth_reactions
        return [reaction.name in smooth for reaction, _ in self.chain.reactions]

    def locate(self, states: np.ndarray) -> np.ndarray:
        """The place of each state in the set, or -1."""
        return self._place[self._sorted.locate(states)]

    def propensities(self, at: int, values: Mapping[str, Any]) -> tuple[slice, np.ndarray]:
        """One reaction's levels, and its propensity with those along a last axis.

        ``values`` has all but the amounts. They broadcast with each other, and end in an axis of 1.
        """
        rate = self.chain.propensity(
            self.chain.reactions[at][0], 0, {**values, **self._amounts[at]}
        )
        return slice(self._ends[at], self._ends[at + 1]), np.asarray(rate, float)

    def grown(self, edge: np.ndarray, values: Mapping[str, Any], most: float) -> np.ndarray:
        """The states, and those that some layers of jumps reach from the ones marked as ``edge``.

        A reaction counts if it can fire under any of ``values``. It stops at over ``most`` states.
        """
        layers, known = [self.states], set(keys_of(self.states).tolist())
        front = self.states[:, edge]
        for _ in range(max(LEAST_GROWTH, int(GROWTH * self.size / max(self.band, 1)))):
            amounts = {name: front[row] * 1.0 for name, row in self.chain.rows[0].items()}
            reached = []
            for (reaction, _), step in zip(self.chain.reactions, self._steps, strict=True):
                rates = self.chain.propensity(reaction, 0, {**values, **amounts})
                fires = (rates + np.zeros_like(values[CLOCK]) + np.zeros(front.shape[1])) > 0
                reached.append(front[:, fires.reshape(-1, front.shape[1]).any(0)] + step)
            front = np.concatenate(reached, 1)
            keys, first = np.unique(keys_of(front), True)
            front = front[:, first[[key not in known for key in keys.tolist()]]]
            known.update(keys.tolist())
            layers.append(front)
            if not front.size or len(known) > most:
                break
        return np.concatenate(layers, 1)
