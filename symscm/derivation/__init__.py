"""From a network to its equilibrium laws, with every step kept as data."""

from symscm.derivation.derivation import Block, Derivation, SteadyStateSummary, derive_laws

__all__ = ["Block", "Derivation", "SteadyStateSummary", "derive_laws"]
