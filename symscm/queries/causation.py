"""Probabilities of necessity and sufficiency."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from symscm.network import Network
from symscm.queries.counterfactual import counterfactual
from symscm.queries.tables import Observed
from symscm.queries.units import accepts_units
from symscm.queries.worlds import model_of, world_of
from symscm.runtime.errors import SymscmError
from symscm.runtime.interventions import Do, Scale, both_worlds


@accepts_units
def causation(
    network: Network,
    do: Do,
    target: str,
    *,
    above: Any = None,
    below: Any = None,
    observed: Observed = None,
    treated: bool = False,
    draws: int = 10_000,
    **options: Any,
) -> pd.Series:
    """How likely ``do`` is to be the cause of the target's lying above, or below, a threshold.

    necessity: of the cells with that outcome under ``do``, the share that lack it without.
    sufficiency: of the cells that lack it without ``do``, the share that have it under ``do``.
    both: the share of all cells that have it under ``do``, and only then.

    A share of no cells is NaN. ``treated`` says that the cells were observed under ``do``. The
    options are those of ``counterfactual``.
    """
    (target,) = model_of(network).names([target])
    if (above is None) == (below is None):
        raise SymscmError(f"The outcome needs one threshold for {target}. Give above= or below=.")
    if treated:
        before, treatment = both_worlds(model_of(network).equations, options.get("given"), do)
        options["given"] = treatment
        do = {name: _restoring(network, name, before) for name in treatment | before}
    answer = counterfactual(network, observed, do, draws, species=[target], **options)
    worlds = [world[target].to_numpy() for world in (answer.factual, answer.samples)]
    worlds = [amounts[~np.isnan(amounts)] for amounts in worlds]
    outcomes = [x > above if above is not None else x < below for x in worlds]
    without, under = outcomes[::-1] if treated else outcomes
    caused = np.sum(under & ~without)
    groups = {"necessity": under.sum(), "sufficiency": (~without).sum(), "both": under.size}
    shares = pd.Series(
        {name: caused / size if size else np.nan for name, size in groups.items()},
        name="probability",
    )
    shares.attrs["method"] = answer.method
    return shares


def _restoring(network: Network, name: str, before: Do) -> Any:
    """The entry of a `do` that puts a name back as it was. A Scale would act on top of the drug."""
    action = before.get(name)
    return (
        float(world_of(network, before).setting.values[name])
        if isinstance(action, Scale)
        else action
    )
