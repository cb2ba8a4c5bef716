"""Turn a reaction network into a causal model, a simulator and a derivation."""

from __future__ import annotations

import gc
import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from symscm.derivation import Derivation as Derivation
    from symscm.inference.checking import check as check
    from symscm.inference.comparing import compare as compare
    from symscm.inference.data import Measurement as Measurement
    from symscm.inference.edges import score_edges as score_edges
    from symscm.inference.fitting import Fit as Fit, fit as fit
    from symscm.inference.identification import identify as identify
    from symscm.network import (
        TIME as TIME,
        Event as Event,
        Network as Network,
        Reaction as Reaction,
    )
    from symscm.plots import plot_trajectories as plot_trajectories
    from symscm.presentation.report import report as report
    from symscm.queries.compiling import derive as derive, generate as generate
    from symscm.queries.counterfactuals import counterfactual as counterfactual
    from symscm.queries.effects import causation as causation, mediation as mediation, rank as rank
    from symscm.queries.results import Counterfactual as Counterfactual
    from symscm.queries.sampling import equilibrium as equilibrium, sample as sample
    from symscm.queries.simulation import (
        events as events,
        simulate as simulate,
        sweep as sweep,
        twins as twins,
    )
    from symscm.queries.validation import validate as validate
    from symscm.readers import load as load
    from symscm.readers.sbml_writer import save as save
    from symscm.runtime.errors import (
        NoEquilibriumError as NoEquilibriumError,
        SymscmError as SymscmError,
        SymscmWarning as SymscmWarning,
    )
    from symscm.runtime.interventions import (
        Initial as Initial,
        Reservoir as Reservoir,
        Scale as Scale,
        Target as Target,
    )

# Each name is imported on first use, so that nobody waits for torch or Numba without need.
_HOMES = {
    "derivation": "Derivation",
    "inference.checking": "check",
    "inference.comparing": "compare",
    "inference.data": "Measurement",
    "inference.edges": "score_edges",
    "inference.fitting": "Fit fit",
    "inference.identification": "identify",
    "network": "TIME Event Network Reaction",
    "plots": "plot_trajectories",
    "presentation.report": "report",
    "queries.compiling": "derive generate",
    "queries.counterfactuals": "counterfactual",
    "queries.effects": "causation mediation rank",
    "queries.results": "Counterfactual",
    "queries.sampling": "equilibrium sample",
    "queries.simulation": "events simulate sweep twins",
    "queries.validation": "validate",
    "readers": "load",
    "readers.sbml_writer": "save",
    "runtime.errors": "NoEquilibriumError SymscmError SymscmWarning",
    "runtime.interventions": "Initial Reservoir Scale Target",
}
__all__ = sorted(name for names in _HOMES.values() for name in names.split())


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names.split():
            collecting = gc.isenabled()
            gc.disable()  # importing makes many objects and no garbage; collecting only slows it
            try:
                globals()[name] = getattr(importlib.import_module(f"symscm.{home}"), name)
            finally:
                if collecting:
                    gc.enable()
            return globals()[name]
    raise AttributeError(f"module 'symscm' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
