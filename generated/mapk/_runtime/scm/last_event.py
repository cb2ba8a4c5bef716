"""Where a network has events or switches in time, the SCM describes it from the last of them on."""

import functools

from ..equations import Equations
from ..errors import SymscmError
from ..interventions import Actions, resolve, single_valued, value_of
from ..numerics.last_event import changed_by_time
from ..questions.worlds import world_under
from ..setting import Setting


@functools.lru_cache(maxsize=64)
def final_equations(equations: Equations) -> Equations:
    """The network without its events. It is the same object if it has none."""
    return world_under(equations).final.equations if changed_by_time(equations) else equations


def final_setting(equations: Equations, actions: Actions) -> Setting:
    """The values under ``actions``, once the last event has passed."""
    if final_equations(equations) is equations:
        return resolve(equations, actions)
    if any(getattr(value_of(action), "requires_grad", False) for action in actions.values()):
        raise SymscmError(
            "No gradient passes through this network's events. Use pyro_model.py, whose Parameters "
            "are the values after the last event."
        )
    return world_under(equations, single_valued(actions)).final.setting
