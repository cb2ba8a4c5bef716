"""Writes scm.py from a derivation."""

from __future__ import annotations

import pkgutil
from collections.abc import Iterator, Mapping
from typing import Any

import sympy

from symscm.codegen.call import Call, call_of, locals_of
from symscm.codegen.embedding import embed
from symscm.codegen.equations import equation_tables, printer_for
from symscm.codegen.layout import tidy
from symscm.codegen.printer import PythonPrinter, identifier
from symscm.derivation import Block, Derivation
from symscm.runtime import scm as runtime_of_scm
from symscm.templating import render

PUBLIC = (
    *("model", "generative_model", "structural_model", "assign", "means", "sample"),
    *("abduct", "predict", "counterfactual"),
    *("Target", "Initial", "Scale", "SymscmError", "NoEquilibriumError"),
)


def scm_source(derivation: Derivation) -> str:
    network, mechanisms = derivation.network, [block.mechanism for block in derivation.blocks]
    parts = [part for mechanism in mechanisms for part in _parts(call_of(mechanism))]
    local = [*derivation.totals, *(symbol for each in mechanisms for symbol in locals_of(each))]
    called = [part.function for part in parts if isinstance(part, Call)]
    printer = printer_for(network, local, called)
    numerical = [
        species
        for each in mechanisms
        if call_of(each).function in ("Gaussian", "BirthDeath")
        for species in each.species
    ]
    read = {part for part in parts if isinstance(part, sympy.Symbol)}
    tables = render(
        "mechanisms.py.j2",
        **equation_tables(network, printer, numerical),
        totals={total: formula for total, formula in derivation.totals.items() if total in read},
        mechanisms=[_function(block, printer) for block in derivation.blocks],
    )
    found = (module.name for module in pkgutil.iter_modules(runtime_of_scm.__path__))
    runtime = embed([f"scm.{name}" for name in found if name != "network"], PUBLIC, tables)
    name = identifier(network.name)
    return tidy(render("scm.py.j2", name=name, tables=tables, runtime=runtime, public=PUBLIC))


def _parts(value: Any) -> Iterator[Call | sympy.Symbol]:
    """The calls and the symbols within a call."""
    if isinstance(value, sympy.Basic):
        yield from value.free_symbols
    elif isinstance(value, Call):
        yield value
        yield from _parts(value.arguments)
    elif isinstance(value, Mapping | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _parts(item)


def _function(block: Block, printer: PythonPrinter) -> dict[str, Any]:
    mechanism = block.mechanism
    used = _parts((call_of(mechanism), locals_of(mechanism)))
    return {
        "name": f"law_of_{printer.identifiers[mechanism.species[0].name]}",
        "species": [species.name for species in mechanism.species],
        "arguments": printer.arguments(
            {s for s in used if isinstance(s, sympy.Symbol)} - locals_of(mechanism).keys()
        ),
        "docstring": [f"The {mechanism.family} law."],
        "locals": locals_of(mechanism),
        "call": call_of(mechanism),
    }
