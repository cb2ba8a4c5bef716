"""Writes gillespie.py. It depends on the Network alone, so it is a check of the derivation."""

from __future__ import annotations

import functools

from symscm.codegen.embedding import embed
from symscm.codegen.equations import equation_tables, printer_for
from symscm.codegen.layout import tidy
from symscm.codegen.printer import identifier
from symscm.network import Network
from symscm.templating import render

MOST_REACTIONS_IN_LANES = 110  # where the two kernels cost the same for an event
KERNELS = ("lanes", "tree")
PUBLIC = (
    *("simulate", "summarise", "twins", "events", "replay", "equilibrium"),
    *("EventPath", "Target", "Initial", "Reservoir", "Scale", "SymscmError", "NoEquilibriumError"),
)


@functools.lru_cache(maxsize=2)
def equations_text(network: Network) -> str:
    return render("equations.py.j2", **equation_tables(network, printer_for(network)))


def simulator_source(network: Network, kernel: str | None = None) -> str:
    kernel = kernel or KERNELS[len(network.steps) > MOST_REACTIONS_IN_LANES]
    tables = equations_text(network)
    runtime = embed(["simulator.api"], PUBLIC, tables, {"simulator.lanes": f"simulator.{kernel}"})
    name = identifier(network.name)
    return tidy(render("gillespie.py.j2", name=name, tables=tables, runtime=runtime, public=PUBLIC))


def equations_source(network: Network) -> str:
    """The same tables alone, for the library's queries that need neither Numba nor torch."""
    return render("equations_only.py.j2", tables=equations_text(network))
