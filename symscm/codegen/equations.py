"""What the tables of a generated file hold, worked out from the Network alone."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

import sympy
from sympy.core.relational import Relational

from symscm.codegen.printer import PythonPrinter
from symscm.network import TIME, Network, Reaction
from symscm.network.algebra import ZERO, linear_slope, never_negative, stops_below
from symscm.runtime.errors import SymscmError, listing


def printer_for(
    network: Network, more: Iterable[sympy.Symbol] = (), reserved: Iterable[str] = ()
) -> PythonPrinter:
    symbols = (*network.species, *network.parameters, *network.outputs, *more)
    return PythonPrinter((symbol.name for symbol in symbols), reserved)


def equation_tables(
    network: Network, printer: PythonPrinter, of_species: Collection[sympy.Symbol] | None = None
) -> dict[str, Any]:
    """The context of equations.py.j2, with the reactions that change ``of_species`` (or all)."""
    _refuse_unsupported(network)
    changing, clock = set(network.changing), _Clock()
    wanted = changing if of_species is None else set(of_species)
    reactions = []
    for step in network.steps:
        if not wanted.isdisjoint(step.change):
            change = {s.name: count for s, count in step.change.items() if s in changing}
            rate = clock.switched(step.rate, f"Reaction {step.name}")
            reactions.append(
                {"name": step.name, "change": change, "rate": rate, "needs": _needs(step, changing)}
            )
    triggers = [clock.switched(event.trigger, f"Event {event.name}") for event in network.events]
    formulas = {**network.parameters, **network.species}
    numbers = {s: network.values[s] for s in formulas if not formulas[s].free_symbols}
    return {
        "printer": printer,
        "network": network,
        "species": [s.name for s in network.species],
        "inputs": [s.name for s in network.inputs],
        "numbers": numbers,
        "defined": {s: formulas[s] for s in network.values if s not in numbers},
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
        "events": list(zip(network.events, triggers, strict=True)),
        "alarms": list(clock.alarms),
        "time_varying": clock.followers,
    }


def _refuse_unsupported(network: Network) -> None:
    unsupported = [
        *(f"the continuous variable {symbol}" for symbol in network.continuous),
        *(f"the stoichiometry of {r}" for r in network.steps if r.stoichiometry_symbols),
        *(f"the delay of event {e.name}" for e in network.events if e.delay is not None),
        *(f"the priority of event {e.name}" for e in network.events if e.priority is not None),
    ]
    if unsupported:
        raise SymscmError(f"symscm cannot run {listing(unsupported, 5)}. Rewrite the model.")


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
        and (species in divisors or not stops_below(reaction.rate, species, count))
    }


def _rate_constants(network: Network) -> list[sympy.Symbol]:
    """The parameters that would turn a rate negative if they were."""
    signed = {symbol for symbol in network.parameters if network.values[symbol] < 0}
    constants = set()
    for step in network.steps:
        candidates = {s for s in step.rate.free_symbols if s in network.parameters} - signed
        if never_negative(step.rate, signed):
            constants |= {s for s in candidates if not never_negative(step.rate, signed | {s})}
        else:
            constants |= candidates & set(sympy.Mul.make_args(step.rate))
    return [symbol for symbol in network.parameters if symbol in constants]


@dataclass
class _Clock:
    """Finds the times at which formulas switch, and the formulas that follow time otherwise."""

    alarms: dict[sympy.Expr, None] = field(default_factory=dict)
    followers: list[str] = field(default_factory=list)

    def switched(self, formula: sympy.Basic, owner: str) -> sympy.Basic:
        """The formula with time alone on one side of each comparison, so that it flips on the dot."""
        if TIME not in formula.free_symbols:
            return formula
        rewritten = {}
        for comparison in sympy.ordered(formula.atoms(Relational)):
            gap = comparison.lhs - comparison.rhs
            pace = linear_slope(gap, TIME)
            if pace is not None and pace.is_Number and pace != 0:
                alarm = -gap.xreplace({TIME: ZERO}) / pace
                self.alarms[alarm] = None
                relation = (comparison if pace > 0 else comparison.reversed).func
                rewritten[comparison] = relation(TIME, alarm)
        placeholders = {comparison: sympy.Dummy() > 0 for comparison in rewritten}
        if TIME in formula.xreplace(placeholders).free_symbols:
            self.followers.append(owner)
        return formula.xreplace(rewritten)
