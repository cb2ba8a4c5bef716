"""Observed cells as users give them: a dict, a DataFrame or a file."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, TypeAlias

import pandas as pd

from symscm.network import Network
from symscm.queries.units import read_cells_table

Observed: TypeAlias = Mapping[Any, Any] | pd.DataFrame | str | os.PathLike[str] | None


def as_table(network: Network, observed: Observed) -> Any:
    """The cells by column, read from their file if they are in one."""
    if not isinstance(observed, str | os.PathLike):
        return {} if observed is None else observed
    readable = [symbol.name for symbol in (*network.species, *network.outputs)]
    settable = [f"do_{symbol.name}" for symbol in (*network.species, *network.parameters)]
    return read_cells_table(network, observed, [*readable, *settable])
