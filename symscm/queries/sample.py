"""Cells drawn from the equilibrium."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from symscm.network import Network
from symscm.queries.remote import spread_over
from symscm.queries.units import accepts_units
from symscm.queries.worlds import model_of
from symscm.runtime.interventions import Do


@accepts_units
def sample(
    network: Network,
    draws: int,
    do: Do | None = None,
    method: str = "auto",
    seed: Any = None,
    *,
    species: Sequence[str] | None = None,
    executor: Any = None,
) -> pd.DataFrame:
    """Independent cells at equilibrium.

    Args:
        network: The network.
        draws: How many cells.
        do: The intervention that they are under.
        method: "auto", "lna", "ode", "master", "paths", or the paper's "quantile" and "gaussian".
        seed: A whole number or a NumPy Generator.
        species: The species and outputs to give; by default all. Fewer can cost much less.
        executor: Where "paths" runs, as for ``simulate``.

    Returns:
        A row for each cell, with its factors if cells differ and ``species`` is not given.
        ``attrs`` has the ``method``, its ``reason`` and its ``error_bound``.
    """
    model = model_of(network)
    spread = spread_over(executor)
    outcome = model.sample(draws, do, method, seed, species=species, spread=spread)
    columns = outcome.worlds[0] | (outcome.factors if species is None else {})
    cells = pd.DataFrame({name: np.broadcast_to(x[0], draws) for name, x in columns.items()})
    cells.attrs.update(
        method=outcome.method, reason=outcome.reason, error_bound=outcome.error_bound
    )
    return cells
