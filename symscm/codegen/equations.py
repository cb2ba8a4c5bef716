"""What the tables of a generated file hold, worked out from the Network alone."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import sympy
from sympy.core.relational import Relational

from symscm.codegen.printer import PythonPrinter, identifier
from symscm.network import TIME, Network, Reaction
from symscm.network.algebra import ZERO, fresh_name, linear_slope, never_negative, stops_below
from symscm.network.reversible import stops_at_a_total


def equation_tables(network: Network, printer: PythonPrinter) -> dict[str, Any]:
    """The context of gillespie.py.j2."""
    changing = set(network.changing)
    functions: set[str] = set()
    reactions = [
        {
            "name": step.name,
            "function": _function_name(step, functions),
            "scheme": _scheme(step, printer),
            "change": {s.name: count for s, count in step.change.items() if s in changing},
            "rate": _time_alone(_propensity(step, network)),
            "needs": _needs(step, changing),
            "continuous": step.continuous,
        }
        for step in network.steps
        if not changing.isdisjoint(step.change)
    ]
    cell = network.one_cell
    formulas = {**cell.parameters, **cell.species}
    numbers = {s: cell.values[s] for s in formulas if not formulas[s].free_symbols}
    return {
        "printer": printer,
        "network": network,
        "species": [s.name for s in network.species],
        "inputs": [s.name for s in network.inputs],
        "numbers": numbers,
        "defined": {s: formulas[s] for s in cell.values if s not in numbers},
        "rate_constants": [s.name for s in _rate_constants(network)],
        "pools": [
            [s.name for s in pool.species] for pool in network.pools if pool.is_closed_first_order
        ],
        "conserved": [
            {s.name: total.coeff(s) for s in pool.species if total.has(s)}
            for pool in network.pools
            if not pool.is_closed_first_order
            for total in pool.conservation.values()
        ],
        "reactions": reactions,
        "events": [(event, _time_alone(event.trigger)) for event in network.events],
        "variation": {factor.name: factor.cv for factor in network.variation},
        "structural": {symbol.name: number for symbol, number in network.structural.items()},
    }


def _propensity(step: Reaction, network: Network) -> sympy.Expr:
    """The rate. A cell's own T is no whole number, so its a*(T - Y) is kept from turning negative."""
    if step.continuous or not network.variation:
        return step.rate
    differences = (part for part in step.rate.atoms(sympy.Add) if not never_negative(part, ()))
    changing = set(network.changing)
    constants = {symbol for part in differences for symbol in part.free_symbols} - changing
    if constants & network.varied and stops_at_a_total(
        step, network.steps, changing, network.values
    ):
        return sympy.Max(step.rate, 0, evaluate=False)
    return step.rate


def _function_name(step: Reaction, taken: set[str]) -> str:
    """A name for the step's law, which is added to those ``taken``."""
    wanted = f"propensity_{step.name}"
    if step.continuous:
        wanted = f"derivative_of_{next(iter(step.change)).name}"
    taken.add(name := fresh_name(identifier(wanted), taken))
    return name


def _scheme(step: Reaction, printer: PythonPrinter) -> str:
    """The step in a line. It has only identifiers, so no name can end the docstring that holds it."""

    def term(species: sympy.Symbol, count: sympy.Expr) -> str:
        name = printer.identifiers[species.name]
        if count == 1:
            return name
        return f"{float(count):g} {name}" if count.is_Number else f"some {name}"

    left, right = (
        " + ".join(term(*entry) for entry in side.items())
        for side in (step.reactants, step.products)
    )
    if step.continuous:
        return f"How fast {right} changes. It is continuous, and has no noise."
    return f"{left or 'nothing'} -> {right or 'nothing'}"


def _needs(reaction: Reaction, changing: Collection[sympy.Symbol]) -> dict[str, sympy.Expr]:
    """The reactants to check before firing: those without which the law is not plainly zero."""
    divisors = {
        s
        for power in reaction.rate.atoms(sympy.Pow)
        if power.exp.could_extract_minus_sign()
        for s in power.free_symbols
    }
    return {
        species.name: count
        for species, count in reaction.reactants.items()
        if species in changing
        and (
            species in divisors
            or count.free_symbols
            or not stops_below(reaction.rate, species, count)
        )
    }


def _rate_constants(network: Network) -> list[sympy.Symbol]:
    """The parameters that would turn a rate negative if they were."""
    signed = {symbol for symbol in network.parameters if network.values[symbol] < 0}
    signed |= set(network.continuous)
    constants = set()
    for step in network.steps:
        if step.continuous:
            continue
        candidates = {s for s in step.rate.free_symbols if s in network.parameters} - signed
        if never_negative(step.rate, signed):
            constants |= {s for s in candidates if not never_negative(step.rate, signed | {s})}
        else:
            constants |= candidates & set(sympy.Mul.make_args(step.rate))
    return [symbol for symbol in network.parameters if symbol in constants]


def _time_alone(formula: sympy.Basic) -> sympy.Basic:
    """The formula with time alone on one side of each comparison that is linear in it.

    The simulator then knows when the comparison flips, and need not search for it.
    """
    if TIME not in formula.free_symbols:
        return formula
    rewritten = {}
    for comparison in formula.atoms(Relational):
        if all(isinstance(side, sympy.Expr) for side in comparison.args):
            gap = comparison.lhs - comparison.rhs
            slope = linear_slope(gap, TIME)
            if slope is not None and slope.is_Number and slope != 0:
                relation = (comparison if slope > 0 else comparison.reversed).func
                rewritten[comparison] = relation(TIME, -gap.xreplace({TIME: ZERO}) / slope)
    return formula.xreplace(rewritten)
