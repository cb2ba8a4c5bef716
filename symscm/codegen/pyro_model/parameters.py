"""The attributes of Parameters: the network's parameters, inputs and conserved totals."""

from __future__ import annotations

from dataclasses import dataclass

import sympy

from symscm.codegen.printer import PythonPrinter
from symscm.derivation import Derivation
from symscm.network import TIME
from symscm.network.algebra import ZERO, evaluate, fresh_name


@dataclass(frozen=True)
class Attribute:
    """A field if it has a ``number``, and otherwise a property whose formula reads other attributes."""

    name: str
    kind: str  # "input", "parameter" or "total"
    formula: sympy.Expr
    number: float | None


def attributes_of(derivation: Derivation, after_events: bool) -> dict[sympy.Symbol, Attribute]:
    """``after_events`` leaves out the parameters that only the events read, since they would do nothing."""
    network = derivation.network
    kinds = dict.fromkeys(network.inputs, "input") | dict.fromkeys(network.parameters, "parameter")
    kinds |= dict.fromkeys(derivation.totals.keys(), "total")
    if after_events:
        read = {symbol for _, formula in network.formulas() for symbol in formula.free_symbols}
        kinds = {s: kind for s, kind in kinds.items() if kind != "parameter" or s in read}
    # A changing species is no attribute, so where a definition reads one, its start is written out.
    starts, definitions = {TIME: ZERO}, {**network.parameters, **network.species}
    for symbol in network.values:
        if symbol not in kinds:
            starts[symbol] = definitions[symbol].xreplace(starts)
    definitions |= derivation.totals.items()
    identifiers = PythonPrinter((symbol.name for symbol in kinds), ["property"]).identifiers
    attributes, taken = {}, set(identifiers.values())
    for symbol, kind in kinds.items():
        name, formula, number = identifiers[symbol.name], definitions[symbol].xreplace(starts), None
        if name.startswith("__"):  # within a class, Python would rename it
            name = fresh_name(f"p{name}", taken)
            taken.add(name)
        if not formula.free_symbols and kind != "total":
            number = float(network.values[symbol])
        elif not formula.free_symbols:
            number = evaluate(formula, {}, f"The total {symbol}")
            number = _in_whole_molecules(number) if network.molecules_per_unit != 1 else number
        attributes[symbol] = Attribute(name, kind, formula, number)
    return attributes


def _in_whole_molecules(total: float) -> float:
    """A total that was converted from a unit is rounded, unless nothing would be left of it."""
    return float(round(total)) or total
