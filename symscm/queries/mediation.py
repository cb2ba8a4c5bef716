"""Direct and indirect effects."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pandas as pd

from symscm.network import Network
from symscm.queries.results import interval
from symscm.queries.tables import Observed, as_table
from symscm.queries.units import accepts_units
from symscm.queries.worlds import model_of
from symscm.runtime.errors import SymscmError
from symscm.runtime.interventions import Do, by_names


@accepts_units
def mediation(
    network: Network,
    do: Do,
    through: str | Sequence[str],
    target: str,
    observed: Observed = None,
    draws: int = 1000,
    seed: Any = None,
    *,
    method: str = "auto",
    level: float = 0.9,
    **options: Any,
) -> pd.DataFrame:
    """The total effect on the target, split at some mediators.

    The direct effect is the one that is left if the mediators' pools follow their factual course.
    The indirect effect is the rest. For several cells, the effects are their average.

    Args:
        network: The network.
        do: The intervention.
        through: The mediators.
        target: The species or output of interest.
        observed: The cells, as for ``counterfactual``.
        draws: How many draws for each cell.
        seed: A whole number or a NumPy Generator.
        method: "auto", "lna" or "master".
        level: Of the intervals.
        options: ``noise``, ``given``, ``start`` and ``prior``, as for ``counterfactual``.

    Returns:
        The rows total, direct and indirect, with the columns effect, low and high.
    """
    model = model_of(network)
    mediators, (target,) = set(model.names(through)), model.names([target])
    pools = (set(map(str, pool.species)) for pool in network.pools)
    members = {name for pool in pools if pool & mediators for name in pool}
    if unfit := (mediators - members) | (members & {target, *by_names(do)}):
        raise SymscmError(
            f"{min(unfit)} cannot mediate: it is an input, an output, or in the pool of the target "
            "or of do. Choose a species between them."
        )
    table = as_table(network, observed)
    outcome = model.counterfactual(
        table, do, draws, method, seed, species=[target], mediators=members, **options
    )
    if len(outcome.worlds) < 3:
        raise SymscmError(f"The method {method} follows two worlds only. Leave method out.")
    plain, treated, nested = (world[target].mean(0) for world in outcome.worlds)
    effects = {"total": treated - plain, "direct": nested - plain, "indirect": treated - nested}
    rows = {name: (effect.mean(), *interval(effect, level)) for name, effect in effects.items()}
    parts = pd.DataFrame.from_dict(rows, "index", columns=["effect", "low", "high"])
    parts.attrs["method"] = outcome.method
    return parts
