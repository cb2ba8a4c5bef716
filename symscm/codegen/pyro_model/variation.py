"""The functions of pyro_model.py that give each cell its factors, and its own parameters."""

from __future__ import annotations

from symscm.codegen.pyro_model.mechanisms import MechanismWriter
from symscm.codegen.pyro_model.printer import quoted
from symscm.templating import render


def variation_functions(writer: MechanismWriter) -> dict[str, str]:
    """By name, the source of draw_factors and own_parameters; nothing if cells do not differ."""
    factors, attributes = writer.network.variation, writer.attributes
    if not factors:
        return {}
    cv_of = writer.derivation.context.names.cv
    drawn = {factor.symbol: f"factors[{quoted(factor.name)}]" for factor in factors}
    # A property follows by itself, from the fields that it reads.
    fields = {
        attributes[symbol].name: writer.show(formula, drawn)
        for symbol, formula in writer.own_constants.items()
        if symbol in attributes and attributes[symbol].number is not None
    }
    fields |= {attributes[symbol].name: drawn[symbol] for symbol in drawn if symbol in attributes}
    return {
        "draw_factors": render(
            "draw_factors.py.j2",
            cvs={quoted(factor.name): writer.show(cv_of(factor)) for factor in factors},
            equation=writer.derivation.equation("factor"),
        ).strip(),
        "own_parameters": render("own_parameters.py.j2", fields=fields).strip(),
    }
