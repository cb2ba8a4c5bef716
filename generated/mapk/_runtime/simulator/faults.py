"""Says why a run has stopped, from the state in which it did."""

import math
from typing import Any

import numpy as np

from ..equations import CLOCK
from ..errors import SymscmError
from ..events import BAD_DELAY, LONGEST_CASCADE, QUEUE_FULL
from ..expressions import Formula
from ..switches import is_later
from .layout import CASCADE_ROW, FIRST_WORLD_ROW, TIME_ROW, WHOLE, WINDOW_ROW, Layout, not_whole
from .step import SOLVER_ERROR

State = dict[Any, Any]
IDLE_WINDOW = 1e-3  # with fewer firings than this in a window, something else has made it short


class QueueFullError(SymscmError):
    """An event was waiting more often at once than the layout has places for."""


def _states(layout: Layout, worlds: int, column: np.ndarray) -> list[State]:
    tables = column[FIRST_WORLD_ROW:].reshape(worlds, layout.size)
    return [
        dict(zip(layout.keys, rows, strict=True)) | {CLOCK: column[TIME_ROW]} for rows in tables
    ]


def _value(formula: Formula, state: State) -> float:
    return float(formula.expression(lambda key: state[key[1] if is_later(key) else key]))


def _rates(layout: Layout, states: list[State]) -> list[tuple[float, int, State]]:
    """Each propensity, with its reaction's position and its world."""
    laws = layout.propensities.items()
    return [(_value(law, state), at, state) for state in states for at, law in laws]


def too_long(
    layout: Layout, worlds: int, column: np.ndarray, end: float, max_events: float
) -> SymscmError:
    """The refusal of a run that is heading for more than ``max_events`` steps."""
    stopped = f"Stopped at time {column[TIME_ROW]:.6g} of {end:g}"
    rates = _rates(layout, _states(layout, worlds, column))
    rate, at, _ = max(rates, key=lambda entry: entry[0], default=(0.0, 0, {}))
    if rate == 0 or (layout.looks_ahead and rate * column[WINDOW_ROW] < IDLE_WINDOW):
        return SymscmError(
            f"{stopped}: one run would take over {max_events:.0e} steps, because a trigger or a "
            "derivative switches back and forth, or the continuous variables are stiff. Smooth "
            "the switch, use method='ode', or raise max_events."
        )
    return SymscmError(
        f"{stopped}: reaction {layout.equations.reactions[at].name} fires "
        f"{rate:.3g} times per unit of time, so one run would take over {max_events:.0e} "
        "events. If the network explodes, ask for an earlier time. Otherwise lower "
        "molecules_per_unit, use method='ode', or raise max_events."
    )


def fault(layout: Layout, worlds: int, column: np.ndarray) -> SymscmError:
    """The refusal of a run whose arrival is NaN."""
    when, states = f"At time {column[TIME_ROW]:.6g}", _states(layout, worlds, column)
    if column[CASCADE_ROW] > LONGEST_CASCADE:
        return SymscmError(f"{when} events trigger each other without end. Break the loop.")
    for state in states:
        if refusal := _bad_event(layout, state, when) or _bad_change(layout, state, when):
            return refusal

    def badness(entry: tuple[float, int, State]) -> float:
        rate, at, state = entry
        return rate if rate >= -SOLVER_ERROR * state.get(("peak", at), 0) else math.inf

    rate, at, state = max(_rates(layout, states), key=badness)
    reaction = layout.equations.reactions[at]
    names = filter(None, layout.equations.reads(reaction.rate))
    read = ", ".join(f"{name} = {state[name]:g}" for name in names)
    return SymscmError(
        f"{when} the rate of reaction {reaction.name} is {rate:g}{f' ({read})' if read else ''}. A "
        "rate must be finite and not negative: correct the law, or write each direction as a reaction."
    )


def _bad_event(layout: Layout, state: State, when: str) -> SymscmError | None:
    equations = layout.equations
    for event in equations.events:
        if state["fault", event.name] == BAD_DELAY:
            return SymscmError(
                f"{when} the delay of event {event.name} is negative or no number. Correct it."
            )
        if state["fault", event.name] == QUEUE_FULL:
            return QueueFullError(
                f"{when} event {event.name} has been triggered more often than the exact "
                "simulator can keep waiting. Shorten its delay, or use method='ode'."
            )
    for name in layout.set_by_events:
        counted = name in equations.changing and name not in equations.continuous
        if counted and state["open", name] and (state[name] < 0 or state[name] % 1):
            return SymscmError(
                f"{when} an event sets {name} to {state[name]:g}, which is no count. Round it "
                "with floor()."
            )
    return None


def _bad_change(layout: Layout, state: State, when: str) -> SymscmError | None:
    for name in layout.derivatives:
        if not math.isfinite(state[name]):
            return SymscmError(
                f"{when} the continuous variable {name} is {state[name]}: it explodes, or its "
                "derivative is not defined. Correct it, or ask for an earlier time."
            )
    for (at, name), law in layout.steps.items():
        step = _value(law, state)
        if not abs(step - np.round(step)) <= WHOLE and _value(layout.propensities[at], state) > 0:
            return not_whole(layout.equations.reactions[at], name, step)
    return None
