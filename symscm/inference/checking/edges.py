"""Which single edge the data would add to a network, or drop from it."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
import sympy

from symscm.inference.data import Measurement, Source, read_cells
from symscm.inference.fitting.fit import most_probable
from symscm.network import Network, Pool, Reaction
from symscm.network.algebra import fresh_name
from symscm.queries.worlds import world_of
from symscm.runtime.errors import SymscmError
from symscm.runtime.progress import Progress

MOST_EDGES = 500


def score_edges(
    network: Network, data: Source, *, measurements: Mapping[str, Measurement] | None = None
) -> pd.DataFrame:
    """Each network one edge away, refitted, by its change in BIC. Below about -6, a change is supported.

    An edge is dropped by removing the reactions that read it, and added as a mass-action reaction.
    """
    cells = read_cells(network, data, measurements)

    if 2 * len(network.pools) * (len(network.pools) - 1) > MOST_EDGES:
        raise SymscmError(f"That is over {MOST_EDGES} networks to fit. Pick some, and use compare.")
    base = most_probable(network, cells)
    candidates, progress = dict(_neighbours(base.network)), Progress("Scoring edges")
    rows: dict[str, dict[str, Any]] = {}
    for label, candidate in candidates.items():
        progress.show(len(rows) / len(candidates))
        try:
            other = most_probable(candidate, cells)
        except SymscmError as refusal:
            rows[label] = {"note": str(refusal)}
            continue
        gain = other.optimum.log_likelihood - base.optimum.log_likelihood
        extra = len(other.likelihood.names) - len(base.likelihood.names)
        rows[label] = {
            "log_likelihood": gain,
            "bic": extra * np.log(len(cells.readings)) - 2 * gain,
        }
    progress.close()
    table = pd.DataFrame.from_dict(rows, "index").reindex(columns=["log_likelihood", "bic", "note"])
    return table.fillna({"note": ""}).sort_values("bic", kind="stable").rename_axis("change")


def _neighbours(network: Network) -> Iterator[tuple[str, Network]]:
    levels = world_of(network).amounts
    values = network.values | {symbol: levels[symbol.name] for symbol in network.species}
    for pool in network.pools:
        child = pool.species[0]
        for parent in (parent for parent in pool.parents if parent in network.changing):
            kept = [
                r
                for r in network.reactions
                if parent not in r.rate.free_symbols or r.change.keys().isdisjoint(pool.species)
            ]
            yield f"drop {parent} -> {child}", network.replace(reactions=kept)
        models = {r.change[child] > 0: r for r in reversed(pool.reactions) if child in r.change}
        related = {*pool.species, *pool.parents}
        sources = (other.species[0] for other in network.pools if related.isdisjoint(other.species))
        for source, (gains, model) in itertools.product(sources, models.items()):
            if changed := _with_edge(network, source, pool, model, values):
                yield f"add {source} {'->' if gains else '-|'} {child}", changed


def _with_edge(
    network: Network, source: sympy.Symbol, pool: Pool, model: Reaction, values: Mapping[Any, float]
) -> Network | None:
    """With a reaction like ``model`` that the source drives, at a tenth of its flux."""
    used, made = (
        {species: count for species, count in side.items() if species in pool.species}
        for side in (model.reactants, model.products)
    )
    law = sympy.Mul(source, *used)
    flux, unit = (float(formula.xreplace(values)) for formula in (model.rate, law))
    if not (flux > 0 and unit > 0):
        return None
    rate = sympy.Symbol(fresh_name("v_new", {symbol.name for symbol in values}))
    name = fresh_name("added", {reaction.name for reaction in network.reactions})
    return network.replace(
        reactions=[*network.reactions, Reaction(used, made, rate * law, name)],
        parameters={**network.parameters, rate: 0.1 * flux / unit},
    )
