"""Turn a reaction network into a causal model, a simulator and a derivation."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from symscm.derivation import Derivation
    from symscm.network import TIME, Event, Network, Reaction
    from symscm.queries.compiling import derive, generate
    from symscm.queries.counterfactuals import counterfactual
    from symscm.queries.effects import causation, mediation, rank
    from symscm.queries.results import Counterfactual
    from symscm.queries.sampling import equilibrium, sample
    from symscm.queries.simulation import events, simulate, sweep, twins
    from symscm.queries.validation import validate
    from symscm.queries.worlds import SymscmWarning
    from symscm.readers import load
    from symscm.runtime.errors import NoEquilibriumError, SymscmError
    from symscm.runtime.interventions import Initial, Reservoir, Target

# Each name is imported on first use, so that nobody waits for torch or Numba without need.
_HOMES = {
    "derivation": "Derivation",
    "network": "TIME Event Network Reaction",
    "queries.compiling": "derive generate",
    "queries.counterfactuals": "counterfactual",
    "queries.effects": "causation mediation rank",
    "queries.results": "Counterfactual",
    "queries.sampling": "equilibrium sample",
    "queries.simulation": "events simulate sweep twins",
    "queries.validation": "validate",
    "queries.worlds": "SymscmWarning",
    "readers": "load",
    "runtime.errors": "NoEquilibriumError SymscmError",
    "runtime.interventions": "Initial Reservoir Target",
}
__all__ = [
    "TIME",
    "Counterfactual",
    "Derivation",
    "Event",
    "Initial",
    "Network",
    "NoEquilibriumError",
    "Reaction",
    "Reservoir",
    "SymscmError",
    "SymscmWarning",
    "Target",
    "causation",
    "counterfactual",
    "derive",
    "equilibrium",
    "events",
    "generate",
    "load",
    "mediation",
    "rank",
    "sample",
    "simulate",
    "sweep",
    "twins",
    "validate",
]


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names.split():
            return getattr(importlib.import_module(f"symscm.{home}"), name)
    raise AttributeError(f"module 'symscm' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
