"""The immutable SymPy description of a reaction network."""

from symscm.network.elements import TIME, Event, Reaction
from symscm.network.network import Network
from symscm.network.pools import Pool

__all__ = ["TIME", "Event", "Network", "Pool", "Reaction"]
