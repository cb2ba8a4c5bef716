"""What a fit estimates, and the coordinates in which it searches."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import sympy

from symscm.inference.data import Cells
from symscm.network import Network
from symscm.network.algebra import evaluate, slope
from symscm.runtime.errors import SymscmError, unknown_name

MOST_UNKNOWNS = 300
PRIOR_SD = 2.5  # of each coordinate, around its starting value: a factor of 12
STEP = 1e-4  # of central differences, in the coordinates
SIGN_MARK = 1e-9  # a value too small to matter, but for its sign
OFF_ZERO = 0.1  # where the search begins for a start of 0, at which other rates may not matter


@dataclass(frozen=True)
class Scaling:
    """A value is exp(coordinate), or with a ``unit`` it is unit * sinh(coordinate).

    The second is linear around 0, and logarithmic far from it. Only with ``signed`` may it pass 0.
    """

    unit: float | None = None
    signed: bool = False

    @property
    def lowest(self) -> float:
        """The least coordinate. It leaves room for a central difference."""
        return -np.inf if self.unit is None or self.signed else 2 * STEP

    def value(self, coordinate: Any) -> Any:
        if self.unit is None:
            return np.exp(coordinate)
        return self.unit * np.sinh(coordinate if self.signed else abs(coordinate))

    def reported(self, coordinates: np.ndarray) -> np.ndarray:
        """Values, of which those at or past the bound are 0."""
        return np.where(coordinates > self.lowest * (1 + STEP), self.value(coordinates), 0.0)

    def coordinate(self, value: Any) -> Any:
        return np.log(value) if self.unit is None else np.arcsinh(value / self.unit)

    def derivative(self, value: Any) -> Any:
        """Of the value by the coordinate."""
        return value if self.unit is None else np.hypot(self.unit, value)


@dataclass(frozen=True)
class Unknown:
    """A parameter, or the scale or the noise of a measurement."""

    name: str
    start: float
    scaling: Scaling = Scaling()


@dataclass(frozen=True, eq=False)
class Unknowns:
    """A *point* is an array with the coordinate of each unknown along its last axis."""

    parameters: tuple[Unknown, ...]
    of_measurements: tuple[Unknown, ...] = ()

    @cached_property
    def all(self) -> tuple[Unknown, ...]:
        return self.parameters + self.of_measurements

    @cached_property
    def names(self) -> list[str]:
        return [unknown.name for unknown in self.all]

    @cached_property
    def prior_mean(self) -> np.ndarray:
        return self.point({unknown.name: unknown.start for unknown in self.all})

    @cached_property
    def lowest(self) -> np.ndarray:
        return np.array([unknown.scaling.lowest for unknown in self.all])

    @cached_property
    def first(self) -> np.ndarray:
        """The point at which a search begins."""
        return np.where([unknown.start == 0 for unknown in self.all], OFF_ZERO, self.prior_mean)

    def point(self, values: Mapping[str, float]) -> np.ndarray:
        return np.array([each.scaling.coordinate(values[each.name]) for each in self.all])

    def value(self, name: str, points: np.ndarray) -> Any:
        """From (..., unknown) to (...)."""
        at = self.names.index(name)
        return self.all[at].scaling.value(points[..., at])

    def rates(self, points: np.ndarray) -> dict[str, Any]:
        """The value of each of the network's parameters, by name."""
        own = enumerate(self.parameters)
        return {each.name: each.scaling.value(points[..., at]) for at, each in own}

    def with_signs_free(self, names: Iterable[str]) -> Unknowns:
        freed = set(names)
        parameters = (
            replace(each, scaling=Scaling(each.start, True)) if each.name in freed else each
            for each in self.parameters
        )
        return replace(self, parameters=tuple(parameters))


def around(point: np.ndarray) -> np.ndarray:
    """The point, then a step up and a step down each coordinate, as (1 + 2 * unknown, unknown)."""
    steps = STEP * np.eye(len(point))
    return np.concatenate([point[None], point + steps, point - steps])


def differences(values: np.ndarray) -> np.ndarray:
    """From values at ``around(point)`` to their derivatives, as (unknown, ...)."""
    up, down = np.split(values[1:], 2)
    return (up - down) / (2 * STEP)


def free_parameters(network: Network, cells: Cells, free: Sequence[Any] | None) -> Unknowns:
    """The parameters named, or by default all that the rate laws read and the data do not set."""
    symbols = {symbol.name: symbol for symbol in network.parameters}
    names = _default_names(network, cells) if free is None else list(dict.fromkeys(map(str, free)))
    for name in names:
        if name not in symbols:
            raise unknown_name(name, "parameter", symbols)
    if len(names) > MOST_UNKNOWNS:
        raise SymscmError(
            f"{len(names)} rates are free, and the limit is {MOST_UNKNOWNS}. Name fewer in free=."
        )
    parameters = []
    for name in names:
        start, scaling = network.values[symbols[name]], Scaling()
        if start < 0:
            scaling = Scaling(-start, signed=True)
        elif start == 0:
            unit = _natural_size(network, symbols[name], cells)
            scaling = Scaling(unit, may_be_negative(network, cells, name))
        parameters.append(Unknown(name, start, scaling))
    return Unknowns(tuple(parameters))


def _default_names(network: Network, cells: Cells) -> list[str]:
    """A parameter of 0 that some rows set is a treatment, which the other rows did not get."""
    not_positive = [s for s, x in network.parameters.items() if not x.free_symbols and x <= 0]
    rates = network.with_parameters(dict.fromkeys(not_positive, 1)).rates
    names = []
    for symbol in rates:
        is_set = [symbol.name in condition for condition in cells.conditions]
        if not (any(is_set) if network.values[symbol] == 0 else all(is_set)):
            names.append(symbol.name)
    return names


def may_be_negative(network: Network, cells: Cells, name: str) -> bool:
    """Whether the parameter is an exponent, or the slope of a rate that has a constant term.

    A factor of a rate, a basal rate and a half-saturation constant may not be negative.
    """
    (symbol,) = (symbol for symbol in network.parameters if symbol.name == name)
    set_by_data = {name for condition in cells.conditions for name in condition} - {name}
    variables = {*network.species, *(s for s in network.parameters if s.name in set_by_data)}

    def allowed(formula: sympy.Basic) -> bool:
        if formula == symbol:
            return False
        if isinstance(formula, sympy.exp) or formula.is_Relational:
            return True
        parts = [formula.base] if formula.is_Pow else list(formula.args)
        constant = [part for part in parts if variables.isdisjoint(part.free_symbols)]
        if formula.is_Add and constant:
            parts = [part for part in parts if part in constant or part.has(sympy.Add, sympy.Pow)]
        return all(allowed(part) for part in parts if part.has(symbol))

    defined = [*network.species.values(), *network.parameters.values()]
    laws = [step.rate for step in network.steps if not step.continuous]
    if not all(allowed(formula) for formula in (*laws, *defined)):
        return False
    # The sign of a term decides which direction of a reversible reaction it belongs to.
    flipped = network.with_parameters({name: -SIGN_MARK})
    return [step.rate for step in flipped.steps] == [step.rate for step in network.steps]


def allowing_signs(network: Network, unknowns: Unknowns) -> Network:
    """A copy that accepts negative values for the signed unknowns, since it has them itself."""
    values = {symbol.name: value for symbol, value in network.values.items()}
    signed = [each.name for each in unknowns.parameters if each.scaling.signed]
    marks = {name: -SIGN_MARK for name in signed if values[name] >= 0}
    return network.with_parameters(marks) if marks else network


def _natural_size(network: Network, symbol: sympy.Symbol, cells: Cells) -> float:
    """The value at which a parameter would change a rate by as much as its pool turns over."""
    typical = network.values | {s: network.values[s] or 1.0 for s in network.species}
    seen = cells.typical_values()
    typical |= {s: seen[s.name] for s in typical if seen.get(s.name) and s != symbol}
    sizes = []
    for pool in network.pools:
        for reaction in (r for r in pool.reactions if r.rate.has(symbol)):
            try:
                flux = max(abs(evaluate(r.rate, typical, "A rate")) for r in pool.reactions)
                leverage = abs(evaluate(slope(reaction.rate, symbol), typical, "A rate"))
            except SymscmError:  # the law is singular while the parameter is 0
                continue
            if flux and leverage:
                sizes.append(flux / leverage)
    return min(sizes, default=1.0)
