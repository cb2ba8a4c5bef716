"""A network as the solver sees it: smooth fluxes, switches and events, all as expressions.

Inputs are named as in the network. Beside those there are ("mode", n), ("constant", n),
("resolution", name), and for sensitivities ("tangent", name): the derivative of that value in the
direction of the lane.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...arrays import where
from ...equations import CLOCK, Equations, Event, Reaction
from ...expressions import Expression, Formula, variable
from .rewriting import inputs, partial, smooth_at_zero, with_constants_apart
from .switches import Switches


@dataclass(frozen=True)
class Structure:
    """All that decides the machine code. Networks that differ only in their values share it."""

    changing: tuple[str, ...]
    fixed: tuple[str, ...]  # the parameters and inputs
    reactions: tuple[Reaction, ...]  # with formulas for laws, and pairs for mappings
    events: tuple[Event, ...]  # likewise
    holds: bool = False  # whether any species is held; which ones is left to run time
    pushed: tuple[str, ...] = ()
    sensitivities: bool = False

    @staticmethod
    def of(equations: Equations) -> "Structure":
        def data(law: Any) -> Any:
            return equations.formula(law) if callable(law) else law

        def pairs(laws: Mapping[str, Any]) -> Any:
            return tuple((name, data(law)) for name, law in laws.items())

        changing = dict.fromkeys(equations.changing)
        reactions = (
            Reaction(r.name, pairs(r.change), data(r.rate), (), r.continuous)  # type: ignore[arg-type]
            for r in equations.reactions
        )
        events = (
            Event._make(map(data, event._replace(assignments=pairs(event.assignments))))
            for event in equations.events
        )
        fixed = (name for name in equations.values if name not in changing)
        return Structure(tuple(changing), tuple(fixed), tuple(reactions), tuple(events))


class Flux(NamedTuple):
    """A term of the drift."""

    rate: Any
    change: Mapping[Hashable, float]


class EventLaws(NamedTuple):
    trigger: Any
    delay: Any
    priority: Any
    assignments: Mapping[Hashable, Any]


def tangent_of(name: Hashable) -> Hashable:
    return ("tangent", name)


class System:
    """The expressions that the routines compute.

    Attributes:
        variables: The changing species, and then their tangents.
        values: The variables, and then the parameters, the inputs and their tangents.
        amounts: The variables that count molecules, and so should not be negative.
        fluxes: The terms of the drift of the changing species.
        tangent_fluxes: The terms of the drift of their tangents.
        constants: What each ("constant", n) stands for.
    """

    def __init__(self, structure: Structure) -> None:
        self.primal: list[Hashable] = list(structure.changing)
        self.moving = {CLOCK, *self.primal}
        self.constants: list[Expression] = []
        self._constant_numbers: dict[Formula, int] = {}
        switches = Switches(self.moving)
        fluxes = _fluxes(structure)
        continuous = {name for r in structure.reactions if r.continuous for name in dict(r.change)}
        self.amounts = set(self.primal) - continuous
        rates = switches.frozen([flux.rate for flux in fluxes])
        rates = smooth_at_zero(rates, self.amounts)
        rates = with_constants_apart(rates, self.moving, self._constant)
        self.fluxes = [Flux(rate, flux.change) for rate, flux in zip(rates, fluxes, strict=True)]
        triggers = switches.frozen([_expression(event.trigger) for event in structure.events])
        self.events = [
            EventLaws(
                trigger,
                0.0 if event.delay is None else _expression(event.delay),
                -np.inf if event.priority is None else _expression(event.priority),
                {name: _expression(law) for name, law in dict(event.assignments).items()},
            )
            for event, trigger in zip(structure.events, triggers, strict=True)
        ]
        self.switches = switches.found
        self.variables: list[Hashable] = list(self.primal)
        fixed: list[Hashable] = list(structure.fixed)
        self.tangent_fluxes: list[Flux] = []
        if structure.sensitivities:
            self.variables += map(tangent_of, self.primal)
            fixed += map(tangent_of, structure.fixed)
            self._add_tangents()
        self.values = self.variables + fixed

    def tangent(self, value: Any, at_a_fixed_time: bool = False) -> Any:
        """The derivative of an expression in the direction of the lane."""
        total: Any = 0.0
        for name in inputs(value):
            if isinstance(name, str) and not (at_a_fixed_time and name == CLOCK):
                total = plus(total, partial(value, name) * variable(tangent_of(name)))
            elif isinstance(name, tuple) and name[0] == "constant":
                own = self._constant(self.tangent(self.constants[name[1]]))
                total = plus(total, partial(value, name) * own)
        return total

    def _add_tangents(self) -> None:
        for rate, change in self.fluxes:
            of_tangents = {tangent_of(name): step for name, step in change.items()}
            self.tangent_fluxes.append(Flux(self.tangent(rate, at_a_fixed_time=True), of_tangents))
        for at, event in enumerate(self.events):
            more = {tangent_of(name): self.tangent(law) for name, law in event.assignments.items()}
            self.events[at] = event._replace(assignments={**event.assignments, **more})

    def _constant(self, value: Any) -> Any:
        if not isinstance(value, Expression):
            return value
        number = self._constant_numbers.setdefault(Formula.of(value), len(self.constants))
        if number == len(self.constants):
            self.constants.append(value)
        return variable(("constant", number))


def plus(total: Any, term: Any, weight: float = 1.0) -> Any:
    """total + weight * term, in as few operations as may be."""
    if not isinstance(total, Expression) and total == 0:
        return term if weight == 1 else weight * term
    if weight == -1:
        return total - term
    return total + (term if weight == 1 else weight * term)


def sums(fluxes: Iterable[Flux]) -> dict[Any, Any]:
    """For each thing that the fluxes change, the sum of their terms."""
    totals: dict[Any, Any] = {}
    for rate, change in fluxes:
        for name, step in change.items():
            totals[name] = plus(totals.get(name, 0.0), rate, step)
    return totals


def _expression(law: Any, at_one: str | None = None) -> Any:
    """A formula as a number or an expression of one, in which a condition is 0 or 1."""
    value = law.expression(lambda name: np.float64(1) if name == at_one else variable(name))
    if not isinstance(value, Expression):
        return float(value)
    return where(value, 1.0, 0.0) if value.kind == "bool" else value


def _fluxes(structure: Structure) -> list[Flux]:
    rates = [_expression(reaction.rate) for reaction in structure.reactions]
    if structure.pushed:
        rates = _pushed_rates(structure.reactions, rates, structure.pushed)
    fluxes = []
    for reaction, rate in zip(structure.reactions, rates, strict=True):
        steps = dict(reaction.change).items()
        fluxes.append(Flux(rate, {name: float(n) for name, n in steps if not callable(n)}))
        fluxes += [Flux(rate * _expression(n), {name: 1.0}) for name, n in steps if callable(n)]
    return fluxes


def _pushed_rates(
    reactions: Sequence[Reaction], rates: list[Any], pushed: Sequence[str]
) -> list[Any]:
    """Whatever enters a pushed state leaves at once, by its exits in their usual proportions.

    A state with no open exit lets nothing in. This is ``Kinetics.flow``'s rule, as expressions.
    """
    steps = {state: [dict(r.change).get(state, 0) for r in reactions] for state in pushed}
    exits = {
        state: {at: _expression(reactions[at].rate, state) for at, n in enumerate(own) if n < 0}
        for state, own in steps.items()
    }
    rates = list(rates)
    closed = {state: sum(exits[state].values()) == 0 for state in pushed}
    for state, own in steps.items():
        for at in (at for at, step in enumerate(own) if step > 0):
            rates[at] = where(closed[state], 0.0, rates[at])
            for each in (each for each in exits.values() if at in each):
                each[at] = where(closed[state], 0.0, each[at])
    for each in exits.values():
        for at in each:
            rates[at] = 0.0
    # Each pushed state has the occupancy at which as much leaves it as enters.
    rows = [
        [
            *(sum(-own[at] * rate for at, rate in exits[other].items()) for other in pushed),
            sum(step * rate for step, rate in zip(own, rates, strict=True) if step),
        ]
        for own in steps.values()
    ]
    for state, occupancy in zip(pushed, _solution(rows), strict=True):
        for at, rate in exits[state].items():
            rates[at] = rate * occupancy
    return rates


def _solution(rows: list[list[Any]]) -> list[Any]:
    """Gauss-Jordan elimination of a diagonally dominant system. What it leaves open is 0."""
    for at, row in enumerate(rows):
        pivot = row[at] + np.float64(0)
        inverse = where(pivot == 0, 0.0, 1 / where(pivot == 0, 1.0, pivot))
        row[:] = [entry * inverse for entry in row]
        for other in rows:
            if other is not row:
                other[:] = [entry - other[at] * own for entry, own in zip(other, row, strict=True)]
    return [row[-1] for row in rows]
