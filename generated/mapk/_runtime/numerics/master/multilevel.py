"""Solves the balance of a large chain by aggregation (Horton and Leutenegger 1994).

Gauss-Seidel sweeps settle each state against its neighbours. States that exchange much probability
are then merged, the smaller chain is solved likewise, and each group is scaled to match. Slow
switching and fast reactions thus cost no more cycles than anything else, and nothing is subtracted.
"""

from __future__ import annotations

import numpy as np
from scipy import sparse

from ...arrays import Array
from ..native import cached
from .limits import Budget

COARSEST = 60  # states, which are eliminated exactly
TINY = 1e-290  # stands for 0, so that every group has a weight and every state a logarithm
WEAK = 0.02  # a share of the traffic that ties two states no longer
STRONG = 0.5  # of the share of its main supplier; a neighbour that is tied less is no partner
LEAST_MERGING = 0.7  # the most groups that a level may have for each state
HISTORY = 5  # cycles that Anderson's extrapolation combines
REGROUP_AT = (0, 2, 8, 24, 72, 200)  # cycles; the groups improve as the solution does
MOST_CYCLES = 400
CYCLE_WORK = 20  # for each transition

INDEX = np.uint32  # unsigned, so that a look-up need not test for a negative one
UNSET: np.ndarray = np.zeros(0)


@cached
def _sweep(
    starts: Array, sources: Array, rates: Array, outflow: Array, supply: Array, x: Array
) -> None:
    """Gauss-Seidel, forwards and then backwards."""
    size = len(x)
    for turn in range(2 * size):
        state = turn if turn < size else 2 * size - 1 - turn
        total = supply[state]
        for at in range(starts[state], starts[state + 1]):
            total += rates[at] * x[sources[at]]
        x[state] = max(total / outflow[state], TINY)


@cached
def _pair(
    starts: Array, sources: Array, rates: Array, outflow: Array, x: Array, groups: Array
) -> None:
    """Fills in ``groups``, which is all -1, with pairs in which sweeps keep the ratio right.

    That is so where the flux between two states is much of the traffic of either (Notay 2012). A
    state with no such partner left joins the neighbour that supplies it most.
    """
    count = 0
    for state in range(len(x)):
        if groups[state] >= 0:
            continue
        most, tightest, supplier, partner = WEAK, WEAK, -1, -1
        for at in range(starts[state], starts[state + 1]):
            other = sources[at]
            supply = rates[at] * x[other] / (x[state] * outflow[state])
            if supply > most:
                most, supplier = supply, other
            tie = supply + rates[at] / outflow[other]
            if tie > tightest and groups[other] < 0:
                tightest, partner = tie, other
        if partner >= 0 and tightest >= STRONG * most:
            groups[partner] = count
        elif supplier >= 0 and groups[supplier] >= 0:
            groups[state] = groups[supplier]
            continue
        groups[state] = count
        count += 1


@cached
def _merge(
    starts: Array,
    sources: Array,
    groups: Array,
    members: Array,
    latest: Array,
    merged_starts: Array,
    merged: Array,
    joins: Array,
) -> None:
    """Fills in the transitions between groups, and which of them each transition joins.

    ``members`` lists the states group by group. ``latest`` is all -1, with room for each group.
    """
    size = 0
    for state in members:
        group = groups[state]
        for at in range(starts[state], starts[state + 1]):
            other = groups[sources[at]]
            if other != group:
                if latest[other] < merged_starts[group]:
                    latest[other], merged[size] = size, other
                    size += 1
                joins[at] = latest[other] + 1  # 0 is within a group
        merged_starts[group + 1] = size


@cached
def _restrict(
    sources: Array,
    rates: Array,
    shares: Array,
    joins: Array,
    merged: Array,
    sums: Array,
    outflow: Array,
) -> None:
    """Adds the rates between groups to ``sums``, by ``joins``, and to the groups' ``outflow``."""
    for at in range(len(sources)):
        sums[joins[at]] += rates[at] * shares[sources[at]]
    for at in range(len(merged)):
        outflow[merged[at]] += sums[at + 1]


@cached
def _eliminate(
    starts: Array, sources: Array, rates: Array, loss: Array, supply: Array, dense: Array, x: Array
) -> None:
    """The exact solution, with the pivots of Grassmann, Taksar and Heyman (1985).

    It overwrites ``loss``, ``supply`` and the square of zeros ``dense``.
    """
    size = len(x)
    for state in range(size):
        for at in range(starts[state], starts[state + 1]):
            dense[state, sources[at]] += rates[at]
    for last in range(size - 1, -1, -1):
        pivot = loss[last]
        for state in range(last):
            pivot += dense[state, last]
        for state in range(last):
            loss[state] += loss[last] / pivot * dense[last, state]
            share = dense[state, last] / pivot
            if share > 0:
                supply[state] += share * supply[last]
                for other in range(last):
                    dense[state, other] += share * dense[last, other]
        dense[last, last] = pivot
    for state in range(size):
        total = supply[state]
        for other in range(state):
            total += dense[state, other] * x[other]
        x[state] = max(total / dense[state, state], TINY)


class Level:
    """A chain whose solution x has: outflow x = supply + the rates into each state times x."""

    def __init__(self, starts: np.ndarray, sources: np.ndarray) -> None:
        self.starts, self.sources = starts, sources
        self.rates = self.loss = self.outflow = self.supply = UNSET
        self.coarser: Level | None = None

    def regroup(self, x: np.ndarray) -> None:
        """Build all coarser levels, each by pairing twice."""
        self.coarser = None
        if len(x) <= COARSEST:
            return
        pairs = self._pairs(x)
        paired = self._group(pairs)
        masses = self._restricted(paired, x)[0]
        paired.outflow = np.bincount(pairs, x * self.outflow) / masses  # as the sweeps see it
        groups = paired._pairs(masses)[pairs]
        if groups.max() > LEAST_MERGING * len(x):  # states with no neighbours may join any group
            groups //= 2
        self.coarser = self._group(groups)
        self.coarser.regroup(self._restricted(self.coarser, x)[0])

    def _pairs(self, x: np.ndarray) -> np.ndarray:
        groups = np.full(len(x), -1, np.intp)
        _pair(self.starts, self.sources, self.rates, self.outflow, x, groups)
        return groups

    def _group(self, groups: np.ndarray) -> Level:
        members, latest = np.argsort(groups, kind="stable"), np.full(groups.max() + 1, -1)
        starts, sources = np.zeros(len(latest) + 1, INDEX), np.empty_like(self.sources)
        self.groups, self.joins = groups, np.zeros_like(self.sources)
        _merge(self.starts, self.sources, groups, members, latest, starts, sources, self.joins)
        return Level(starts, sources[: starts[-1]].copy())

    def _restricted(self, coarse: Level, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give the coarse level its numbers. Returns each group's mass and each state's share."""
        masses = np.bincount(self.groups, x)
        shares = x / masses[self.groups]
        coarse.loss = np.bincount(self.groups, self.loss * shares)
        coarse.supply, coarse.outflow = np.bincount(self.groups, self.supply), coarse.loss.copy()
        sums = np.zeros(len(coarse.sources) + 1)
        _restrict(
            self.sources, self.rates, shares, self.joins, coarse.sources, sums, coarse.outflow
        )
        coarse.rates = sums[1:]
        return masses, shares

    def sweep(self, x: np.ndarray) -> None:
        _sweep(self.starts, self.sources, self.rates, self.outflow, self.supply, x)

    def cycle(self, x: np.ndarray) -> None:
        """Improve x in place."""
        if self.coarser is None:
            loss, supply, dense = self.loss.copy(), self.supply.copy(), np.zeros((len(x), len(x)))
            _eliminate(self.starts, self.sources, self.rates, loss, supply, dense, x)
            return
        self.sweep(x)
        masses, shares = self._restricted(self.coarser, x)
        self.coarser.cycle(masses)
        if self.coarser.coarser is not None and 3 * len(masses) < len(x):
            self.coarser.cycle(masses)
        np.maximum(shares * masses[self.groups], TINY, out=x)
        self.sweep(x)


def iterate(
    inflow: sparse.csr_array,
    loss: np.ndarray,
    supply: np.ndarray,
    guess: np.ndarray,
    accuracy: float,
    budget: Budget,
) -> np.ndarray:
    """The x at which each state's inflow and supply equal its outflow and loss.

    Args:
        inflow: Rates by (target, source).
        loss: The rate at which each state is left for none of the others; positive.
        supply: What enters each state from outside.
        guess: Any multiple of an estimate of x.
        accuracy: The root mean square change of log x in one cycle at which to stop.
        budget: Is charged for each cycle.
    """
    level = Level(inflow.indptr.astype(INDEX), inflow.indices.astype(INDEX))
    level.rates, level.loss, level.supply = inflow.data, loss, supply
    level.outflow = inflow.sum(0) + loss
    x = np.maximum(guess * (supply.sum() / (guess @ loss)), TINY)
    level.sweep(x)
    mixer = _Anderson(len(x))
    for cycle in range(MOST_CYCLES):
        budget.spend(CYCLE_WORK * inflow.nnz)
        if cycle in REGROUP_AT:
            level.regroup(x)
            mixer.forget()
        before = np.log(x)
        level.cycle(x)
        after = np.log(x)
        change = after - before
        size = max(np.sqrt(change @ change / len(x)), abs(change) @ x / x.sum())
        if size < accuracy:
            return x
        x = np.exp(mixer.next(after, change))
    raise budget.refusal(f"more than {MOST_CYCLES} cycles to converge")


class _Anderson:
    """Combines the latest results of an iteration so that their changes cancel best."""

    def __init__(self, size: int) -> None:
        self.results, self.changes = np.empty((HISTORY, size)), np.empty((HISTORY, size))
        self.products, self.count = np.zeros((HISTORY, HISTORY)), 0

    def forget(self) -> None:
        self.count = 0

    def next(self, result: np.ndarray, change: np.ndarray) -> np.ndarray:
        slot, self.count = self.count % HISTORY, self.count + 1
        used = min(self.count, HISTORY)
        self.results[slot], self.changes[slot] = result, change
        self.products[slot, :used] = self.products[:used, slot] = self.changes[:used] @ change
        weights = np.linalg.lstsq(self.products[:used, :used], np.ones(used), rcond=1e-12)[0]
        # Far from the solution the iteration is not linear, so no state moves by more than e.
        return result + (weights / weights.sum() @ self.results[:used] - result).clip(-1, 1)
