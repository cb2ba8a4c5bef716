"""The text of a derivation, section by section."""

from __future__ import annotations

from collections.abc import Sequence

import networkx

from symscm.derivation.context import Context
from symscm.derivation.document import Section
from symscm.derivation.exposition import laws, moments, network, variation, worlds
from symscm.derivation.exposition.references import references
from symscm.derivation.joining import Partition
from symscm.derivation.mechanism import Mechanism
from symscm.derivation.population import Population
from symscm.derivation.stationary import Stationary


def sections(
    context: Context,
    graph: networkx.DiGraph,
    joined: Sequence[Mechanism],
    partition: Partition,
    stationary: Stationary | None,
    scope: str,
) -> list[Section]:
    """The whole text. ``joined`` has the blocks of the SCM."""
    shown = laws.shown_mechanisms(joined)
    population = stationary if isinstance(stationary, Population) else None
    cells_differ = bool(context.network.variation)
    return [
        network.graph_section(context, graph),
        network.reactions_section(context),
        network.master_equation_section(context, scope),
        laws.lemmas_section(context, shown),
        moments.section(context, population.average_cell if population else stationary, partition),
        *([variation.section(context, population)] if cells_differ else []),
        laws.scm_section(context, joined, partition),
        worlds.section(cells_differ),
        references(shown, cells_differ),
    ]
