"""What has been edited in a generated package, so that no answer mixes old and new.

A record, written with the package, has the numbers of both files and a digest of each definition.
The library's own runtime has no record, and there nothing counts as edited.
"""

import functools
import json
from collections.abc import Container
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from ..equations import Equations
from ..errors import SymscmError, listing
from .included.digests import combined, digest

if TYPE_CHECKING:
    from .parameters import ParameterMap

RECORD = "generated.json"  # in the folder of the runtime
REGENERATE = "make the change in the network, and generate the package again"

_PATH = Path(__file__).parents[1] / RECORD
_RECORD = json.loads(_PATH.read_text("utf-8")) if _PATH.exists() else None


@functools.lru_cache(maxsize=8)
def network_record(equations: Equations) -> dict[str, Any]:
    """The part of the record that describes gillespie.py."""

    def arithmetic(law: Any) -> str:
        return repr(equations.formula(law))

    steps = [(reaction.name, reaction.change, reaction.needs) for reaction in equations.reactions]
    structure = [equations.species, equations.inputs, equations.totals, steps]
    return {
        "structure": combined(json.dumps(structure, default=arithmetic)),
        "propensities": {r.name: combined(arithmetic(r.rate)) for r in equations.reactions},
        "values": {name: x for name, x in equations.values.items() if not callable(x)},
    }


def check_propensities(equations: Equations, species: Container[str], derived: str) -> None:
    """Refuse what was ``derived`` for these species, if their reactions have been edited since."""
    if _RECORD is None or (now := network_record(equations)) == _RECORD["network"]:
        return
    remedy = f"Use method='auto' of scm.py, which follows the edit, or {REGENERATE}."
    if now["structure"] != _RECORD["network"]["structure"]:
        raise SymscmError(
            f"The species or the stoichiometry in gillespie.py were edited, so pyro_model.py is "
            f"stale. {remedy}"
        )
    edited = dict(now["propensities"].items() - _RECORD["network"]["propensities"].items())
    for reaction in equations.reactions:
        stale = [name for name in reaction.change if name in species]
        if stale and reaction.name in edited:
            raise SymscmError(
                f"The propensity of reaction {reaction.name} in gillespie.py was edited, so {derived} "
                f"in pyro_model.py is stale for {listing(stale)}. {remedy}"
            )


class Edits:
    """The edits of pyro_model.py, which is ``module``. ``equations`` are those of gillespie.py."""

    def __init__(self, equations: Equations, module: ModuleType) -> None:
        self.equations, self.module = equations, module
        self.mechanisms()  # now, while the file on disk is the one that was imported

    def mechanisms(self) -> list[str]:
        """The functions and properties that are not as they were generated."""
        edited = []
        for name, original in _RECORD["mechanisms"].items() if _RECORD else ():
            found = getattr(self.module, name, None)
            found = found or getattr(getattr(self.module.Parameters, name, None), "fget", None)
            if not callable(found) or digest(found) != original:
                edited.append(name)
        return edited

    def check_reactions_are_current(self, method: str) -> None:
        """Refuse a method that works from the reactions, once a mechanism has left them behind."""
        if edited := self.mechanisms():
            raise SymscmError(
                f"{listing(edited)} in pyro_model.py was edited, so the reactions of gillespie.py are "
                f"stale, and method={method!r} works from those. Use method='quantile' or 'gaussian', "
                f"which follow the edit, or {REGENERATE}."
            )

    def with_edited_defaults(self, names: "ParameterMap") -> Equations:
        """The network, with the numbers that were edited in Parameters."""
        if _RECORD is None:
            return self.equations
        values: dict[str, Any] = dict(self.equations.values)
        defaults = vars(self.module.DEFAULTS)
        for name, attribute in names.attributes.items():
            original = _RECORD["defaults"].get(attribute)
            if original is None or (default := defaults.get(attribute, original)) == original:
                continue
            if name in self.equations.set_by_events:
                raise SymscmError(
                    f"{attribute} was edited in pyro_model.py, and an event of gillespie.py sets it. "
                    f"Undo that, {REGENERATE}."
                )
            present = names.value(name, values)
            if present not in (names.value(name, _RECORD["network"]["values"]), default):
                raise SymscmError(
                    f"{attribute} was edited to {default:g} in pyro_model.py, and to another value "
                    "in gillespie.py. Make them agree."
                )
            if name not in names.weights:
                values[name] = float(default)
            elif (rest := values[name] + float(default) - present) >= 0:
                values[name] = rest  # the last species of a total takes up the change
            else:
                raise SymscmError(
                    f"{attribute} was edited in pyro_model.py to less than the initial amounts in "
                    "gillespie.py allow. Edit those instead."
                )
        unchanged = values == self.equations.values
        return self.equations if unchanged else replace(self.equations, values=values)
