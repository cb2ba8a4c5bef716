"""The soft intervention: the value of a rate that brings a species to its Target."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from symscm.runtime.arrays import Array, plain
from symscm.runtime.equations import Equations
from symscm.runtime.errors import NoEquilibriumError, SymscmError, listing, unknown_name
from symscm.runtime.interventions import Do, Setting, by_names, finite_number, form_of, resolve


def solve_targets(
    equations: Equations, do: Do | None, equilibrium: Callable[[Setting], Mapping[str, Array]]
) -> dict[str, Any]:
    """``do``, with each Target replaced by the value of its parameter that reaches it."""
    actions = by_names(do)
    targets = {name: action for name, action in actions.items() if form_of(action) == "Target"}
    rest = {name: action for name, action in actions.items() if name not in targets}
    knobs = [str(target.via) for target in targets.values()]
    for name, knob in zip(targets, knobs, strict=True):
        if name not in (*equations.changing, *equations.outputs):
            raise unknown_name(name, "changing species", equations.changing)
        if knob not in equations.values or knob in equations.changing:
            raise unknown_name(knob, "parameter", equations.values.keys() - set(equations.changing))
        if knob in rest or knobs.count(knob) > 1:
            raise SymscmError(f"do sets {knob} twice. Reach {name} via another parameter.")
    if not targets:
        return rest
    start = resolve(equations, rest).values

    def miss(name: str, trial: Do) -> float:
        reached = plain(equilibrium(resolve(equations, rest | dict(trial)))[name])
        if reached.size > 1:
            raise SymscmError(f"A Target for {name} needs one value for each other entry of do.")
        return reached.item() - float(finite_number(name, targets[name].value))

    found = {knob: float(plain(start[knob]).flat[0]) for knob in knobs}
    for _ in range(50):  # one target at a time, until none disturbs another
        before = dict(found)
        for name, knob in zip(targets, knobs, strict=True):
            found[knob] = _find_rate(name, knob, found, miss)
        if len(knobs) == 1 or all(math.isclose(found[k], before[k], rel_tol=1e-7) for k in knobs):
            return rest | found
    raise SymscmError(f"The targets for {listing(targets)} cannot all be met. Drop one.")


def _find_rate(
    name: str, knob: str, rates: Mapping[str, float], miss: Callable[[str, Do], float]
) -> float:
    from scipy.optimize import brentq

    def gap(value: float) -> float:
        return miss(name, {**rates, knob: value})

    origin = rates[knob] or 1.0
    at_origin = gap(origin)
    edges = {1: origin, -1: origin}
    for decades in (0.25, 0.5, 1, 2, 3, 6, 9, math.inf):
        for direction, edge in list(edges.items()):
            trial = origin * 10.0 ** (direction * decades)
            try:
                if math.isfinite(trial) and gap(trial) * at_origin <= 0:
                    return float(brentq(gap, edge, trial, xtol=1e-300, rtol=1e-12))
                edges[direction] = trial
            except NoEquilibriumError:
                del edges[direction]
    raise SymscmError(
        f"No value of {knob} brings {name} to its target. Choose a target within the range of "
        f"{name}, or another parameter."
    )
