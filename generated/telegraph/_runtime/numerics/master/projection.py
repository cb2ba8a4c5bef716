"""A finite set of a chain's states with its transitions (Munsky and Khammash 2006)."""

from __future__ import annotations

import copy
import functools
from functools import cached_property

import numpy as np
from scipy import sparse

from ...errors import SymscmError
from .chain import Chain

# A propensity may be negative in states that are rarer than this: no run would ever meet them.
NEVER_MET = 1e-9


@functools.cache
def _multipliers(rows: int) -> np.ndarray:
    return np.random.default_rng(0).integers(-(2**63), 2**63, rows) | 1


def keys_of(states: np.ndarray) -> np.ndarray:
    """A 64-bit hash of each state. It is linear, so a step adds its own key to a state's."""
    return _multipliers(len(states)) @ states


def search(known: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The place of each key among sorted ones, and whether it is there."""
    places = np.minimum(known.searchsorted(keys), len(known) - 1)
    return places, known[places] == keys


class Projection:
    """Distinct states, as (row, state) in lexicographic order, which keeps neighbours close.

    Attributes:
        order: Where each state was in the array that was given.
        rates: By (channel, state).
        targets: The state that each channel leads to, likewise; -1 if it is outside the set.
    """

    def __init__(self, chain: Chain, states: np.ndarray) -> None:
        self.order = np.lexsort(states[::-1]) if len(states) else np.zeros(1, int)
        self.chain, self.states, self.size = chain, states[:, self.order], states.shape[1]
        self.keys = keys_of(self.states)
        self.by_key = np.argsort(self.keys).astype(np.int32)
        self.sorted_keys = self.keys[self.by_key]
        self.rates, self.faults = chain.rates(self.states)
        self.targets = np.empty(self.rates.shape, np.int32)
        for channel, step in enumerate(keys_of(chain.steps)):
            self.targets[channel, self.by_key] = self._locate(self.sorted_keys + step)

    def _locate(self, keys: np.ndarray) -> np.ndarray:
        places, found = search(self.sorted_keys, keys)
        return np.where(found, self.by_key[places], -1)

    def locate(self, states: np.ndarray) -> np.ndarray:
        """The place of each state in the set, or -1."""
        return self._locate(keys_of(states))

    def spread(self, states: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Weights on some states as a vector over the set. Those outside it are dropped."""
        return np.bincount(self.locate(states) + 1, weights, self.size + 1)[1:]

    def under(self, chain: Chain) -> Projection:
        """The same states, with the rates of another chain that has the same channels."""
        other = copy.copy(self)
        for name in ("inflow", "leak", "exit_rates"):
            vars(other).pop(name, None)
        other.chain = chain
        other.rates, other.faults = chain.rates(self.states)
        return other

    @cached_property
    def exit_rates(self) -> np.ndarray:
        return self.rates.sum(0)

    @cached_property
    def leak(self) -> np.ndarray:
        """The rate at which each state leaves the set."""
        return self.rates.sum(0, where=self.targets < 0)

    @cached_property
    def inflow(self) -> sparse.csr_array:
        """The rates within the set, by (target, source)."""
        inside = ((self.targets >= 0) & (self.rates > 0)).T
        starts = np.concatenate([[0], inside.sum(1).cumsum()]).astype(np.int32)
        entries = (self.rates.T[inside], self.targets.T[inside], starts)
        return sparse.csc_array(entries, shape=(self.size, self.size)).tocsr()

    @cached_property
    def cross_section(self) -> float:
        """About how many states cut the set in two. Factorising takes its cube."""
        longest = max(
            (np.count_nonzero(np.bincount(row - row.min())) for row in self.states), default=1
        )
        return self.size / longest

    def check_rates(self, probabilities: np.ndarray) -> None:
        """Refuse a propensity that is negative or not finite in states that do occur."""
        for name, wrong in self.faults.items():
            if probabilities[wrong].sum() > NEVER_MET:
                raise SymscmError(
                    f"The rate of reaction {name} is negative or not finite in states that occur. "
                    "Correct its law, mark it reversible, or write each direction as a reaction."
                )
