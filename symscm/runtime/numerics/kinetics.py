"""Rates, drift, Jacobian and noise of a set of species, batched, in NumPy or torch."""

import functools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from ..arrays import Array, floats, namespace, plain, stack, where
from ..equations import CLOCK, Equations, Law
from ..setting import Setting
from .formulas import Formulas


class Scatter:
    """A sparse linear map along the last axis, from (target, source, weight) terms."""

    def __init__(self, terms: Iterable[tuple[int, int, float]], shape: Sequence[int], sources: int):
        targets, origins, self.weights = np.array([*terms], float).reshape(-1, 3).T
        self.targets, self.origins, self.shape = targets.astype(int), origins.astype(int), shape
        self.size = math.prod(shape)
        self.matrix = sparse.csc_array(
            (self.weights, (self.targets, self.origins)), shape=(self.size, sources)
        )

    def __call__(self, values: Array) -> Array:
        batch, xp = values.shape[:-1], namespace(values)
        if xp is not np:
            terms = values[..., self.origins] * floats(self.weights, values)
            flat = values.new_zeros(*batch, self.size).index_add(-1, xp.tensor(self.targets), terms)
        elif batch:
            flat = (self.matrix @ values.reshape(math.prod(batch), values.shape[-1]).T).T
        else:
            flat = self.matrix @ values
        return flat.reshape(*batch, *self.shape)


def pools_of(change: sparse.sparray) -> np.ndarray:
    """A number for each species, shared by those that reactions join."""
    return csgraph.connected_components(abs(change) @ abs(change).T)[1]


class Stoichiometry:
    """What a set of species and the reactions that change them look like, whatever the numbers."""

    def __init__(self, equations: Equations, species: tuple[str, ...]) -> None:
        self.species = species
        self.bases: dict[tuple, tuple[np.ndarray, np.ndarray]] = {}
        row = {name: at for at, name in enumerate(species)}
        self.reactions = [r for r in equations.reactions if not row.keys().isdisjoint(r.change)]
        column = {reaction.name: at for at, reaction in enumerate(self.reactions)}
        steps = [[(row[s], n) for s, n in r.change.items() if s in row] for r in self.reactions]
        slopes = {k: law for k, law in equations.slopes.items() if k[0] in column and k[1] in row}
        read = [name for reaction in self.reactions for name in equations.reads(reaction.rate)]
        self.fixed = [name for name in dict.fromkeys([CLOCK, *read]) if name not in row]
        place = row | {name: len(row) + at for at, name in enumerate(self.fixed)}

        def formulas(laws: list[Law]) -> Formulas:
            return Formulas([equations.formula(law) for law in laws], place)

        self.rates = formulas([reaction.rate for reaction in self.reactions])
        self.slopes = formulas(list(slopes.values()))
        self.slope_of = np.array([column[reaction] for reaction, _ in slopes], dtype=int)
        self.slope_by = np.array([row[name] for _, name in slopes], dtype=int)
        size, count = len(species), len(steps)
        self.drift = Scatter(((i, j, n) for j in range(count) for i, n in steps[j]), [size], count)
        self.pool_of = pools_of(self.drift.matrix)
        pairs = enumerate(zip(self.slope_of, self.slope_by, strict=True))
        terms = ((i * size + by, at, n) for at, (of, by) in pairs for i, n in steps[of])
        self.jacobian = Scatter(terms, [size, size], len(slopes))
        squares = (
            (i * size + k, j, n * m) for j, s in enumerate(steps) for i, n in s for k, m in s
        )
        self.diffusion = Scatter(squares, [size, size], count)


stoichiometry = functools.lru_cache(maxsize=4096)(Stoichiometry)


class Flow(NamedTuple):
    """The reactions at one state."""

    rates: Array
    drift: Array
    jacobian: Array
    route: Array  # where held states push molecules: from a reaction's change to its real effect


class Kinetics:
    """The rate equations of some species under a setting, with all else held still."""

    def __init__(self, equations: Equations, setting: Setting, species: Sequence[str] = ()) -> None:
        self.species = tuple(species or equations.changing)
        self.parts = stoichiometry(equations, self.species)
        self.start = stack([setting.values[name] for name in self.species])
        self.fixed = stack([setting.values[name] for name in self.parts.fixed])
        self.free = np.array([name not in setting.held for name in self.species], float)
        self.pushed = [at for at, name in enumerate(self.species) if name in setting.pushed]
        self.factors: Array = 1.0  # multiplies each reaction's rate

    def laws(self, formulas: Formulas, amounts: Array) -> Array:
        xp = namespace(amounts, self.fixed)
        amounts, fixed = floats(amounts, self.fixed), floats(self.fixed, amounts)
        if amounts.shape[:-1] != fixed.shape[:-1]:
            batch = np.broadcast_shapes(amounts.shape[:-1], fixed.shape[:-1])
            amounts = xp.broadcast_to(amounts, (*batch, amounts.shape[-1]))
            fixed = xp.broadcast_to(fixed, (*batch, fixed.shape[-1]))
        values = formulas(xp.concatenate([amounts, fixed], -1))
        if xp is np and not np.isfinite(values).all() and (amounts < 0).any():
            return self.laws(formulas, amounts.clip(0))  # a solver's trial step just below zero
        return values

    def rates(self, amounts: Array) -> Array:
        """Each law as written."""
        return self.laws(self.parts.rates, amounts) * self.factors

    def slopes(self, amounts: Array) -> Array:
        slopes = self.laws(self.parts.slopes, amounts)
        slopes = namespace(slopes).nan_to_num(slopes, nan=0.0, posinf=0.0, neginf=0.0)
        scalar = isinstance(self.factors, float)
        return slopes * (self.factors if scalar else self.factors[..., self.parts.slope_of])

    def flow(self, amounts: Array, jacobian: bool = True) -> Flow:
        rates, route = self.rates(amounts), None
        slopes = self.slopes(amounts) if jacobian else None
        if self.pushed:
            rates, slopes, route = self._push(amounts, rates, slopes)
        drift = self.parts.drift(rates) * floats(self.free, rates)
        matrix = self.effect(route, self.parts.jacobian(slopes)) if jacobian else None
        return Flow(rates, drift, matrix * floats(self.free, rates) if jacobian else None, route)

    def effect(self, route: Array, changes: Array) -> Array:
        """What columns of changes really do, where some species are held."""
        return floats(self.free, changes)[:, None] * (changes if route is None else route @ changes)

    def diffusion(self, flow: Flow) -> Array:
        """S diag(a) S'. A one-way law that is negative counts as its reverse."""
        noise = self.effect(flow.route, self.parts.diffusion(abs(flow.rates)))
        return self.effect(flow.route, noise.mT)

    @functools.cached_property
    def pushed_steps(self) -> np.ndarray:
        """The change of each pushed state in each reaction."""
        return self.parts.drift.matrix.tocsr()[self.pushed].toarray()

    def _push(self, amounts: Array, rates: Array, slopes: Array) -> tuple[Array, Array, Array]:
        """Whatever enters a pushed state leaves at once, by its exits in their usual proportions."""
        xp = namespace(rates)
        steps = floats(self.pushed_steps, rates)
        exits, entries = floats(steps < 0), floats(steps > 0)
        alone = [
            where(floats(np.arange(len(self.species)) == at, rates) > 0, 1, amounts)
            for at in self.pushed
        ]
        each = xp.stack([self.rates(state) for state in alone], -1) * exits.mT
        # A state with no open exit lets nothing in.
        allowed = 1 - floats(each.sum(-2) == 0) @ entries
        each = each * allowed[..., None]
        ordinary = allowed * (1 - exits.sum(0))
        rates = rates * ordinary
        stay = xp.linalg.pinv(-steps @ each) @ steps  # time in each state, for each entry
        occupancy = (stay @ rates[..., None])[..., 0]
        if slopes is not None:
            slopes = slopes * ordinary[..., self.parts.slope_of]
            for at, state in enumerate(alone):
                own = (exits[at] * allowed)[..., self.parts.slope_of]
                slopes = slopes + occupancy[..., at, None] * own * self.slopes(state)
        onward = each @ xp.linalg.pinv(-steps @ each)
        identity = floats(np.eye(len(self.species)), rates)
        route = identity + self.parts.drift(onward.mT).mT @ identity[self.pushed]
        return rates + (each @ occupancy[..., None])[..., 0], slopes, route

    def basis(self, reactions: np.ndarray, order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Species that vary independently under some reactions, and how all follow from them.

        Species that come early in ``order`` are preferred.
        """
        order = order[np.argsort(self.parts.pool_of[order], kind="stable")]
        key = (reactions.tobytes(), order.tobytes(), self.free.tobytes(), *self.pushed)
        known = self.parts.bases  # searches and fits ask for the same few again and again
        if (found := known.get(key)) is None:
            if len(known) * len(self.species) ** 2 > 1e6:
                known.clear()
            found = known[key] = self._basis(reactions, order)
        return found

    def moves(
        self, reactions: np.ndarray, order: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The free species of each pool that some reactions make, in ``order``, and its steps as rows."""
        change = self.parts.drift.matrix[:, np.flatnonzero(reactions)]
        groups = pools_of(change)
        change = change.tocsr()
        for group in np.unique(groups[np.diff(change.indptr) > 0]):
            members = order[(groups[order] == group) & (self.free[order] > 0)]
            if (groups[self.pushed] == group).any():
                yield members, np.diff(np.eye(len(members)), axis=0)
            else:
                rows = change[members]
                yield members, rows[:, np.unique(rows.indices)].toarray().T

    def _basis(self, reactions: np.ndarray, order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        independent, columns = [], []
        for members, moves in self.moves(reactions, order):
            for pivot, direction in _echelon(moves):
                independent.append(members[pivot])
                columns.append((members, direction))
        link = np.zeros((len(self.species), len(columns)))
        for at, (members, direction) in enumerate(columns):
            link[members, at] = direction
        return np.array(independent, dtype=int), link


def _echelon(matrix: np.ndarray) -> list[tuple[int, np.ndarray]]:
    """The pivot columns and rows of the reduced row echelon form."""
    pivots: list[int] = []
    for column in range(matrix.shape[1]):
        rank = len(pivots)
        sizes = abs(matrix[rank:, column])
        if sizes.size and sizes.max() > 1e-10:
            best = rank + sizes.argmax()
            row = matrix[best] / matrix[best, column]
            matrix[best] = matrix[rank]
            matrix -= np.outer(matrix[:, column], row)
            matrix[rank] = row
            pivots.append(column)
    return list(zip(pivots, matrix, strict=False))


def lyapunov(drift: Array, diffusion: Array, other: Array = None) -> Array:
    """The C with drift C + C other' + diffusion = 0, where ``other`` defaults to ``drift``.

    Smith's doubling needs only products and inverses, so it is batched and differentiable.
    """
    sides = [drift] if other is None else [drift, other]
    if 0 in diffusion.shape:
        return diffusion
    xp = namespace(drift)
    # The geometric mean of the fastest and slowest rate converges soonest.
    fast = abs(plain(drift)).max((-2, -1))
    slow = 1 / abs(np.linalg.inv(plain(drift))).max((-2, -1))
    shift = floats(np.sqrt(fast * slow), drift)[..., None, None]
    identities = [floats(np.eye(side.shape[-1]), drift) for side in sides]
    inverses = [
        xp.linalg.inv(shift * one - side) for side, one in zip(sides, identities, strict=True)
    ]
    maps = [2 * shift * inverse - one for inverse, one in zip(inverses, identities, strict=True)]
    covariance = 2 * shift * inverses[0] @ diffusion @ inverses[-1].mT
    for _ in range(64):
        covariance = covariance + maps[0] @ covariance @ maps[-1].mT
        maps = [power @ power for power in maps]
        if max(abs(plain(power)).max() for power in maps) < 1e-12:
            break
    return covariance
