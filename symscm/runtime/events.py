"""Events and switching times. The same code runs in the kernels and on the ODE path."""

import math
from collections.abc import Iterator
from typing import Any

from .arrays import absolute, minimum, where
from .equations import CLOCK, Equations

State = Any  # values by name, and by the keys of event_memory
LONGEST_CASCADE = 10_000  # events that trigger each other this often in one instant never stop


def event_memory(equations: Equations) -> Iterator[tuple[Any, float]]:
    """What events keep beside the amounts, with its value at the start."""
    for event in equations.events:
        yield ("true", event.name), float(not event.fires_at_start)
        yield ("pending", event.name), 0.0
        for name in event.assignments:
            yield ("saved", event.name, name), 0.0


def apply_one_event(equations: Equations, state: State) -> Any:
    """Note the triggers that have turned true, apply the first that is due, and say if one was."""
    busy: Any = False
    updates: dict[Any, Any] = {}
    for event in equations.events:
        true = (state[CLOCK] == state[CLOCK]) & equations.apply(event.trigger, state)
        risen = true & (state["true", event.name] == 0)
        pending = (risen | (state["pending", event.name] != 0)) & (true | event.persistent)
        due = pending if busy is False else pending & ~busy
        for name, law in event.assignments.items():
            value = equations.apply(law, state)
            if event.values_from_trigger:
                value = where(risen, value, state["saved", event.name, name])
                updates["saved", event.name, name] = value
            updates[name] = where(due, value, updates.get(name, state[name]))
        updates["true", event.name] = where(true, 1.0, 0.0)
        updates["pending", event.name] = where(pending & ~due, 1.0, 0.0)
        busy = pending | busy
    for key, value in updates.items():
        if key in equations.values:  # a hold outranks an event
            value = where(state["open", key] != 0, value, state[key])
        state[key] = value
    return busy


def next_alarm(equations: Equations, state: State) -> Any:
    """The next time at which something switches: time >= 5 does at 5, and time > 5 just after."""
    soonest: Any = math.inf
    for law in equations.alarms:
        alarm = equations.apply(law, state)
        just_after = alarm + absolute(alarm) * 2.0**-52 + 1e-300
        later = where(state[CLOCK] < just_after, just_after, math.inf)
        soonest = minimum(where(state[CLOCK] < alarm, alarm, later), soonest)
    return soonest
