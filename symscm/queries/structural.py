"""The paper's two methods, through the generated SCM."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from symscm.queries.cases import restarted_at
from symscm.queries.compiling import scm_of
from symscm.queries.derive import derivation_for
from symscm.queries.draws import Draws, compact, joined
from symscm.queries.reach import moved_names
from symscm.queries.worlds import World
from symscm.runtime.arrays import plain, span
from symscm.runtime.errors import SymscmError, warn
from symscm.runtime.interventions import Initial, Reservoir
from symscm.runtime.memory import allocate
from symscm.runtime.numerics.steady_state import NegativeAmountError
from symscm.runtime.observations import Observations
from symscm.runtime.progress import Progress

BATCH = 1 << 17  # draws at a time, over all cells: their arrays stay in the cache


def scm_for(world: World) -> tuple[ModuleType, dict[str, Any]]:
    """The SCM and its `do`, once the equilibrium is known to exist. A Reservoir needs other laws."""
    try:
        _ = world.linear
    except NegativeAmountError:
        if not all(block.mechanism.exact for block in derivation_for(world.network).blocks):
            raise
    supplies = {
        name: action.value for name, action in world.do.items() if isinstance(action, Reservoir)
    }
    network = world.network.with_reservoirs(supplies) if supplies else world.network
    do = world.do
    if world.settles and world.other_states:
        # With its parents held still from the start, a pool could settle in another state.
        lasting = {name: action for name, action in do.items() if not isinstance(action, Initial)}
        do = restarted_at(world, world.steady.amounts) | lasting
        if any(block.mechanism.family == "birth-death" for block in derivation_for(network).blocks):
            warn(
                "A birth-death law is the long-run one: it mixes stable states "
                "that chance can switch between."
            )
    return scm_of(network), {name: action for name, action in do.items() if name not in supplies}


def structural_sample(
    world: World, draws: int, method: str, random: np.random.Generator
) -> dict[str, np.ndarray]:
    scm, do = scm_for(world)
    names = world.equations.readable
    table = allocate((len(names), draws))
    for first in range(0, draws, BATCH):
        amounts = scm.sample(min(BATCH, draws - first), do, method, random)
        table[:, first : first + BATCH] = [plain(amounts[name]) for name in names]
    return dict(zip(names, table, strict=True))


def _scm_and_setting(world: World, method: str) -> tuple[ModuleType, Any]:
    scm, do = scm_for(world)
    return scm, _setting(scm, tuple(do.items()), method)


@functools.lru_cache(maxsize=64)
def _setting(scm: ModuleType, do: tuple[tuple[str, Any], ...], method: str) -> Any:
    return scm.setting_for(dict(do), method)


def structural_draws(
    factual: World,
    other: World,
    seen: Observations,
    draws: int,
    method: str,
    inference: str,
    random: np.random.Generator,
) -> tuple[Sequence[Draws], np.ndarray]:
    """Both worlds' draws, less what ``make_consistent`` fills in, and each cell's effective size."""
    observing, before = _scm_and_setting(factual, method)
    predicting, after = _scm_and_setting(other, method)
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
