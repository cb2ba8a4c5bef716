"""Says why the driver gave up on a cell."""

import numpy as np

from ...equations import CLOCK, Equations
from ...errors import SymscmError, listing
from .driver import MOST_IDLE_STEPS
from .layout import (
    BAD_ASSIGNMENT,
    BAD_DELAY,
    ENDLESS_EVENTS,
    IDLE_SWITCHES,
    MAX_STEPS,
    TIME,
    TOO_MANY_STEPS,
    VALUES,
)
from .program import Program
from .results import TooManyStepsError

CHATTERING_SHARE = 0.1  # of a stall's steps: if so many end at a switch, the switch is its cause


def refusal(status: int, equations: Equations, program: Program, cell: np.ndarray) -> SymscmError:
    """The refusal for a status of the driver, from the lane in which it arose."""
    layout, now = program.layout, cell[TIME]
    values = {name: cell[VALUES + at] for name, at in program.position.items()} | {CLOCK: now}
    if status == ENDLESS_EVENTS:
        return SymscmError(
            f"At time {now:.6g} events trigger each other without end. Break the loop."
        )
    if status == BAD_DELAY:
        delays = cell[layout.delay :][: layout.events]
        at = np.flatnonzero(~(delays >= 0) & (cell[layout.trigger :][: layout.events] != 0))[0]
        return SymscmError(
            f"At time {now:.6g} the delay of event {equations.events[at].name} is {delays[at]:g}. "
            "A delay must be 0 or more."
        )
    if status == BAD_ASSIGNMENT:
        names = [name for name in equations.values if np.isnan(values[name])]
        return SymscmError(
            f"At time {now:.6g} an event sets {listing(names) or 'a sensitivity'} to no number. "
            "Correct its assignment, or the values that it reads."
        )
    if status == TOO_MANY_STEPS:
        return TooManyStepsError(
            f"The rate equations had reached only time {now:.6g} after {cell[MAX_STEPS]:,.0f} steps. Ask "
            "for an earlier time, or give a looser tolerance."
        )
    if cell[IDLE_SWITCHES] > CHATTERING_SHARE * MOST_IDLE_STEPS:
        return SymscmError(
            f"The rate equations stall at time {now:.6g}, where a rate or an event switches back "
            "and forth. Smooth the switch, or use method='ssa'."
        )
    values |= {name: np.maximum(values[name], 0) for name in program.system.amounts}
    for reaction in equations.reactions:
        rate = equations.apply(reaction.rate, values)  # type: ignore[arg-type]
        if not np.isfinite(rate):
            read = (f"{name} = {values[name]:g}" for name in equations.reads(reaction.rate) if name)
            return SymscmError(
                f"The rate of reaction {reaction.name} is {rate} at time {now:.6g} "
                f"({listing(read)}). Correct its law, or the amounts and parameters that it reads."
            )
    return SymscmError(
        f"The rate equations cannot be followed past time {now:.6g}: the network explodes there, "
        "or a rate stops being finite. Ask for an earlier time."
    )
