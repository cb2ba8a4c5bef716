"""The distributions behind a question. Each is kept, so that asking again costs only the draws."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np

from ...interventions import restarted
from ...numerics.barriers import PERMANENT
from ...numerics.master import (
    WORK_PER_SECOND,
    Chain,
    Distribution,
    Equilibrium,
    Limits,
    Start,
    TooManyStatesError,
    equilibrium,
    estimated_states,
    start_at,
)
from ...numerics.master.basins import by_basin, equilibrium_of_cells
from ...numerics.master.histories import Histories, lasting_basins, memory_of
from ...numerics.master.landmarks import landmarks_of, relaxation_rate
from ...numerics.master.limits import MOST_WORK, Budget
from ...numerics.master.long_run import MEMORY
from ...numerics.master.targets import COUPLED_TOLERANCE
from ...numerics.master.transient import advance, covering
from ...observations import Observations, impossible
from ...questions.question import Question
from ...questions.worlds import World
from ...setting import Setting

TOLERANCE = 1e-5  # of one world; ten billion draws could not show it
FEW_STATES = 60_000  # of a pair; they are solved within a second, so nothing else is tried first
# Cells stay in their basin if less than this share of them is elsewhere in the long run.
STAYING = 0.01

Key = TypeVar("Key", bound=Hashable)
Result = TypeVar("Result")


@dataclass(frozen=True)
class Request:
    """All of a question that its distribution depends on."""

    worlds: tuple[World, ...]
    time: float | None
    start: float | None
    mediators: frozenset[str]
    readings: tuple  # the cells, in a form that can be compared
    seen: Observations = field(compare=False)
    limits: Limits  # so that whether it is answered does not depend on what was asked before

    @classmethod
    def of(cls, question: Question) -> Request:
        seconds = 2.0 ** np.ceil(np.log2(question.patience))  # like questions then share a solve
        limits = Limits(work=min(seconds * WORK_PER_SECOND, MOST_WORK))
        times, seen = (question.time, question.start), question.seen
        return cls(question.worlds, *times, question.mediators, readings_of(seen), seen, limits)

    def about(self, cells: np.ndarray) -> Request:
        return replace(self, seen=self.seen[cells], readings=readings_of(self.seen[cells]))

    def chain(self, other: Setting | None = None) -> Chain:
        """Of all the worlds. ``other`` stands in for the setting of the counterfactual one."""
        settings = [self.worlds[0].setting, *(other or world.setting for world in self.worlds[1:])]
        settings += settings[-1:] if self.mediators else []
        return Chain(self.worlds[0].equations, settings, copied=self.mediators)

    def budget(self) -> Budget:
        return Budget(self.limits, self.chain().subject)


def readings_of(seen: Observations) -> tuple:
    return tuple((name, seen.noise[name], x.tobytes()) for name, x in seen.values.items())


def _kept(count: int) -> Callable[[Callable[[Key], Result]], Callable[[Key], Result]]:
    """Like ``lru_cache``, but a refusal is kept too: it costs as much as an answer."""

    def decorate(function: Callable[[Key], Result]) -> Callable[[Key], Result]:
        @functools.lru_cache(maxsize=count)
        def outcome(key: Key) -> Result | str:
            try:
                return function(key)
            except TooManyStatesError as refusal:
                return str(refusal)

        @functools.wraps(function)
        def call(key: Key) -> Result:
            if isinstance(found := outcome(key), str):
                raise TooManyStatesError(found)
            return found

        return call

    return decorate


def check_possible(found: Distribution, seen: Observations) -> None:
    if (never := found.log_likelihood(seen) == -np.inf).any():
        raise impossible(never, f"the reactions never bring {found.chain.subject} to such a state")


@_kept(8)
def from_initial_state(request: Request) -> Distribution:
    """All worlds, where `do` begins at the initial state or at a set time."""
    chain, seen, limits = request.chain(), request.seen, request.limits
    tolerance = TOLERANCE if len(request.worlds) == 1 else COUPLED_TOLERANCE
    budget = request.budget()

    def begun(allowed: float) -> tuple[Chain, Start, float]:
        if not request.start:
            return chain, start_at(chain.initial), 0.0
        alone = chain.world(0)
        before = advance(alone, start_at(alone.initial), 0, request.start, allowed, budget)
        return *_branched(request, before, before.probabilities, allowed), before.error + allowed

    def until_time(allowed: float) -> Distribution:
        assert request.time is not None
        coupled, start, error = begun(allowed / 4)
        found = advance(coupled, start, request.start or 0, request.time, allowed / 2, budget)
        return replace(found, error=found.error + error)

    if request.time is not None:
        return covering(until_time, seen, tolerance, limits.rarest)
    if not request.start:
        return equilibrium(chain, seen, None, tolerance, limits)
    coupled, start, error = begun(TOLERANCE * tolerance)
    found = equilibrium(coupled, seen, start, tolerance, limits)
    return replace(found, error=found.error + error)


def _entered(request: Request, factual: Chain, states: np.ndarray) -> Setting:
    """The counterfactual setting, begun from each of some factual states."""
    first, other = request.worlds
    values = factual.values(states, 0)
    state = {name: values[name] for name in other.equations.changing}
    return restarted(other.equations, other.counted.setting, other.actions, first.actions, state)


def _branched(
    request: Request,
    factual: Distribution,
    probabilities: np.ndarray,
    allowed: float,
    boost: np.ndarray | float = 1.0,
) -> tuple[Chain, Start]:
    """The chain of all worlds, and its start from factual cells with these probabilities.

    It leaves out at most ``allowed`` of them, even where each is multiplied by its ``boost``.
    """
    kept = probabilities * np.maximum(boost, 1) > allowed / len(probabilities)
    likeliest = _entered(request, factual.chain, factual.states[:, probabilities.argmax()])
    chain, states = request.chain(likeliest), factual.states[:, kept]
    others = [_entered(request, factual.chain, states).values] * (len(chain.settings) - 1)
    pairs = chain.states_of([factual.chain.values(states, 0), *others])
    return chain, Start(pairs, probabilities[kept]).merged()


@_kept(32)  # a surprising cell has about as many explanations
def continuations(request: Request) -> list[tuple[np.ndarray, Continuation]]:
    """Where `do` meets cells at their equilibrium: those of each basin, and what becomes of them."""
    factual = equilibrium_of_cells(
        request.chain().world(0), request.seen, TOLERANCE, request.limits
    )
    check_possible(factual, request.seen)
    return [
        (cells, Continuation(request.about(cells), factual, probabilities))
        for cells, probabilities in by_basin(factual, request.seen, request.budget())
    ]


class Continuation:
    """Cells with the given ``probabilities`` over the factual states, from when `do` begins."""

    def __init__(self, request: Request, factual: Equilibrium, probabilities: np.ndarray) -> None:
        self.request, self.factual, self.probabilities = request, factual, probabilities
        boost = factual.matching(request.seen).boost(probabilities)
        self.chain, self.start = _branched(request, factual, probabilities, TOLERANCE, boost)
        self.states = estimated_states(self.chain)

    def solve(self, limits: Limits) -> Distribution:
        """The joint distribution of all worlds."""
        worlds = [landmarks_of(self.chain, world) for world in (0, 1)]
        forgotten = not self.request.mediators and all(world.forgets_start for world in worlds)
        start = None if forgotten else self.start
        return equilibrium(
            self.chain, self.request.seen, start, COUPLED_TOLERANCE, limits, passes=1
        )

    @functools.cached_property
    def small(self) -> Distribution | None:
        """The joint distribution, if its states are few."""
        if self.states > FEW_STATES:
            return None
        try:
            return self.solve(replace(self.request.limits, states=FEW_STATES))
        except TooManyStatesError:
            return None

    @functools.cached_property
    def histories(self) -> Histories | None:
        """The worlds apart, if the cells stay in their basin and each world soon forgets all else."""
        if self.request.mediators:
            return None
        request, factual, chain = self.request, self.factual, self.chain.world(1)
        rate, budget = relaxation_rate(self.chain), request.budget()
        settled = factual.from_source(self.probabilities, budget)
        if (settled - self.probabilities).clip(0).sum() > STAYING:
            return None
        # The twin of a rare cell is in a rare state too.
        rarity = np.exp(factual.matching(request.seen).log_rarity(self.probabilities).min())
        tolerance = TOLERANCE * min(1, rarity * PERMANENT / MEMORY)
        rows = list(self.chain.rows[1].values())
        start = Start(self.start.states[rows], self.start.probabilities).merged()
        other = equilibrium(chain, None, start, tolerance, request.limits)
        own_memory = memory_of(factual.projection, settled, settled, rate, budget)
        if own_memory == np.inf:
            return None
        memory = memory_of(other.projection, other.probabilities, other.source, rate, budget)
        if memory < np.inf:
            entered = chain.states_of([_entered(request, factual.chain, factual.states).values])
            entries, shares = other.projection.locate(entered)[None], np.ones(1)
        else:  # which basin a twin is in was decided long before anything that the cell recalls
            centres, shares, memory = lasting_basins(other, rate, budget)
            entries = centres[:, None].astype(np.int32)
        if memory == np.inf:
            return None
        entries = np.broadcast_to(entries, (len(shares), factual.projection.size)).copy()
        past = replace(factual, probabilities=settled)
        return Histories(past, other, entries, shares, max(own_memory, memory))


@_kept(2)  # these may take much memory
def large(continuation: Continuation) -> Distribution:
    return continuation.solve(continuation.request.limits)
