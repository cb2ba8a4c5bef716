"""From a network to its equilibrium laws and moments, with every step kept as data."""

from symscm.derivation.derivation import Block, Derivation, derive_laws
from symscm.derivation.summary import Fluctuations, SteadyStateSummary

__all__ = ["Block", "Derivation", "Fluctuations", "SteadyStateSummary", "derive_laws"]
