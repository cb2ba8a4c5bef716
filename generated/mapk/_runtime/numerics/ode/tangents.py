"""The directions in which sensitivities are taken."""

from collections.abc import Container, Sequence
from typing import Any

import numpy as np

from ...equations import Equations
from ...errors import unknown_name
from ...setting import Setting


def parameter_tangents(
    equations: Equations, setting: Setting, names: Sequence[str], assigned: Container[str] = ()
) -> dict[str, np.ndarray]:
    """The ``tangents`` for ``solve`` that give the derivatives by some parameters or initial amounts.

    Args:
        equations: The network.
        setting: Its values.
        names: What to differentiate by, one direction for each.
        assigned: The values that ``do`` has set. Any other that the model defines by a formula
            follows what it reads.

    Returns:
        For each value that moves, its derivatives as (direction,) or (cell, direction).
    """
    for name in names:
        if name not in equations.values:
            raise unknown_name(name, "species or parameter", equations.values)
    tangents: dict[str, Any] = dict(zip(names, np.eye(len(names)), strict=True))
    for name, law in equations.values.items():
        if callable(law) and name not in assigned and name not in names:
            formula = equations.formula(law)
            for source in filter(tangents.__contains__, formula.names):
                slope = np.asarray(equations.apply(formula.derivative(source), setting.values))
                tangents[name] = tangents.get(name, 0.0) + slope[..., None] * tangents[source]
    return tangents
