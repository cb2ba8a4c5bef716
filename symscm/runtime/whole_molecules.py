"""Amounts as whole molecules."""

import math
from dataclasses import replace

from .arrays import Array, floor, minimum, plain
from .equations import Equations
from .errors import SymscmError
from .setting import Setting


def in_counts(equations: Equations, setting: Setting) -> Setting:
    """The setting in whole molecules.

    Amounts that were converted from a unit are rounded, if no conserved total is under 10. Only a
    state of a first-order pool may round to 0: any other species might be a seed.
    """
    counts = {}
    sizes: dict[str, Array] = {}
    for total in equations.totals if equations.molecules_per_unit != 1 else ():
        size = sum(abs(weight) * setting.values[name] for name, weight in total.items())
        sizes |= {name: minimum(size, sizes.get(name, size)) for name in total}
    first_order = {name for pool in equations.pools for name in pool}
    for name in equations.changing:
        amount = setting.values[name]
        if name in equations.continuous or (name in setting.held and name not in setting.pushed):
            continue
        counts[name] = floor(amount + 0.5)
        wrong = abs(counts[name] - amount) > 1e-9 * amount
        if equations.molecules_per_unit != 1:
            lost_seed = (counts[name] == 0) & (name not in first_order)
            wrong = wrong & ((sizes.get(name, math.inf) < 10) | lost_seed)
        wrong = wrong | (amount >= 2**53)
        if wrong.any():
            raise SymscmError(
                f"{name} starts at {plain(amount)[plain(wrong)].flat[0]:g} molecules, which cannot "
                "be counted one by one. Give a whole number, or "
                f"{scale_advice(equations, setting)}."
            )
    return replace(setting, values=setting.values | counts)


def scale_advice(equations: Equations, setting: Setting) -> str:
    """A value of molecules_per_unit that gives the scarcest species some tens of molecules."""
    amounts = [plain(setting.values[name]).max() for name in equations.changing]
    scarcest = min((amount for amount in amounts if amount > 0), default=0)
    if not scarcest:
        return "load the model with another molecules_per_unit"
    scale = 10.0 ** math.ceil(math.log10(10 * equations.molecules_per_unit / scarcest))
    if scale == 1:  # that value would switch rounding off
        scale = 10
    return f"load the model with molecules_per_unit={scale:g}"
