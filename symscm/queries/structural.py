"""The paper's two methods, through the generated SCM."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from symscm.network import Network
from symscm.queries.compiling import scm_of
from symscm.queries.derive import derivation_for
from symscm.queries.worlds import World
from symscm.runtime.arrays import plain, span
from symscm.runtime.errors import SymscmError, warn
from symscm.runtime.interventions import Initial, Reservoir
from symscm.runtime.memory import allocate
from symscm.runtime.numerics.steady_state import NegativeAmountError
from symscm.runtime.observations import Observations
from symscm.runtime.progress import Progress
from symscm.runtime.questions.draws import Draws, compact, joined
from symscm.runtime.questions.history import settled_worlds
from symscm.runtime.questions.question import Answer, Question
from symscm.runtime.questions.reach import moved_names

BATCH = 1 << 17  # draws at a time, over all cells: their arrays stay in the cache


def scm_for(network: Network, world: World) -> tuple[ModuleType, dict[str, Any]]:
    """The SCM and its `do`, once the equilibrium is known to exist. A Reservoir needs other laws."""
    try:
        _ = world.linear
    except NegativeAmountError:
        if not all(block.mechanism.exact for block in derivation_for(network).blocks):
            raise
    supplies = {
        name: action.value
        for name, action in world.actions.items()
        if isinstance(action, Reservoir)
    }
    network = network.with_reservoirs(supplies) if supplies else network
    do = world.actions
    if world.settles and world.other_states:
        # With its parents held still from the start, a pool could settle in another state.
        start = world.lattice.nearest(world.steady.amounts[:, None, None].copy())[:, 0, 0]
        do = do | {
            s: Initial(x)
            for s, x in zip(world.equations.changing, start, strict=True)
            if s not in world.setting.held
        }
        if any(block.mechanism.family == "birth-death" for block in derivation_for(network).blocks):
            warn(
                "A birth-death law is the long-run one: it mixes stable states "
                "that chance can switch between."
            )
    return scm_of(network), {name: action for name, action in do.items() if name not in supplies}


def structural_sample(
    network: Network, world: World, draws: int, method: str, random: np.random.Generator
) -> dict[str, np.ndarray]:
    scm, do = scm_for(network, world)
    names = world.equations.readable
    table = allocate((len(names), draws))
    for first in range(0, draws, BATCH):
        amounts = scm.sample(min(BATCH, draws - first), do, method, random)
        table[:, first : first + BATCH] = [plain(amounts[name]) for name in names]
    return dict(zip(names, table, strict=True))


def _scm_and_setting(network: Network, world: World, method: str) -> tuple[ModuleType, Any]:
    scm, do = scm_for(network, world)
    return scm, _setting(scm, tuple(do.items()), method)


@functools.lru_cache(maxsize=64)
def _setting(scm: ModuleType, do: tuple[tuple[str, Any], ...], method: str) -> Any:
    return scm.setting_for(dict(do), method)


def structural_draws(
    network: Network,
    factual: World,
    other: World,
    seen: Observations,
    draws: int,
    method: str,
    inference: str,
    random: np.random.Generator,
) -> tuple[Sequence[Draws], np.ndarray]:
    """Both worlds' draws, less what ``make_consistent`` fills in, and each cell's effective size."""
    observing, before = _scm_and_setting(network, factual, method)
    predicting, after = _scm_and_setting(network, other, method)
    hidden = [name for name in factual.equations.readable if not seen.is_whole(name)]
    moved = moved_names(factual, other, False)
    unmoved = set(factual.equations.changing) - moved
    sizes, progress = np.zeros(seen.cells), Progress("Abducting")

    def answers(cells: np.ndarray) -> Iterator[tuple[np.ndarray, list[Draws]]]:
        try:
            abduction = observing.noise_of(
                before, seen[cells], draws, method, random, inference, unused=unmoved | after.held
            )
        except SymscmError as refusal:
            if len(cells) == 1:
                raise SymscmError(f"Cell {cells[0]}: " * (seen.cells > 1) + str(refusal)) from None
            for half in np.array_split(cells, 2):  # fewer cells get more particles each
                yield from answers(half)
            return
        predicted = predicting.outcome_of(after, abduction, method, random, unmoved)
        sizes[span(cells)] = plain(abduction.effective_size)
        progress.show(cells[-1] / seen.cells)
        first = {name: compact(plain(abduction.factual[name])) for name in hidden}
        yield cells, [first, {name: compact(plain(predicted[name])) for name in moved}]

    size = max(BATCH // draws, 1)
    batches = np.split(np.arange(seen.cells), range(size, seen.cells, size))
    pair = joined((part for cells in batches for part in answers(cells)), seen.cells, draws)
    progress.close()
    return pair, sizes


def structural_answer(network: Network, question: Question, method: str) -> Answer:
    worlds, draws, random = settled_worlds(question), question.draws, question.random
    if len(worlds) == 1:
        columns = structural_sample(network, worlds[0], draws, method, random)
        return Answer([{name: values[None] for name, values in columns.items()}])
    pair, sizes = structural_draws(
        network, worlds[0], worlds[1], question.seen, draws, method, question.inference, random
    )
    return Answer(list(pair), sizes)
