"""Amounts as whole molecules."""

import math
from dataclasses import replace

from .arrays import Array, floor, minimum, plain
from .equations import Equations
from .errors import SymscmError, listing, warn
from .moieties import moiety_of
from .setting import Setting

SMALLEST_ROUNDED_TOTAL = 10  # molecules: rounding would move a smaller total by over 5%
_ROUNDING_ERROR = 1e-9  # relative; an amount this near to a whole number is one
_LARGEST_COUNT = 2**53  # beyond it, a float cannot count one by one


def in_counts(equations: Equations, setting: Setting) -> Setting:
    """The setting in whole molecules. Continuous variables and outside supplies stay as they are.

    Amounts that were converted from a unit are rounded, if no conserved total is small. An amount
    that rounds to 0 is refused, since it might be a seed. Only the start of a state of a first-order
    pool, which its other states refill, is let pass, with a warning.
    """
    for name in setting.scaled:
        held = {species: setting.values[species] for species in setting.held}
        setting = replace(setting, values=moiety_of(equations, name).rounded(setting.values) | held)
    converted = equations.molecules_per_unit != 1
    sizes: dict[str, Array] = {}
    for total in equations.totals if converted else ():
        size = sum(abs(weight) * setting.values[name] for name, weight in total.items())
        sizes |= {name: minimum(size, sizes.get(name, size)) for name in total}
    refilled = {name for pool in equations.pools for name in pool} - set(setting.held)
    real = {*equations.continuous, *setting.held} - set(setting.pushed)
    counts, emptied = {}, []
    for name in (name for name in equations.changing if name not in real):
        amount = setting.values[name]
        counts[name] = floor(amount + 0.5)
        wrong = abs(counts[name] - amount) > _ROUNDING_ERROR * amount
        if converted:
            lost = wrong & (counts[name] == 0)
            wrong = wrong & (sizes.get(name, math.inf) < SMALLEST_ROUNDED_TOTAL)
            if name not in refilled:
                wrong = wrong | lost
            elif lost.any():
                emptied.append(name)
        if name in equations.varied and name not in setting.held:
            wrong = amount < 0  # a cell's own amount is the nearest count
        wrong = wrong | (amount >= _LARGEST_COUNT)
        if wrong.any():
            raise SymscmError(
                f"{name} {'is held' if name in setting.held else 'starts'} at "
                f"{plain(amount)[plain(wrong)].flat[0]:g} molecules, which cannot be counted one by "
                f"one. Give a whole number, or {scale_advice(equations, setting)}."
            )
    if emptied:
        warn(
            f"The start of {listing(emptied)} is under half a molecule, and is taken as 0. To keep "
            f"it, {scale_advice(equations, setting)}."
        )
    return replace(setting, values=setting.values | counts, scaled=())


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
