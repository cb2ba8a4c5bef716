"""Decides which blocks cannot hold their parents still, and so share one law with them.

A block joins its parents where holding them still would put a species' mean or standard deviation
off by more than ``TOLERANCE``, or would make a cell that does occur impossible. The first test is
linear, and follows errors down the whole graph. The others sweep one parent over its usual range.
"""

from __future__ import annotations

import enum
import math
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import cast

import networkx
import numpy as np
import sympy
from scipy import linalg

from symscm.derivation.context import Context, is_affine
from symscm.derivation.families import telegraph
from symscm.derivation.summary import Fluctuations
from symscm.network import Pool
from symscm.runtime.arrays import Array
from symscm.runtime.equations import Equations, Reaction

TOLERANCE = 0.2
RARE = 1e-4  # a parent's amounts this far into a tail are left out of a sweep
WIDEST_COUNTED = 200  # a parent that reaches further is swept as a Gaussian
SWEEP = np.linspace(-3.75, 3.75, 61)  # standard deviations, out to tails of about RARE
ROUNDING = 1e-12  # a spread this small beside the block's amounts is numerical error
SOME = 2.0  # molecules of a block's own species: enough that only a parent stops a reaction
NARROW = 0.2  # sd over mean, below which rates that are affine in a parent need no sweep
BENT = 0.4  # of a standard deviation: linear noise that misses mean or spread by more is no use


class Reason(enum.Enum):
    """Why a pool shares a law with its parents."""

    SPREAD = enum.auto()
    MEAN = enum.auto()
    IMPOSSIBLE = enum.auto()


Group = tuple[Pool, ...]
State = ChainMap[str, Array]  # the steady state, with some parents swept


@dataclass(frozen=True)
class Partition:
    """The pools of each block of the SCM.

    Attributes:
        groups: The blocks, parents first.
        reasons: By species, for those that made their block join its parents.
        sd: Each species' standard deviation under these blocks, to first order.
    """

    groups: list[Group]
    reasons: dict[sympy.Symbol, Reason]
    sd: dict[str, float]


def loops(graph: networkx.DiGraph) -> list[Group]:
    """The strongly connected groups of a graph of pools, parents first, else in the graph's order."""
    position = {pool: at for at, pool in enumerate(graph)}
    condensed = networkx.condensation(graph)
    members = {
        loop: tuple(sorted(pools, key=position.__getitem__))
        for loop, pools in condensed.nodes(data="members")
    }
    order = networkx.lexicographical_topological_sort(condensed, lambda n: position[members[n][0]])
    return [members[loop] for loop in order]


def pool_graph(pools: Sequence[Pool]) -> networkx.DiGraph:
    """An edge from each pool to those that read it."""
    owner = {species: pool for pool in pools for species in pool.species}
    graph = networkx.DiGraph()
    graph.add_nodes_from(pools)
    graph.add_edges_from((owner[s], pool) for pool in pools for s in pool.parents if s in owner)
    return graph


def partition(groups: Sequence[Group], context: Context) -> Partition:
    """Join blocks until none is off. ``groups`` are the pools and loops, parents first."""
    graph = pool_graph([pool for group in groups for pool in group])
    reasons: dict[sympy.Symbol, Reason] = {}
    lone = {group[0] for group in groups if len(group) == 1}
    for gene, product in list(graph.edges):
        if {gene, product} <= lone and telegraph.applies(gene, product, context):
            between = networkx.descendants(graph, gene) & networkx.ancestors(graph, product)
            if not between:  # their joint law has a closed form, so it is always used
                graph.add_edge(product, gene)
                lone -= {gene, product}
    if context.summary.fluctuations is None:
        return Partition(loops(graph), reasons, {})
    judge = _Judge(context, context.summary.fluctuations)
    owner = {species: pool for pool in graph for species in pool.species}
    while True:
        groups = loops(graph)
        faults, sd = judge.faults(groups)
        if not faults:
            return Partition(groups, reasons, sd)
        for species, reason, parents in faults:
            reasons.setdefault(species, reason)
            graph.add_edges_from((owner[species], owner[parent]) for parent in parents)


Fault = tuple[sympy.Symbol, Reason, Sequence[sympy.Symbol]]  # a species, and the parents to join


class _Judge:
    """Compares the SCM of a partition with the linear noise approximation of the process."""

    def __init__(self, context: Context, fluctuations: Fluctuations) -> None:
        self.context, self.fluctuations = context, fluctuations
        self.column = {row: at for at, row in enumerate(fluctuations.independent)}
        self.reactions = {r.name: r for r in fluctuations.equations.reactions}
        self.blocks: dict[Group, _Block] = {}

    @cached_property
    def diffusion(self) -> np.ndarray:
        product = self.fluctuations.jacobian @ self.fluctuations.covariance
        return -(product + product.T)

    @cached_property
    def correlation_times(self) -> np.ndarray:
        """The integral of each species' autocorrelation."""
        linear = self.fluctuations
        integral = np.linalg.solve(-linear.jacobian, linear.covariance)
        variances = np.square(list(linear.sd.values()))
        totals = ((linear.link @ integral) * linear.link).sum(-1).clip(0)
        return np.divide(totals, variances, out=np.zeros_like(totals), where=variances > 0)

    def faults(self, groups: Sequence[Group]) -> tuple[list[Fault], dict[str, float]]:
        """The blocks that are off although none of their ancestors is, and each species' sd."""
        covariance = np.zeros_like(self.fluctuations.covariance)
        faults: list[Fault] = []
        sd: dict[str, float] = {}
        unsettled: set[sympy.Symbol] = set()
        for group in groups:
            if group not in self.blocks:
                self.blocks[group] = _Block(group, self)
            block = self.blocks[group]
            if not unsettled.isdisjoint(block.parents):
                unsettled.update(block.species)
                continue
            sd |= block.extend(covariance)
            if fault := block.fault(sd):
                faults.append(fault)
                unsettled.update(block.species)
        return faults, sd


class _Block:
    """One block with its parents held still, to first order."""

    def __init__(self, pools: Group, judge: _Judge) -> None:
        linear = judge.fluctuations
        self.pools, self.judge, self.linear = pools, judge, linear
        self.species = [species for pool in pools for species in pool.species]
        self.reactions = [reaction for pool in pools for reaction in pool.reactions]
        read = dict.fromkeys(parent for pool in pools for parent in pool.parents)
        inside = set(self.species)
        self.parents = [s for s in read if s not in inside and linear.sd.get(s.name, 0) > 0]
        rows = [linear.row[species.name] for species in self.species]
        self.own = [judge.column[row] for row in rows if row in judge.column]
        self.link = linear.link[np.ix_(rows, self.own)]
        within = np.ix_(self.own, self.own)
        outside = linear.jacobian[self.own].copy()
        outside[:, self.own] = 0
        self.read = np.flatnonzero(outside.any(0))
        self.gain = outside[:, self.read]  # becomes the shift of the root for a parent's
        self.noise = linear.covariance[within]
        if len(self.read):
            jacobian = linear.jacobian[within]
            self.gain = -np.linalg.lstsq(jacobian, self.gain, rcond=0)[0]
            self.noise = linalg.solve_sylvester(jacobian, jacobian.T, -judge.diffusion[within])

    def extend(self, covariance: np.ndarray) -> dict[str, float]:
        """Fill in this block's part of the SCM's covariance, and return its species' sds."""
        inherited = self.gain @ covariance[self.read]
        covariance[self.own], covariance[:, self.own] = inherited, inherited.T
        own = inherited[:, self.read] @ self.gain.T + self.noise
        covariance[np.ix_(self.own, self.own)] = own
        sd = np.sqrt(self._variances(own))
        return {species.name: float(x) for species, x in zip(self.species, sd, strict=True)}

    def _variances(self, covariance: np.ndarray) -> np.ndarray:
        return ((self.link @ covariance) * self.link).sum(-1).clip(0)

    def fault(self, sd: dict[str, float]) -> Fault | None:
        swept = self._swept_fault  # first, since it also notes what is far from linear
        for species in self.species if self.parents else ():
            if _is_off(sd[species.name], self.linear.sd[species.name]):
                return species, Reason.SPREAD, self.parents
        return swept

    @cached_property
    def _swept_fault(self) -> Fault | None:
        faults = [fault for parent in self.parents for fault in self._sweep(parent)]
        return faults[0] if faults else None

    def _sweep(self, parent: sympy.Symbol) -> Iterator[Fault]:
        """What goes wrong over one parent's range, with the other parents at their means."""
        context, linear = self.judge.context, self.linear
        values = context.summary.values
        continuous = parent in context.network.continuous
        amounts, chances = _usual_range(values[parent.name], linear.sd[parent.name], continuous)
        state: State = ChainMap({}, cast(dict, values))
        for other, slope in self._moving_with(parent).items():
            moved = values[other.name] + slope * (amounts - values[parent.name])
            state[other.name] = moved if continuous else moved.round(9).clip(0)
        if stopped := self._stopped(state, len(amounts)):
            yield stopped, Reason.IMPOSSIBLE, [parent]
        narrow = linear.sd[parent.name] < NARROW * abs(values[parent.name])
        if not (narrow and all(is_affine(r.rate, {parent}) for r in self.reactions)):
            yield from self._nonlinear_errors(parent, state, chances)

    def _moving_with(self, parent: sympy.Symbol) -> dict[sympy.Symbol, float]:
        """The parents that a total ties to this one, with how far each moves for one of it."""
        link, row = self.linear.link, self.linear.row
        own = link[row[parent.name]]
        slopes = {other: link[row[other.name]] @ own / (own @ own) for other in self.parents}
        tied = (s for s in slopes if abs(link[row[s.name]] - slopes[s] * own).max() < ROUNDING)
        return {other: slopes[other] for other in tied}

    def _stopped(self, state: State, count: int) -> sympy.Symbol | None:
        """A species that one of its changes reaches at some of these states and not at others."""
        equations = self.linear.equations
        present = state.new_child({s.name: max(state[s.name], SOME) for s in self.species})
        for pool in self.pools:
            totals: dict[tuple, np.ndarray] = {}
            for reaction in () if pool.continuous else pool.reactions:
                law = self.judge.reactions[reaction.name]
                rate = abs(equations.apply(law.rate, present)) * np.ones(count)
                for name, needed in law.needs.items():
                    needed = equations.apply(needed, present) if callable(needed) else needed
                    rate = rate * (present[name] >= needed)
                change = tuple(pool.change(reaction))
                totals[change] = totals.get(change, 0) + rate
            for change, total in totals.items():
                if total.min() == 0 < total.max():
                    return next(s for s, step in zip(pool.species, change, strict=True) if step)
        return None

    def _nonlinear_errors(
        self, parent: sympy.Symbol, state: State, chances: np.ndarray
    ) -> Iterator[Fault]:
        """Compare the SCM with a blend of the limits of a slow and of a fast parent.

        A slow parent moves the root, as in the SCM. A fast one only averages the rates. One Newton
        step finds either root, and is exact for first-order pools.
        """
        summary, signed = self.judge.context.summary, self.judge.context.network.continuous
        drift, jacobian, link = self._linearised(state, len(chances))
        if not (np.isfinite(drift).all() and np.isfinite(jacobian).all()):
            return
        root = np.array([summary.values[species.name] for species in self.species])
        slow = root - (link @ np.linalg.pinv(jacobian) @ drift[..., None])[..., 0]
        average = np.tensordot(chances, jacobian, 1)
        fast = root - link @ np.linalg.pinv(average) @ (chances @ drift)
        relaxation_rate = abs(np.linalg.eigvals(average).real).min()
        memory = relaxation_rate * self.judge.correlation_times[self.linear.row[parent.name]]
        followed = memory / (1 + memory)  # the share of the parent's variance that gets through
        mean = chances @ slow
        passed_on, own = chances @ (slow - mean) ** 2, self._variances(self.noise)
        true_mean = followed * mean + (1 - followed) * fast
        sd, true_sd = np.sqrt(own + passed_on), np.sqrt(own + followed * passed_on)
        for at, species in enumerate(self.species):
            if sd[at] <= ROUNDING * abs(root).max():
                continue
            shifted = abs(true_mean[at] - root[at]) > BENT * true_sd[at]
            widened = (1 - BENT) * true_sd[at] > self.linear.sd[species.name]
            if shifted or widened:
                self.judge.context.far_from_linear.add((parent, species))
            if _is_off(sd[at], true_sd[at]):
                yield species, Reason.SPREAD, [parent]
            elif _is_off(mean[at], true_mean[at]) and species not in signed:
                yield species, Reason.MEAN, [parent]

    def _linearised(self, state: State, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The drift as (count, d) and its Jacobian as (count, d, d), with the link as (n, d)."""
        equations, link, free = self.linear.equations, *self._coordinates
        position = {species.name: at for at, species in enumerate(self.species)}
        drift = np.zeros((count, len(position)))
        jacobian = np.zeros((count, len(position), len(position)))
        for reaction in self.reactions:
            law = self.judge.reactions[reaction.name]
            rate = equations.apply(law.rate, state)
            slopes = {
                position[name]: equations.apply(equations.slopes[law.name, name], state)
                for name in equations.reads(law.rate)
                if name in position and (law.name, name) in equations.slopes
            }
            for name in position.keys() & law.change.keys():
                step = step_size(equations, law, name, state)
                drift[:, position[name]] += step * rate
                for by, slope in slopes.items():
                    jacobian[:, position[name], by] += step * slope
        return drift[:, free], jacobian[:, free] @ link, link

    @cached_property
    def _coordinates(self) -> tuple[np.ndarray, list[int]]:
        """From the species that the totals leave free to all, and their positions.

        Unlike the linear noise approximation's, these include species that are absent at the root.
        """
        conserved = {s: law for pool in self.pools for s, law in pool.conservation.items()}
        free = [at for at, species in enumerate(self.species) if species not in conserved]
        link = np.eye(len(self.species))
        position = {species: at for at, species in enumerate(self.species)}
        for species, law in conserved.items():
            for other, weight in law.as_coefficients_dict().items():
                link[position[species], position[other]] = -float(weight)
        return link[:, free], free


def step_size(equations: Equations, reaction: Reaction, species: str, state: Mapping) -> Array:
    """How much one firing changes a species, which may depend on the state."""
    step = reaction.change[species]
    return equations.apply(step, state) if callable(step) else step


def _is_off(estimate: float, truth: float) -> bool:
    return abs(estimate - truth) > TOLERANCE * abs(truth)


def _usual_range(mean: float, sd: float, continuous: bool) -> tuple[np.ndarray, np.ndarray]:
    """Amounts and their chances, under a law with this mean and standard deviation.

    A small count is Binomial, Poisson or negative binomial, as its variance asks.
    """
    top = mean + 2 * SWEEP[-1] * sd
    if continuous or top > WIDEST_COUNTED or mean <= 0:
        amounts, weights = mean + SWEEP * sd, np.exp(-(SWEEP**2) / 2)
        return amounts, weights / weights.sum()
    amounts, fano = np.arange(math.ceil(top) + 1.0), sd**2 / mean
    ratios = ((mean + (fano - 1) * amounts[:-1]) / (fano * amounts[1:])).clip(0)
    with np.errstate(divide="ignore"):
        logs = np.concatenate([[0], np.log(ratios).cumsum()])
    weights = np.exp(logs - logs.max())
    weights /= weights.sum()
    usual = (weights.cumsum() >= RARE) & (weights[::-1].cumsum()[::-1] >= RARE)
    return amounts[usual], weights[usual] / weights[usual].sum()
