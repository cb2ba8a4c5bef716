"""The paper's two methods, through the generated SCM."""

from __future__ import annotations

from types import ModuleType
from typing import Any

import numpy as np

from symscm.queries.cases import restarted_at
from symscm.queries.compiling import laws_of, scm_of
from symscm.queries.worlds import World
from symscm.runtime.arrays import plain
from symscm.runtime.errors import SymscmError, warn
from symscm.runtime.interventions import form_of
from symscm.runtime.observations import Observations
from symscm.runtime.resources import Progress, allocate
from symscm.runtime.steady import NegativeAmountError

BATCH = 50_000  # draws at a time, over all cells: their arrays stay in the cache


def scm_for(world: World) -> tuple[ModuleType, dict[str, Any]]:
    """The SCM and its `do`, once the equilibrium is known to exist. A Reservoir needs other laws."""
    try:
        _ = world.linear
    except NegativeAmountError:
        if not all(block.mechanism.exact for block in laws_of(world.network).blocks):
            raise
    supplies = {
        name: action.value for name, action in world.do.items() if form_of(action) == "Reservoir"
    }
    network = world.network.with_reservoirs(supplies) if supplies else world.network
    do = world.do
    if world.settles and world.other_states:
        # With its parents held still from the start, a pool could settle in another state.
        do = restarted_at(world, world.steady.amounts) | {
            k: a for k, a in do.items() if form_of(a) != "Initial"
        }
        if any(block.mechanism.family == "birth-death" for block in laws_of(network).blocks):
            warn(
                "A birth-death law is the long-run one: it mixes stable states "
                "that chance can switch between."
            )
    return scm_of(network), {name: action for name, action in do.items() if name not in supplies}


def structural_sample(
    world: World, draws: int, method: str, random: np.random.Generator
) -> dict[str, np.ndarray]:
    scm, do = scm_for(world)
    names = [*world.equations.species, *world.equations.outputs]
    table = allocate((len(names), draws))
    for first in range(0, draws, BATCH):
        amounts = scm.sample(min(BATCH, draws - first), do, method, random)
        table[:, first : first + BATCH] = [plain(amounts[name]) for name in names]
    return dict(zip(names, table, strict=True))


def structural_draws(
    factual: World,
    other: World,
    seen: Observations,
    draws: int,
    method: str,
    inference: str,
    random: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Every species and output as (world, name, cell, draw), and each cell's effective sample size."""
    (observing, given), (predicting, do) = scm_for(factual), scm_for(other)
    names = [*factual.equations.species, *factual.equations.outputs]
    result, sizes = allocate((2, len(names), seen.cells, draws)), np.zeros(seen.cells)
    progress = Progress("Abducting")

    def answer(cells: np.ndarray) -> None:
        part = seen[cells]
        try:
            abduction = observing.abduct(
                part.values,
                draws,
                method,
                random,
                noise=part.noise,
                given=given,
                inference=inference,
            )
        except SymscmError as refusal:
            if len(cells) == 1:
                raise SymscmError(
                    f"Cell {cells[0]}: {refusal}" if seen.cells > 1 else str(refusal)
                ) from None
            for half in np.array_split(cells, 2):  # fewer cells get more particles each
                answer(half)
            return
        span = slice(cells[0], cells[-1] + 1)
        for world, amounts in enumerate(
            (abduction.factual, predicting.predict(abduction, do, method, random))
        ):
            for at, name in enumerate(names):
                result[world, at, span] = plain(amounts[name])
        sizes[span] = plain(abduction.effective_size)
        progress.show(cells[-1] / seen.cells)

    for cells in np.array_split(
        np.arange(seen.cells), min(-(-seen.cells * draws // BATCH), seen.cells)
    ):
        answer(cells)
    progress.close()
    return result, sizes
