"""The forms that an entry of ``do`` can take. A plain number sets or holds what it names."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from ..arrays import Array, floats, plain
from ..errors import SymscmError

Do = Mapping[Any, Any]  # as the user gives it: by name or by SymPy symbol
Actions = dict[str, Any]  # by name, with the forms of this module


@dataclass(frozen=True)
class Form:
    """An action other than a plain value. ``keyword`` is its option on the command line."""

    keyword: ClassVar[str]
    value: Array


@dataclass(frozen=True)
class Target(Form):
    """Change the parameter ``via`` until the species' deterministic equilibrium is ``value``."""

    keyword = "target"
    via: str


class Initial(Form):
    """Start the species from another amount, and so change the totals that it is part of."""

    keyword = "initial"


class Reservoir(Form):
    """Hold the species as an outside supply would, giving up its conservation."""

    keyword = "reservoir"


class Scale(Form):
    """Multiply a parameter or an input by a factor, as an inhibitor does."""

    keyword = "scale"


FORMS = {form.keyword: form for form in (Target, Initial, Reservoir, Scale)}


def by_names(do: Do | None) -> Actions:
    """``do`` by name. Forms from the library or from another generated package become our own."""
    if do is None:
        return {}
    if not hasattr(do, "items"):
        raise SymscmError(f"do is {do!r}. Give a dict, such as {{'K3': 25}}.")
    return {str(name): _own(action) for name, action in do.items()}


def _own(action: Any) -> Any:
    form = FORMS.get(getattr(action, "keyword", ""))
    return form(**vars(action)) if form else action


def value_of(action: Any) -> Any:
    return action.value if isinstance(action, Form) else action


def with_value(action: Any, value: Any) -> Any:
    """The same form of action, with another value."""
    return replace(action, value=value) if isinstance(action, Form) else value


def single_valued(actions: Actions) -> Actions:
    """The actions with plain floats as values, or a refusal. None, which lifts an entry, stays."""
    single = dict(actions)
    for name, action in actions.items():
        if action is not None:
            value = plain(finite_number(name, value_of(action)))
            if value.size != 1:
                raise SymscmError(
                    f"do gives {name} several values. It must be one finite number here; "
                    "simulate and sweep take more."
                )
            single[name] = with_value(action, value.item())
    return single


def finite_number(name: str, value: Any) -> Array:
    """The value that ``do`` gives to ``name`` in double precision, or a refusal."""
    try:
        number = floats(math.nan if isinstance(value, str) else value)
    except (TypeError, ValueError):
        number = floats(math.nan)
    if not np.isfinite(plain(number)).all():
        raise SymscmError(f"do makes {name} {value!r}. It must be a finite number.")
    return number
