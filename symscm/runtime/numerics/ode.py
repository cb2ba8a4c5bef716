"""The deterministic path: the rate equations, with events."""

import itertools
import math
import warnings
from typing import Any

import numpy as np

from ..equations import CLOCK, Equations
from ..errors import SymscmError
from ..events import (
    LONGEST_CASCADE,
    apply_one_event,
    event_memory,
    next_alarm,
)
from ..progress import waiting
from ..setting import Setting
from .kinetics import Kinetics
from .steady_state import check_rates


@waiting("Integrating")
def integrate(
    equations: Equations, setting: Setting, times: np.ndarray, names: list[str]
) -> np.ndarray:
    """The values of some species and parameters on the grid, as (time, name)."""
    state: dict[Any, Any] = dict(event_memory(equations)) | setting.values
    state |= {("open", name): np.float64(name not in setting.held) for name in equations.values}
    path = np.empty((len(times), len(names)))
    done = stalls = 0
    while True:
        _apply_events(equations, state)
        reached = int(np.searchsorted(times, state[CLOCK], side="right"))
        path[done:reached] = [state[name] for name in names]
        if reached == len(times):
            return path
        end = min(float(next_alarm(equations, state)), times[-1])
        if end - state[CLOCK] <= 1e-14 * end + 1e-290 or not equations.changing:
            done = int(np.searchsorted(times, end))
            path[reached:done] = [state[name] for name in names]
            state[CLOCK] = np.float64(end)
        else:
            began = state[CLOCK]
            kinetics = Kinetics(equations, Setting(state, setting.held, setting.pushed))
            grid, rest = times[reached:], path[reached:]
            done = reached + _segment(equations, kinetics, state, end, grid, rest, names)
            stalls = stalls + 1 if state[CLOCK] - began < 1e-5 * began else 0
            if stalls > 20:
                raise SymscmError(
                    f"The rate equations stall at time {began:.6g}, where a rate or an event "
                    "switches back and forth. Smooth the switch, or use method='ssa'."
                )


def _apply_events(equations: Equations, state: dict[Any, Any]) -> None:
    for _ in range(LONGEST_CASCADE):
        if not apply_one_event(equations, state):
            return
    raise SymscmError(
        f"At time {state[CLOCK]:.6g} events trigger each other without end. Break the loop."
    )


def _segment(
    equations: Equations,
    kinetics: Kinetics,
    state: dict[Any, Any],
    end: float,
    times: np.ndarray,
    path: np.ndarray,
    names: list[str],
) -> int:
    """Advance ``state`` to ``end`` or until a trigger flips. Returns the grid points filled in."""
    from scipy.integrate import LSODA

    start, last = float(state[CLOCK]), np.nextafter(end, 0)

    def flow(time: float, amounts: np.ndarray, jacobian: bool) -> Any:
        kinetics.fixed[0] = min(time, last)  # what switches at the end belongs to the next segment
        return kinetics.flow(amounts, jacobian)

    def state_at(time: float) -> dict[Any, Any]:
        return dict(zip(kinetics.species, between(time), strict=True)) | {CLOCK: np.float64(time)}

    def flipped(time: float) -> bool:
        now = state | state_at(time)
        triggers = ((equations.apply(e.trigger, now), e.name) for e in equations.events)
        return any(true != state["true", name] for true, name in triggers)

    first = flow(start, kinetics.start, True)
    check_rates(kinetics, first.rates)
    pace = max(abs(first.jacobian).max(), 1 / (end - start))
    present = kinetics.start[kinetics.start != 0]
    # The first segment that has a scale fixes it: later, amounts may have decayed to nearly 0.
    state["scale",] = state.get(("scale",)) or (
        abs(present).min() if present.size else abs(first.drift).max() / pace
    )
    follows_time = equations.time_varying or equations.events
    solver = LSODA(
        lambda time, amounts: flow(time, amounts, False).drift,
        start,
        kinetics.start,
        end,
        # Long steps could jump over a pulse, or over a trigger that is true only briefly.
        max_step=(end - start) / 1000 if follows_time else math.inf,
        rtol=1e-9,
        atol=1e-12 * (state["scale",] or 1),
        jac=lambda time, amounts: flow(time, amounts, True).jacobian,
    )
    place = {name: at for at, name in enumerate(kinetics.species)}
    moving = [at for at, name in enumerate(names) if name in place]
    sources = [place[names[at]] for at in moving]
    constants, done = [state[name] for name in names], 0
    checkpoint = start
    for steps in itertools.count(1):
        before = solver.t
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            solver.step()
        if solver.status == "failed" or solver.t == before or not np.isfinite(solver.y).all():
            raise SymscmError(
                f"The rate equations cannot be followed past time {before:.6g}: the network "
                "explodes there, or a rate stops being finite. Ask for an earlier time."
            )
        between, now = solver.dense_output(), solver.t
        stopped = bool(equations.events) and flipped(now)
        while stopped and before < (middle := (before + now) / 2) < now:
            before, now = (before, middle) if flipped(middle) else (middle, now)
        reached = np.searchsorted(times, now)
        if reached > done:
            path[done:reached] = constants
            path[done:reached, moving] = between(times[done:reached])[sources].T
            done = reached
        if steps % 1000 == 0:
            # A jump in a rate can leave the solver with tiny steps, and a fresh start cures that.
            stopped, checkpoint = stopped or now - checkpoint < 1e-4 * end, now
        if stopped or solver.status == "finished":
            state |= state_at(now)
            break
    return int(done)
