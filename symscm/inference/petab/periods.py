"""The periods of PEtab's experiments, in a form that is quick to evaluate and to differentiate."""

from __future__ import annotations

import functools
import graphlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy

from symscm.inference.means.duals import Differentiable, Dual, Parameters
from symscm.inference.means.paths import State
from symscm.inference.means.tracing import differentiable
from symscm.io.petab.problem import Earlier, Period
from symscm.network import Network
from symscm.network.algebra import by_name, evaluate
from symscm.queries.modules import equations_of
from symscm.runtime.equations import Equations
from symscm.runtime.errors import SymscmError, listing

Assignment = tuple[int, Differentiable]  # its inputs are (whether it is Earlier, a place)


@dataclass(frozen=True, eq=False)
class CompiledPeriod:
    """Places are those of ``Equations.values``.

    Attributes:
        numbers: Every value that rests on no parameter; or None to go on from the period before.
        taken: The parameters whose values are taken as they are.
        places: Where those go.
        assignments: What is then computed, in order.
    """

    time: float
    numbers: np.ndarray | None
    taken: Sequence[str]
    places: Sequence[int]
    assignments: Sequence[Assignment]
    equations: Equations

    precedes_events = True

    def begun(self, parameters: Parameters, before: State | None) -> State:
        earlier = None if before is None else before.values.at(0)
        if self.numbers is None:
            assert earlier is not None
            now = Dual(earlier.value.copy(), earlier.tangent.copy())
        else:
            now = Dual(self.numbers.copy(), np.zeros((len(self.numbers), parameters.directions)))
            now.value[self.places], now.tangent[self.places] = parameters.taken(self.taken)

        def look_up(name: Any) -> Dual:
            is_earlier, place = name
            return (earlier if earlier and is_earlier else now).at(place)

        for place, formula in self.assignments:
            now.value[place], now.tangent[place] = formula(look_up, parameters.directions)
        if not np.isfinite(now.value).all():
            at = np.isfinite(now.value).argmin()
            raise SymscmError(
                f"{list(self.equations.values)[at]} is {now.value[at]} at time {self.time:g}. "
                "Correct its formula, or the values that it reads."
            )
        return State(now.at(None))


class Compiler:
    """Call it with a Period. Equal ones give the same result, so their experiments share the work.

    Args:
        network: Whose definitions a period begins from.
        parameters: The names in the parameter table.
    """

    def __init__(self, network: Network, parameters: Collection[str]) -> None:
        self.network, self.equations = network, equations_of(network)
        self.place = {name: at for at, name in enumerate(self.equations.values)}
        self.parameters = [sympy.Symbol(name) for name in parameters if name in self.place]
        self._formula = functools.cache(self._differentiable)
        self._period = functools.cache(self._compiled)

    def __call__(self, period: Period) -> CompiledPeriod:
        return self._period(period)

    def _differentiable(self, formula: sympy.Expr) -> Differentiable:
        return differentiable(formula, lambda s: (isinstance(s, Earlier), self.place[s.name]))

    def _compiled(self, period: Period) -> CompiledPeriod:
        numbers = None
        taken: dict[sympy.Symbol, sympy.Symbol] = {}
        computed: list[tuple[sympy.Symbol, sympy.Expr]] = []
        if period.definitions is not None:
            known, taken, computed = self._start({s: x for s, x in period.definitions if x != s})
            numbers = np.zeros(len(self.place))
            numbers[[self.place[symbol.name] for symbol in known]] = list(known.values())
        assignments = [*computed, *period.assignments]
        return CompiledPeriod(
            period.time,
            numbers,
            [source.name for source in taken.values()],
            [self.place[target.name] for target in taken],
            [(self.place[target.name], self._formula(formula)) for target, formula in assignments],
            self.equations,
        )

    def _start(self, own: dict[sympy.Symbol, sympy.Expr]) -> tuple[dict, dict, list]:
        """The values that are numbers, those that are a parameter's, and the formulas of the rest."""
        taken = {symbol: symbol for symbol in self.parameters if symbol not in own}
        formulas = {**self.network.parameters, **self.network.species, **own}
        needs = {s: [] if s in taken else by_name(x.free_symbols) for s, x in formulas.items()}
        try:
            order = list(graphlib.TopologicalSorter(needs).static_order())
        except graphlib.CycleError as cycle:
            raise SymscmError(
                f"At the start of an experiment, {listing(cycle.args[1][1:])} would be defined from "
                "itself. Set it from the parameter table."
            ) from None
        known: dict[sympy.Symbol, float] = {}
        computed = []
        for symbol in (symbol for symbol in order if symbol not in taken):
            formula = formulas[symbol]
            if formula in taken:
                taken[symbol] = taken[formula]
            elif all(source in known for source in needs[symbol]):
                known[symbol] = evaluate(formula, known, f"The value of {symbol}")
            else:
                computed.append((symbol, formula))
        return known, taken, computed
