"""The equilibrium of a whole network, by name."""

from typing import Any

import numpy as np

from ..equations import CLOCK, Equations
from ..errors import NoEquilibriumError, SymscmError, listing
from ..setting import Setting
from .kinetics import Kinetics
from .steady_state import TRY_A_TIME, settle


def whole_kinetics(equations: Equations, setting: Setting) -> Kinetics:
    """The rate equations of every changing species, if they can have an equilibrium."""
    timed = [f"event {event.name}" for event in equations.events]
    timed += [f"reaction {r.name}" for r in equations.reactions if CLOCK in equations.reads(r.rate)]
    timed += [
        f"output {name}" for name, law in equations.outputs.items() if CLOCK in equations.reads(law)
    ]
    if timed:
        raise NoEquilibriumError(
            "No equilibrium is derived where events or time change the model, as in "
            f"{listing(timed, 5)}. {TRY_A_TIME}"
        )
    for name, value in setting.values.items():
        if value.shape:
            raise SymscmError(
                f"do gives {name} several values. Give one here; simulate takes sweeps."
            )
    return Kinetics(equations, setting)


def named_amounts(equations: Equations, setting: Setting, changing: np.ndarray) -> dict[str, Any]:
    """Every species and output, from the changing species along the last axis."""
    amounts = {name: setting.values[name] for name in equations.species}
    amounts |= dict(zip(equations.changing, np.moveaxis(changing, -1, 0), strict=True))
    return equations.with_outputs(amounts, setting.values)


def equilibrium_of(equations: Equations, setting: Setting) -> dict[str, float]:
    steady = settle(whole_kinetics(equations, setting))
    return {name: float(x) for name, x in named_amounts(equations, setting, steady.amounts).items()}
