"""What each form of ``do`` means. Every query and both generated modules share this."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from symscm.runtime.arrays import Array, floats, floor, maximum, plain, where
from symscm.runtime.equations import CLOCK, Equations
from symscm.runtime.errors import SymscmError, listing, unknown_name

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
        value = finite_number(name, value_of(action))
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
            values[name] = finite_number(name, equations.apply(default, values))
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
    pinned = {k for k in eventful & inputs & given.keys() if form_of(actions[k]) != "Initial"}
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


def finite_number(name: str, value: Any) -> Array:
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
