"""From a network's values to the Parameters of pyro_model.py, and back."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

from torch import Tensor

from ..equations import Equations
from .assignments import tensor
from .totals import Amounts, dependents, total_of


class ParameterMap:
    """What each attribute of a ``Parameters`` stands for.

    Args:
        equations: The network.
        defaults: DEFAULTS of pyro_model.py. Its fields are numbers, and its properties formulas.
        totals: The attribute for each conserved total, under the species that follows from it.
        fields: The attribute for each parameter that Python needs another name for.
        cvs: The attribute for each factor's coefficient of variation.
    """

    def __init__(
        self,
        equations: Equations,
        defaults: Any,
        totals: Mapping[str, str],
        fields: Mapping[str, str],
        cvs: Mapping[str, str],
    ) -> None:
        self.equations, self.defaults, self.cvs = equations, defaults, cvs
        changing = set(equations.changing)
        attributes = {name: fields.get(name, name) for name in equations.values}
        # A dependent species stands for its total.
        self.attributes = {
            name: attribute
            for name, attribute in attributes.items()
            if name not in changing and hasattr(defaults, attribute)
        } | dict(totals)
        self.numbers = {each.name for each in dataclasses.fields(defaults)}
        self.weights = dependents(equations)

    def value(self, name: str, values: Mapping[str, Any]) -> Any:
        """Of the attribute that stands for ``name``, according to a network's values."""
        return total_of(self.weights[name], values) if name in self.weights else values[name]

    def parameters(
        self, values: Amounts, cvs: Mapping[str, float], own: Collection[str] = ()
    ) -> Any:
        """The Parameters that have these values. Properties that are named in ``own`` stay formulas."""
        wanted = {
            attribute: self.value(name, values) for name, attribute in self.attributes.items()
        }
        numbers = {name: tensor(value) for name, value in vars(self.defaults).items()}
        numbers |= {name: value for name, value in wanted.items() if name in self.numbers}
        numbers |= {attribute: tensor(cvs[name]) for name, attribute in self.cvs.items()}
        p = type(self.defaults)(**numbers)
        overridden = {
            name: value
            for name, value in wanted.items()
            if name not in self.numbers and name not in own and _differs(getattr(p, name), value)
        }
        return type(type(p).__name__, (type(p),), overridden)(**numbers) if overridden else p

    def with_inputs(self, p: Any, amounts: Amounts) -> Any:
        """The Parameters with other values of some inputs."""
        given = {self.attributes[name]: x for name, x in amounts.items() if name in self.attributes}
        formulas = {name: given.pop(name) for name in given.keys() - self.numbers}
        kind = type(type(p).__name__, (type(p),), formulas) if formulas else type(p)
        return kind(**(vars(p) | given))

    def varies(self, name: str) -> bool:
        """Whether the attribute that stands for ``name`` differs between cells."""
        return not self.equations.varied.isdisjoint(self.weights.get(name, [name]))

    def values(self, p: Any) -> Amounts:
        """Each parameter, input and total of ``p``, by the network's names."""
        return {name: tensor(getattr(p, attribute)) for name, attribute in self.attributes.items()}


def _differs(formula: Any, value: Tensor) -> bool:
    return value.requires_grad or not bool((tensor(formula) == value).all())
