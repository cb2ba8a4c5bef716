"""From a Network to the runtime's view of it."""

from __future__ import annotations

from symscm.network import Network
from symscm.queries.modules import check_network, equations_of
from symscm.runtime.interventions import Do
from symscm.runtime.model import Model
from symscm.runtime.questions.worlds import World, world_under


def world_of(network: Network, do: Do | None = None) -> World:
    check_network(network)
    return world_under(equations_of(network), do)


def model_of(network: Network) -> Model:
    check_network(network)

    def mechanisms(world: World) -> object:
        from symscm.queries.compiling import mechanisms_for  # deriving is slow to import

        return mechanisms_for(network, world)

    return Model(equations_of(network), mechanisms)
