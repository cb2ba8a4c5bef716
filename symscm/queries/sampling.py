"""The equilibrium of a network, and cells drawn from it."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from symscm.network import Network
from symscm.queries.choosing import CHOSEN, check_method, choose, event_limit, instead_of_paths
from symscm.queries.lna import lna_draws
from symscm.queries.simulation import simulate
from symscm.queries.worlds import World, world_of
from symscm.runtime.errors import SymscmError, check_count, random_generator, warn
from symscm.runtime.interventions import Do
from symscm.runtime.observations import Observations
from symscm.runtime.settling import named_amounts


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
    world, random, reason = world_of(network, do).counted, random_generator(seed), CHOSEN
    automatic = method == "auto"
    if automatic:
        method, reason = _choose_for_sample(world, draws)
    for note in world.notes if world.settles else ():
        warn(note)
    if method == "paths":
        limit: dict[str, Any] = {"max_events": event_limit([world])} if automatic else {}
        try:
            paths = simulate(
                network, world.burn_in, draws, random, world.do, executor=executor, **limit
            )
            columns = {str(name): values.to_numpy()[:, 0] for name, values in paths.items()}
        except SymscmError as refusal:
            if not automatic:
                raise
            method, reason = instead_of_paths([world], refusal)
    if method == "lna":
        changing = lna_draws([world], Observations(1, {}, {}), draws, random)[0][0, :, 0]
        columns = named_amounts(world.equations, world.setting, changing.T)
    elif method != "paths":
        from symscm.queries.structural import structural_sample

        columns = structural_sample(world, draws, method, random)
    cells = pd.DataFrame({name: np.broadcast_to(values, draws) for name, values in columns.items()})
    cells.attrs.update(method=method, reason=reason)
    return cells


def _choose_for_sample(world: World, draws: int) -> tuple[str, str]:
    from symscm.queries.compiling import laws_of

    network, held = world.network, world.setting.held
    still = held | {symbol.name for symbol in network.inputs}
    simple = all(parent.name in still for pool in network.pools for parent in pool.parents)
    if simple and not world.uncountable and not world.setting.supplied and world.settles:
        families = {
            block.mechanism.family
            for block in laws_of(network).blocks
            if not held.issuperset(map(str, block.mechanism.species))
        }
        sound = world.steady.relaxation > 0 and not world.other_states
        # A very wide chain is no longer tabulated, and torch is not worth importing for huge counts.
        if sound and "Gaussian" not in families and world.linear.sd.max(initial=0) < 300:
            return "quantile", "no parent fluctuates, so the derived laws are exact"
    return choose([world], draws)
