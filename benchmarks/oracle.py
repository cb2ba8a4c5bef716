"""Reference laws for small networks. Nothing here comes from symscm.

Equilibrium is the long-run law from the start, where a state that is left less than once in a
million relaxation times is permanent. Two worlds share each reaction's clock. An observed cell first
reaches its own equilibrium and is then treated; with nothing observed, both worlds start afresh.

Small twins are solved by their master equation, and the others by a plain Gillespie loop.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from functools import cached_property

import numba
import numpy as np
from scipy import sparse
from scipy.sparse import csgraph, linalg

# Every network is written so that its relaxation rate is near 1.
PERMANENT = 1e-6
# An escape at a rate in this range makes the answer depend on how that relaxation rate is defined.
AMBIGUOUS = (1e-8, 1e-4)
NEGLIGIBLE = (
    1e-11  # far below PERMANENT, which is the weight of a state that is passed through once
)
MOST_TWIN_STATES = {"line": 70_000, "plane": 4_000}  # factorising fills in with more dimensions
BURN_IN = 10  # in units of the slowest time scale
BATCHES = 32
EVENTS_PER_ROUND, MOST_ROUNDS = 1_500_000, 9
WANTED_ERROR, LARGEST_ERROR = 0.02, 0.035
FUNCTIONS = {
    "piecewise": lambda value, condition, otherwise: np.where(condition, value, otherwise),
    "max": np.maximum,
    "min": np.minimum,
}


class Unsuitable(Exception):
    """The oracle cannot answer for this network quickly, or beyond doubt."""


@dataclass(frozen=True)
class Model:
    """A network as plain data.

    Attributes:
        reactions: The change of each species, and the propensity in Antimony's notation.
        initial: The amount of each species at the start.
        bounds: An amount that each species all but never passes, in either world.
        parameters: The value of each other name.
        memory: The slowest time scale of a network with one stable state by construction.
            Without it, that is read from the spectrum of the master equation.
    """

    reactions: list[tuple[dict[str, int], str]]
    initial: dict[str, int]
    bounds: dict[str, int]
    parameters: dict[str, float]
    memory: float | None = None


@dataclass(frozen=True)
class Law:
    """A distribution on consecutive integers, and twice the standard error of its CDF."""

    first: int
    chances: np.ndarray
    error: float = 0.0

    @classmethod
    def of(cls, values: np.ndarray, weights: np.ndarray) -> Law:
        first = int(values.min())
        return cls(first, np.bincount(values - first, weights) / weights.sum())

    @property
    def values(self) -> np.ndarray:
        return self.first + np.arange(len(self.chances))

    def __str__(self) -> str:
        mean = self.values @ self.chances
        return f"{mean:.4g} sd {np.sqrt((self.values - mean) ** 2 @ self.chances):.3g}"

    def distance(self, draws: np.ndarray) -> float:
        """The Kolmogorov distance to the draws, which need not be whole."""
        draws, below = np.sort(draws), np.cumsum(self.chances)
        before, after = (np.searchsorted(draws, self.values + gap) for gap in (-1e-6, 1e-6))
        gaps = [before / len(draws) - (below - self.chances), after / len(draws) - below]
        return float(np.abs(gaps).max())

    def is_ordinary(self, value: int) -> bool:
        """Whether the value is among the likeliest, which together have a chance of 95%."""
        return self.chances[self.chances > self.chances[value - self.first]].sum() < 0.95


@dataclass(frozen=True)
class Answer:
    """The laws of each species in one world, and for one observed cell in the other.

    ``counterfactual`` has the keys "X" and "effect on X".
    """

    solver: str
    equilibrium: dict[str, Law]
    observed: dict[str, int]
    counterfactual: dict[str, Law]


@dataclass(frozen=True)
class World:
    """A model under ``do``, which sets parameters and holds species."""

    model: Model
    do: dict[str, float] = field(default_factory=dict)

    @cached_property
    def species(self) -> list[str]:
        return list(self.model.initial)

    @cached_property
    def shape(self) -> np.ndarray:
        return np.array([self.model.bounds[name] + 1 for name in self.species])

    @cached_property
    def held(self) -> np.ndarray:
        """The amount at which each species is held, or -1."""
        return np.array([self.do.get(name, -1) for name in self.species], dtype=int)

    @cached_property
    def changes(self) -> np.ndarray:
        """By (reaction, species)."""
        steps = [[step.get(name, 0) for name in self.species] for step, _ in self.model.reactions]
        return np.array(steps) * (self.held < 0)

    def entered(self, states: np.ndarray) -> np.ndarray:
        """The states just after the intervention begins."""
        return np.where(self.held < 0, states, self.held)

    def propensity(self, formula: str, amounts: dict[str, np.ndarray]) -> np.ndarray:
        names = FUNCTIONS | self.model.parameters | self.do | amounts
        return eval(formula.replace("^", "**"), names)  # the benchmark's own text

    def moves(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Propensities by (state, reaction), and where each leads, as an index into the box."""
        amounts = dict(zip(self.species, states.T.astype(float), strict=True))
        rates = [self.propensity(formula, amounts) for _, formula in self.model.reactions]
        rates = np.column_stack([np.broadcast_to(rate, len(states)) for rate in rates])
        after = states[:, None] + self.changes
        inside = ((after >= 0) & (after < self.shape)).all(-1)
        return rates * inside, self.index(after)

    def index(self, states: np.ndarray) -> np.ndarray:
        return np.ravel_multi_index(tuple(np.moveaxis(states, -1, 0)), self.shape, mode="clip")

    def tables(self) -> tuple[np.ndarray, np.ndarray]:
        """All propensities in one table, and for each reaction (offset, i, stride, j).

        A propensity reads at most two species. In state x it is at ``offset + x[i] * stride + x[j]``.
        """
        tables, lookups = [], []
        for _, formula in self.model.reactions:
            words = re.findall(r"\w+", formula)
            read = [at for at, name in enumerate(self.species) if name in words] or [0]
            grid = np.indices(self.shape[read], dtype=float)
            amounts = {self.species[at]: axis for at, axis in zip(read, grid, strict=True)}
            stride = self.shape[read[1]] if len(read) == 2 else 0
            lookups.append([sum(map(len, tables)), read[0], stride, read[-1]])
            tables.append(
                np.broadcast_to(self.propensity(formula, amounts), grid.shape[1:]).ravel()
            )
        return np.concatenate(tables, dtype=float), np.array(lookups, dtype=np.uint32)


class Chain:
    """The long-run law of a Markov chain whose jumps are given by (state, move)."""

    def __init__(self, rates: np.ndarray, targets: np.ndarray, start: np.ndarray) -> None:
        size = len(start)
        sources, moves = np.nonzero(rates * (targets != np.arange(size)[:, None]))
        jumps = sparse.csr_array(
            (rates[sources, moves], (sources, targets[sources, moves])), (size, size)
        )
        steps = csgraph.dijkstra(jumps, indices=np.flatnonzero(start), min_only=True)
        self.reached = np.flatnonzero(np.isfinite(steps))
        jumps = jumps[self.reached][:, self.reached]
        matrix = sparse.diags_array(PERMANENT + jumps.sum(1)) - jumps.T
        self.resolvent = linalg.splu(
            sparse.csc_array(matrix), "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True}
        )
        self.weights = np.zeros(size)
        self.weights[self.reached] = self.resolvent.solve(start[self.reached]).clip(0)
        self.weights /= self.weights.sum()

    def decay_rates(self) -> np.ndarray:
        """The slowest few, with a 0 for each class that is never left."""
        size = len(self.reached)
        if size <= 20:
            found = np.linalg.eigvals(self.resolvent.solve(np.eye(size)))
        else:
            operator = linalg.LinearOperator((size, size), self.resolvent.solve)
            first = np.random.default_rng(0).random(size)
            found = linalg.eigs(operator, 5, v0=first, tol=1e-4, return_eigenvectors=False)
        return (1 / found).real - PERMANENT


class Solved:
    """One world's master equation, from a law on some states, cut to the states that matter."""

    def __init__(self, world: World, starts: np.ndarray, chances: np.ndarray) -> None:
        box = np.indices(world.shape).reshape(len(world.shape), -1).T
        rates, targets = world.moves(box)
        start = np.bincount(world.index(world.entered(starts)), chances, len(box))
        chain = Chain(rates, targets, start)
        kept = (chain.weights > NEGLIGIBLE) | (start > 0)
        self.position = np.cumsum(kept) - 1
        self.world, self.states, self.weights = world, box[kept], chain.weights[kept]
        self.rates, self.targets = (rates * kept[targets])[kept], self.position[targets[kept]]
        decay = chain.decay_rates()
        if ((decay > AMBIGUOUS[0]) & (decay < AMBIGUOUS[1])).any():
            raise Unsuitable("a state is nearly permanent")
        self.ergodic = (decay <= AMBIGUOUS[0]).sum() == 1
        self.memory = 1 / decay[decay > AMBIGUOUS[0]].min(initial=1.0)
        varying = self.states.max(0) > self.states.min(0)
        # A species that only rises and falls must not be stopped by the edge of the box.
        is_open = [not _conserved(world, name) for name in world.species]
        at_edge = ((self.states == world.shape - 1) & varying & is_open).any(-1)
        if self.weights[at_edge].sum() > 1e-4:
            raise Unsuitable("a bound is too low")

    def locate(self, states: np.ndarray) -> np.ndarray:
        return self.position[self.world.index(self.world.entered(states))]


def _conserved(world: World, name: str) -> bool:
    """Whether the species has a partner that always changes the opposite way."""
    column = world.changes[:, world.species.index(name)]
    return bool((world.changes.T + column == 0).all(-1).any())


def twin_by_master(
    factual: Solved, other: Solved, starts: np.ndarray, chances: np.ndarray, seen: dict[str, int]
) -> dict[str, Law]:
    """Each reaction fires in both worlds at the lesser rate, and in one alone at the rest."""
    width, species = len(other.states), factual.world.species
    first, second = np.divmod(np.arange(len(factual.states) * width), width)
    own, others = factual.rates[first], other.rates[second]
    shared = np.minimum(own, others)
    moved, others_moved = factual.targets[first] * width, other.targets[second]
    rates = np.hstack([shared, own - shared, others - shared])
    targets = np.hstack(
        [moved + others_moved, moved + second[:, None], first[:, None] * width + others_moved]
    )
    start = np.bincount(factual.locate(starts) * width + other.locate(starts), chances, len(first))
    weights = Chain(rates, targets, start).weights
    before, after = factual.states[first], other.states[second]
    for name, value in seen.items():
        weights = weights * (before[:, species.index(name)] == value)
    laws = {name: Law.of(after[:, at], weights) for at, name in enumerate(species)}
    effects = after - before
    return laws | {
        f"effect on {name}": Law.of(effects[:, at], weights) for at, name in enumerate(species)
    }


@numba.njit(cache=True, error_model="numpy")
def _run(state, duration, tables, lookups, changes, shape, seen, occupancy, most, random):
    """Advance a twin, by (world, species), and return the number of events.

    While the first world agrees with ``seen``, the time spent goes into ``occupancy``, by (second
    world or effect, species, value + the largest bound).
    """
    _, reactions, species = changes.shape
    rates, zero = np.zeros((2, reactions)), occupancy.shape[-1] // 2
    for event in range(most):
        total = 0.0
        for r in range(reactions):
            offset, i, stride, j = lookups[r, 0], lookups[r, 1], lookups[r, 2], lookups[r, 3]
            for w in range(2):
                rates[w, r] = tables[w, np.uint64(offset + state[w, i] * stride + state[w, j])]
            total += max(rates[0, r], rates[1, r])
        wait = random.standard_exponential() / total if total > 0 else np.inf
        agrees = True
        for s in range(species):
            agrees &= seen[s] < 0 or seen[s] == state[0, s]
        if agrees:
            for s in range(species):
                occupancy[0, s, zero + state[1, s]] += min(wait, duration)
                occupancy[1, s, zero + state[1, s] - state[0, s]] += min(wait, duration)
        duration -= wait
        if duration <= 0:
            return event
        r, mark = 0, random.random() * total
        while r < reactions - 1 and mark >= max(rates[0, r], rates[1, r]):
            mark -= max(rates[0, r], rates[1, r])
            r += 1
        for w in range(2):
            fires = mark < rates[w, r]
            for s in range(species):
                fires &= 0 <= state[w, s] + changes[w, r, s] < shape[s]
            if fires:
                for s in range(species):
                    state[w, s] += changes[w, r, s]
    return most


class Runs:
    """Gillespie runs of a pair of worlds, averaged over time after a burn-in."""

    def __init__(
        self,
        factual: World,
        other: World,
        memory: float,
        ergodic: bool,
        random: np.random.Generator,
    ) -> None:
        self.factual, self.other, self.random = factual, other, random
        self.memory, self.ergodic, self.events = memory, ergodic, 0
        table, self.lookups = factual.tables()
        self.tables = {
            False: np.stack([table, table]),
            True: np.stack([table, other.tables()[0]]),
        }
        self.blank = np.zeros((2, len(factual.species), 2 * factual.shape.max() + 1))

    def _advance(self, state, duration, treated, seen=None, occupancy=None) -> None:
        second = self.other if treated else self.factual
        state[1] = second.entered(state[1])
        events = _run(
            state,
            duration * self.memory,
            self.tables[treated],
            self.lookups,
            np.stack([self.factual.changes, second.changes]),
            self.factual.shape,
            self.factual.shape if seen is None else seen,  # which nothing agrees with
            self.blank if occupancy is None else occupancy,
            EVENTS_PER_ROUND,
            self.random,
        )
        if events == EVENTS_PER_ROUND:
            raise Unsuitable("a run takes too many events")
        self.events += events + 200  # a call costs about that many

    def _fresh(self) -> np.ndarray:
        return np.array([list(self.factual.model.initial.values())] * 2)

    def cell(self) -> np.ndarray:
        self._advance(state := self._fresh(), BURN_IN, False)
        return state[0]

    def laws(self, seen: dict[str, int], treated: bool = True) -> dict[str, Law]:
        species = self.factual.species
        wanted = np.array([seen.get(name, -1) for name in species])
        occupancy, runs, self.events = np.zeros((BATCHES, *self.blank.shape)), 0, 0
        for rounds in range(1, MOST_ROUNDS + 1):
            while self.events < rounds * EVENTS_PER_ROUND:
                state = self._fresh()
                if seen and not self.ergodic:
                    self._advance(state, BURN_IN, False)
                self._advance(state, BURN_IN, treated)
                length = 100 if self.ergodic else 5
                self._advance(state, length, treated, wanted, occupancy[runs % BATCHES])
                runs += 1
            errors = _errors(occupancy) if runs >= BATCHES else np.full((2, len(species)), np.inf)
            if errors.max() < WANTED_ERROR:
                break
        if not errors.max() < LARGEST_ERROR:
            raise Unsuitable("the runs are too few")
        chances, first = occupancy.sum(0) / occupancy[:, 0, 0].sum(), -self.factual.shape.max()
        for at, name in enumerate(species):
            edge = chances[0, at, self.factual.shape[at] - 1 - first]
            if edge > 1e-4 and not _conserved(self.factual, name):
                raise Unsuitable("a bound is too low")
        return {
            prefix + name: Law(first, chances[kind, at], errors[kind, at])
            for kind, prefix in enumerate(["", "effect on "])
            for at, name in enumerate(species)
        }


def _errors(occupancy: np.ndarray) -> np.ndarray:
    """Twice the largest standard error of each CDF, from its spread among the batches."""
    below = occupancy.cumsum(-1)
    total = below[..., -1:]
    if not total.all():
        return np.full(occupancy.shape[1:3], np.inf)
    residuals = below - total * below.sum(0) / total.sum(0)
    return 2 * (np.sqrt((residuals**2).sum(0)) / total.sum(0)).max(-1)


def answer(
    model: Model,
    do: dict[str, float],
    measured: list[str],
    random: np.random.Generator,
    solver: str | None = None,
) -> Answer:
    """Draw an ordinary cell, see the species ``measured``, and find its law under ``do``.

    ``solver`` is "master" or "gillespie"; by default the twin's size decides.
    """
    worlds = World(model), World(model, do)
    species, starts, chances = worlds[0].species, np.array([list(model.initial.values())]), [1.0]
    if model.memory is not None:
        runs = Runs(*worlds, model.memory, True, random)
        untreated = runs.laws({}, treated=False)
        equilibrium = {name: untreated[name] for name in species}
        seen = _ordinary(runs.cell, species, measured, equilibrium)
        return Answer("gillespie", equilibrium, seen, runs.laws(seen))
    factual = Solved(worlds[0], starts, chances)
    equilibrium = {
        name: Law.of(factual.states[:, at], factual.weights) for at, name in enumerate(species)
    }

    def cell() -> np.ndarray:
        return random.choice(factual.states, p=factual.weights / factual.weights.sum())

    if seen := _ordinary(cell, species, measured, equilibrium):
        starts, chances = factual.states, factual.weights
    other = Solved(worlds[1], starts, chances)
    longest = max(len(np.unique(column)) for column in factual.states.T)
    kind = "line" if len(factual.states) <= 2 * longest else "plane"
    small = len(factual.states) * len(other.states) <= MOST_TWIN_STATES[kind]
    if solver == "master" or (solver is None and small):
        laws = twin_by_master(factual, other, starts, chances, seen)
        return Answer("master", equilibrium, seen, laws)
    memory, ergodic = max(factual.memory, other.memory), factual.ergodic and other.ergodic
    return Answer("gillespie", equilibrium, seen, Runs(*worlds, memory, ergodic, random).laws(seen))


def _ordinary(cell, species, measured, equilibrium) -> dict[str, int]:
    while True:
        state = dict(zip(species, cell().tolist(), strict=True))
        if all(equilibrium[name].is_ordinary(state[name]) for name in species):
            return {name: state[name] for name in measured}


def main() -> None:
    """Check the oracle against closed forms, and each of its solvers against the other."""
    random = np.random.default_rng(0)
    birth_death = Model([({"X": 1}, "k"), ({"X": -1}, "X")], {"X": 0}, {"X": 90}, {"k": 20})
    epidemic = Model(
        [({"S": -1, "I": 1}, "b*S*I/200"), ({"S": 1, "I": -1}, "I")],
        {"S": 199, "I": 1},
        {"S": 200, "I": 200},
        {"b": 3},
    )
    gene = Model(
        [({"G": 1}, "on*(1 - G)"), ({"G": -1}, "0.3*G"), ({"M": 1}, "20*G"), ({"M": -1}, "M")],
        {"G": 0, "M": 0},
        {"G": 2, "M": 70},
        {"on": 0.1},
    )
    found = answer(birth_death, {"k": 25}, [], random)
    print("Poisson(20):", found.equilibrium["X"])
    print("An effect of Poisson(5):", found.counterfactual["effect on X"])
    extinct = answer(epidemic, {}, [], random).equilibrium["I"].chances[0]
    print(f"Extinction, with a chance of about 1/3: {extinct:.4f}")
    questions = [
        (birth_death, {"k": 8}, ["X"]),
        (epidemic, {"b": 2.5}, []),
        (gene, {"on": 0.3}, ["M"]),
    ]
    for question in [*questions, (epidemic, {"b": 2.5}, ["I"])]:
        solved, run = (
            answer(*question, np.random.default_rng(1), solver).counterfactual
            for solver in ("master", "gillespie")
        )
        for name, law in run.items():
            distance = solved[name].distance(random.choice(law.values, 10**6, p=law.chances))
            print(
                f"{name}: {solved[name]} against {law}; {distance:.4f} apart, within {law.error:.4f}"
            )


if __name__ == "__main__":
    main()
