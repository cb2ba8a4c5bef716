"""The deterministic steady state."""

from __future__ import annotations

import pandas as pd

from symscm.network import Network
from symscm.queries.units import accepts_units
from symscm.queries.worlds import world_of
from symscm.runtime.errors import warn
from symscm.runtime.interventions import Do


@accepts_units
def equilibrium(network: Network, do: Do | None = None) -> pd.Series:
    """Each species and output at the steady state that the initial state leads to under ``do``."""
    world = world_of(network, do).final
    amounts = pd.Series(world.amounts, name="equilibrium")
    amounts.attrs["notes"] = world.notes
    for note in world.notes:
        warn(note)
    return amounts
