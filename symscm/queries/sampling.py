"""The equilibrium of a network, and cells drawn from it."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from symscm.network import Network
from symscm.queries.choosing import CHOSEN, attempt, check_method, choose
from symscm.queries.costs import cost_of_run
from symscm.queries.lna import lna_draws
from symscm.queries.simulation import simulate
from symscm.queries.worlds import World, world_of
from symscm.runtime.errors import check_count, random_generator, warn
from symscm.runtime.interventions import Do
from symscm.runtime.numerics.equilibrium import named_amounts
from symscm.runtime.observations import Observations


def equilibrium(network: Network, do: Do | None = None) -> pd.Series:
    """The deterministic steady state that the initial state leads to."""
    world = world_of(network, do)
    amounts = pd.Series(world.amounts, name="equilibrium")
    amounts.attrs["notes"] = world.notes
    for note in world.notes:
        warn(note)
    return amounts


def sample(
    network: Network,
    draws: int,
    do: Do | None = None,
    method: str = "auto",
    seed: Any = None,
    *,
    executor: Any = None,
) -> pd.DataFrame:
    """Independent cells at equilibrium, a row each. ``attrs`` has the ``method`` and its ``reason``."""
    check_count("draws", draws)
    check_method(method)
    world, random = world_of(network, do).counted, random_generator(seed)
    method, reason = _choose_for_sample(world, draws) if method == "auto" else (method, CHOSEN)
    for note in world.notes if world.settles else ():
        warn(note)

    def draw(method: str, max_events: float) -> dict[str, Any]:
        if method == "paths":
            options: dict[str, Any] = {"executor": executor, "max_events": max_events}
            paths = simulate(network, world.burn_in, draws, random, world.do, **options)
            return {str(name): values.to_numpy()[:, 0] for name, values in paths.items()}
        if method == "lna":
            changing, _ = lna_draws([world], Observations(1, {}, {}), draws, random)
            return named_amounts(world.equations, world.setting, changing[0, :, 0].T)
        from symscm.queries.structural import structural_sample

        return structural_sample(world, draws, method, random)

    columns, method, reason = attempt([world], method, reason, draw)
    cells = pd.DataFrame({name: np.broadcast_to(values, draws) for name, values in columns.items()})
    cells.attrs.update(method=method, reason=reason)
    return cells


def _choose_for_sample(world: World, draws: int) -> tuple[str, str]:
    from symscm.queries.derive import derivation_for

    network, held = world.network, world.setting.held
    still = held | {symbol.name for symbol in network.inputs}
    simple = all(parent.name in still for pool in network.pools for parent in pool.parents)
    if simple and not world.uncountable and not world.setting.supplied and world.settles:
        families = {
            block.mechanism.family
            for block in derivation_for(network).blocks
            if not held.issuperset(map(str, block.mechanism.species))
        }
        sound = world.steady.relaxation > 0 and not world.other_states
        # A very wide chain is no longer tabulated, and torch is not worth importing for huge counts.
        if sound and "Gaussian" not in families and world.linear.sd.max(initial=0) < 300:
            return "quantile", "no parent fluctuates, so the derived laws are exact"
    return choose([world], lambda: max(draws, 16) * cost_of_run([world]))  # a few runs cost as many
