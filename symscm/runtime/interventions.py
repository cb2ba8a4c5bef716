"""What each form of ``do`` means. Every query and both generated modules share this."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from symscm.runtime.arrays import Array, floats, floor, maximum, minimum, plain, where
from symscm.runtime.equations import CLOCK, Equations
from symscm.runtime.errors import NoEquilibriumError, SymscmError, listing, unknown_name

Do = Mapping[Any, Any]


@dataclass(frozen=True)
class Target:
    """Change the parameter ``via`` until the species' deterministic equilibrium is ``value``."""

    value: float
    via: str


@dataclass(frozen=True)
class Initial:
    """Start the species from another amount, and so change the totals that it is part of."""

    value: Array


@dataclass(frozen=True)
class Reservoir:
    """Hold the species as an outside supply would, giving up its conservation."""

    value: Array


@dataclass(frozen=True)
class Scale:
    """Multiply a parameter or an input by a factor, as an inhibitor does."""

    value: Array


@dataclass(frozen=True)
class Setting:
    """A network's numbers under an intervention."""

    values: dict[Any, Array]  # parameters and initial amounts
    held: frozenset[str]  # the species that stay at their initial amount
    pushed: frozenset[str]  # those of them where a molecule that enters pushes another out
    supplied: frozenset[str] = frozenset()  # those of them that are outside their totals


def form_of(action: object) -> str:
    """Hold, or one of the classes above. It goes by name: each generated file has its own copies."""
    name = type(action).__name__
    return name if name in ("Target", "Initial", "Reservoir", "Scale") else "Hold"


def value_of(action: Any) -> Any:
    return action if form_of(action) == "Hold" else action.value


def with_value(action: Any, value: Any) -> Any:
    """The same form of intervention, with another value."""
    return value if form_of(action) == "Hold" else replace(action, value=value)


def by_names(do: Do | None) -> dict[str, Any]:
    if do is not None and not hasattr(do, "items"):
        raise SymscmError(f"do is {do!r}. Give a dict, such as {{'K3': 25}}.")
    return {str(name): action for name, action in (do if do is not None else {}).items()}


def merged(given: Do | None, do: Do | None) -> dict[str, Any]:
    """``do`` on top of ``given``. An entry of None lifts the one in ``given``."""
    earlier = by_names(given)
    both = earlier | by_names(do)
    for name, action in by_names(do).items():
        if form_of(action) == "Scale" and name in earlier:
            before = earlier[name]
            scaled = floats(action.value) * value_of(before)
            both[name] = Scale(scaled) if form_of(before) == "Scale" else scaled
    return {
        name: action for name, action in both.items() if action is not None or name not in earlier
    }


def resolve(
    equations: Equations, do: Do | None, state: Mapping[str, Array] | None = None
) -> Setting:
    """Apply ``do``, which has no Target left, to the initial state or to a later ``state``."""
    given, factors = {}, {}
    held: dict[str, Array] = {}
    supplied: dict[str, Array] = {}
    species, inputs = set(equations.species), set(equations.inputs)
    actions = by_names(do)
    for name, action in actions.items():
        form = form_of(action)
        _check_name(equations, name, form, name in species)
        value = _number(name, value_of(action))
        if name in species and (plain(value) < 0).any():
            raise SymscmError(f"do sets {name} to a negative amount. Give 0 or more.")
        if form == "Scale":
            factors[name] = value
        elif name not in species or name in inputs or form == "Initial":
            given[name] = value
        else:
            (held if form == "Hold" else supplied)[name] = value
    values = {CLOCK: floats(0)}
    for name, default in equations.values.items():
        if name in given:
            values[name] = given[name]
        elif state is not None and name in state:
            values[name] = floats(state[name])
        elif callable(default):
            values[name] = _number(name, equations.apply(default, values))
        else:
            values[name] = np.float64(default)
        if name in factors:
            values[name] = values[name] * factors[name]
    for name in (*equations.rate_constants, *equations.species) if given or factors else ():
        if (plain(values[name]) < 0).any():
            kind = "amount" if name in species else "rate"
            raise SymscmError(f"do gives {name} a negative {kind}. It must be 0 or more.")
    setting = _hold(equations, values | supplied, held, set(supplied))
    # An input that `do` sets is held against events too.
    eventful = {name for event in equations.events for name in event.assignments}
    pinned = {
        name for name in eventful & inputs & given.keys() if form_of(actions[name]) != "Initial"
    }
    return replace(setting, held=setting.held | pinned)


def _check_name(equations: Equations, name: str, form: str, is_species: bool) -> None:
    if name in equations.outputs:
        sources = listing(filter(None, equations.reads(equations.outputs[name])))
        raise SymscmError(
            f"{name} is computed by a rule from {sources}. Intervene on those."
            if sources
            else f"{name} is fixed by a rule or as a stoichiometry. Change it in the model."
        )
    if name not in equations.values:
        raise unknown_name(name, "species or parameter", equations.values)
    if form == "Scale" and name in equations.changing:
        raise SymscmError(
            f"Scale applies to parameters and inputs, and {name} changes. Scale a rate."
        )
    if form not in ("Hold", "Scale") and not is_species:
        raise SymscmError(f"{form} applies to species, and {name} is a parameter. Give a number.")


def _number(name: str, value: Any) -> Array:
    try:
        number = floats(math.nan if isinstance(value, str) else value)
    except (TypeError, ValueError):
        number = floats(math.nan)
    if not np.isfinite(plain(number)).all():
        raise SymscmError(f"do makes {name} {value!r}. It must be a finite number.")
    return number


def _hold(
    equations: Equations, values: dict[str, Array], held: dict[str, Array], supplied: set[str]
) -> Setting:
    frozen, pushed = {*held, *supplied}, set()
    for weights in equations.conserved:
        for name in held.keys() & weights.keys() if supplied.isdisjoint(weights) else ():
            raise SymscmError(
                f"{name} is conserved with {listing(s for s in weights if s != name)}, so holding "
                "it has no single meaning. Use Target(x, via=rate) to reach x by changing a rate, "
                "Initial(x) to start from x, or Reservoir(x) to supply it from outside."
            )
    for pool in equations.pools:
        inside = [name for name in pool if name in held]
        if inside and supplied.isdisjoint(pool):
            others = [name for name in pool if name not in held]
            total = sum(values[name] for name in pool)
            rest = _difference(total, sum(held[name] for name in inside))
            slack = 1e-9 * plain(total)
            if (plain(rest) < -slack).any() or (not others and (plain(rest) > slack).any()):
                raise SymscmError(
                    f"do holds {listing(inside)} {'above' if others else 'away from'} the total of "
                    f"{listing(pool)}, {plain(total).min():g}. Change the total with Initial."
                )
            values |= _share(maximum(rest, 0), others, values)
            if len(others) > 1:
                pushed.update(inside)
            else:
                frozen.update(others)
    return Setting(values | held, frozenset(frozen), frozenset(pushed), frozenset(supplied))


def _difference(first: Array, second: Array) -> Array:
    return floats(first, second) - floats(second, first)


def _share(amount: Array, names: Sequence[str], values: Mapping[str, Array]) -> dict[str, Array]:
    """Deal an amount out in proportion to the present ones, in whole molecules if it is whole."""
    shares = {}
    present = sum(values[name] for name in names)
    for name in names[:-1]:
        share = amount * floats(values[name] / where(present > 0, present, 1), amount)
        shares[name] = where(amount == floor(amount), floor(share), share)
    return shares | {name: amount - sum(shares.values()) for name in names[-1:]}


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
        if name in setting.held and name not in setting.pushed:
            continue
        counts[name] = floor(amount + 0.5)
        wrong = abs(counts[name] - amount) > 1e-9 * amount
        if equations.molecules_per_unit != 1:
            wrong = wrong & (
                (sizes.get(name, math.inf) < 10) | (counts[name] == 0) & (name not in first_order)
            )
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
        return reached.item() - float(_number(name, targets[name].value))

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
