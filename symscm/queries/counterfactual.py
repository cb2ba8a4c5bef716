"""What would these cells have been under that intervention?"""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from symscm.network import Network
from symscm.queries.remote import spread_over
from symscm.queries.results import Counterfactual
from symscm.queries.simulation import labelled, twins
from symscm.queries.tables import Observed, as_table
from symscm.queries.units import accepts_units
from symscm.queries.worlds import model_of
from symscm.runtime.errors import SymscmError
from symscm.runtime.explanations.prior import Prior
from symscm.runtime.interventions import Do, by_names
from symscm.runtime.observations import Noise
from symscm.runtime.verdicts import Outcome, Verdict


@accepts_units
def counterfactual(
    network: Network,
    observed: Observed,
    do: Do | None,
    draws: int = 1000,
    method: str = "auto",
    seed: Any = None,
    *,
    noise: Noise = 0.0,
    given: Do | None = None,
    time: float | None = None,
    start: float | None = None,
    prior: Prior | None = None,
    species: Sequence[str] | None = None,
    path: pd.DataFrame | str | os.PathLike[str] | None = None,
    runs: int | None = None,
    inference: str = "importance",
    executor: Any = None,
) -> Counterfactual:
    """What the observed cells would have been under ``do``.

    Args:
        network: The network.
        observed: Amounts by name, or a DataFrame or a file with a row for each cell. NaN is a
            missing value, a column ``do_<name>`` is what each cell was under, and an empty dict
            asks about the whole population.
        do: The intervention. An entry of None lifts that entry of ``given``.
        draws: How many draws for each cell.
        method: "auto", "lna", "master", "paths", or the paper's "quantile" and "gaussian".
        seed: A whole number or a NumPy Generator.
        noise: The standard deviation of measurement, for all names or by name.
        given: The intervention under which the cells were observed.
        time: When they were observed, if not at equilibrium.
        start: When ``do`` begins. By default a cell at equilibrium goes on from the stable state
            that it was seen in; 0 asks "had it been so from the initial state".
        prior: How far to trust that a surprising cell has the model's rates and totals.
        species: The species and outputs to give; by default all. Fewer can cost much less.
        path: Every event of one cell up to ``time``, as ``events`` gives it, instead of a snapshot.
        runs: How many twins "paths" simulates.
        inference: For the paper's methods, "importance" or "svi".
        executor: Where "paths" runs, as for ``simulate``.

    Returns:
        Paired draws of both worlds by (case, draw), and how they were found.
    """
    model, table = model_of(network), as_table(network, observed)
    if path is None:
        outcome = model.counterfactual(
            table,
            do,
            draws,
            method,
            seed,
            noise=noise,
            given=given,
            time=time,
            start=start,
            prior=prior,
            species=species,
            runs=runs,
            inference=inference,
            spread=spread_over(executor),
        )
    elif time is None or len(table) or method not in ("auto", "paths"):
        raise SymscmError(
            "A path fixes the whole cell. Give observed={} and the time at which the record ends, "
            "and leave method out."
        )
    else:
        paths = twins(
            network,
            time,
            do,
            draws,
            seed,
            given=given,
            start=start or 0,
            path=path,
            species=species,
        )
        worlds = [{str(name): x.to_numpy()[at].T for name, x in paths.items()} for at in (0, 1)]
        reason = "a recorded path can be conditioned on exactly"
        outcome = Outcome(worlds, 1, [Verdict(np.arange(1), "paths", reason, draws)])
    cases = pd.RangeIndex(outcome.cells)
    if isinstance(observed, pd.DataFrame) and len(observed) == outcome.cells:
        cases = observed.index.to_flat_index()
    factual, samples = (
        labelled(
            {name: np.broadcast_to(x, (outcome.cells, draws)) for name, x in world.items()},
            {"case": cases, "draw": None},
        )
        for world in outcome.worlds
    )
    inactive = frozenset(list(total)[-1] for total in model.equations.totals)
    return Counterfactual(samples, factual, by_names(do), outcome.support, outcome, inactive)
