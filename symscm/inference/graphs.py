"""The causal graph in terms of what is measured."""

from __future__ import annotations

from collections.abc import Iterable

import networkx
import numpy as np

from symscm.derivation.graphs import causal_graph
from symscm.network import Network
from symscm.runtime.errors import unknown_name


class PoolGraph:
    """Pools as nodes. Inputs do not fluctuate, so they confound nothing and are left out."""

    def __init__(self, network: Network) -> None:
        self.pools = {pool.name: pool for pool in network.pools}
        self.graph = networkx.DiGraph(causal_graph(network, {}).subgraph(self.pools))
        self.node_of = {
            species.name: pool.name for pool in network.pools for species in pool.species
        }

    def node(self, species: object) -> str:
        """The name of the species' pool."""
        if str(species) not in self.node_of:
            raise unknown_name(species, "changing species", self.node_of)
        return self.node_of[str(species)]

    def freedom(self, node: str) -> int:
        """How many of the pool's species can vary independently."""
        return len(self.pools[node].species) - len(self.pools[node].conservation)

    def known(self, measured: Iterable[str]) -> dict[str, list[str]]:
        """The pools whose state the measured species fix, each with just enough of those."""
        found: dict[str, list[str]] = {}
        for name in measured:
            node = self.node(name)
            pool, chosen = self.pools[node], found.setdefault(node, [])
            wanted = [species for species in pool.species if species.name in (*chosen, name)]
            steps = [
                [float(reaction.change.get(species, 0)) for species in wanted]
                for reaction in pool.reactions
            ]
            if np.linalg.matrix_rank(steps) > len(chosen):
                chosen.append(name)
        return {node: names for node, names in found.items() if len(names) == self.freedom(node)}
