"""What would these cells have been under that intervention?"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from symscm.network import Network
from symscm.queries.remote import spread_over
from symscm.queries.results import Counterfactual
from symscm.queries.simulation import labelled, twins
from symscm.queries.tables import Observed, as_table, by_cell_and_time
from symscm.queries.units import accepts_units
from symscm.queries.worlds import model_of
from symscm.runtime.errors import SymscmError
from symscm.runtime.explanations.prior import Prior
from symscm.runtime.interventions import Do, by_names
from symscm.runtime.measurement import Measurement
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
    time: Any = None,
    start: float | None = None,
    read: Any = None,
    measurements: Mapping[str, Measurement] | None = None,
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
            asks about the whole population. A table may have a column ``time``, and a column
            ``cell`` that joins the rows of one cell.
        do: The intervention. An entry of None lifts that entry of ``given``.
        draws: How many draws for each cell.
        method: "auto", "lna", "ode", "master", "paths", or the paper's "quantile" and "gaussian".
        seed: A whole number or a NumPy Generator.
        noise: The standard deviation of measurement, for all names or by name.
        given: The intervention under which the cells were observed.
        time: When they were observed, if not at equilibrium. With several times, each name has a
            reading for each, as (time,) for one cell or as (cell, time).
        start: When ``do`` begins. By default a cell at equilibrium goes on from the stable state
            that it was seen in; 0 asks "had it been so from the initial state".
        read: The times at which to give both worlds; by default when the cells were last seen. For
            cells that were seen at equilibrium, the clock starts then.
        measurements: For each column that is no amount, what it reads.
        prior: How far to trust that a surprising cell has the model's rates and totals.
        species: The species and outputs to give; by default all. Fewer can cost much less.
        path: Every event of one cell up to ``time``, as ``events`` gives it, instead of a snapshot.
        runs: How many twins "paths" simulates.
        inference: For the paper's methods, "importance" or "svi".
        executor: Where "paths" runs, as for ``simulate``.

    Returns:
        Paired draws of both worlds by (case, draw), or with ``read`` by (case, draw, time), and how
        they were found.
    """
    model = model_of(network)
    table, time, cases = by_cell_and_time(
        network, as_table(network, observed, measurements or ()), time
    )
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
            read=read,
            measurements=measurements,
            prior=prior,
            species=species,
            runs=runs,
            inference=inference,
            spread=spread_over(executor),
        )
    elif time is None or len(table) or read is not None or method not in ("auto", "paths"):
        raise SymscmError(
            "A path fixes the whole cell. Give observed={} and the time at which the record ends, "
            "and leave method and read out."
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
    if cases is None or len(cases) != outcome.cells:
        cases = pd.RangeIndex(outcome.cells)
    axes: dict[str, Any] = {"case": cases, "draw": None}
    factors = _dataset(outcome.factors, axes, (outcome.cells, draws))
    if read is not None:
        axes["time"] = np.array(read, float, ndmin=1)
    shape = (outcome.cells, draws, *(len(axes[name]) for name in axes.keys() & {"time"}))
    factual, samples = (_dataset(world, axes, shape) for world in outcome.worlds)
    return Counterfactual(
        samples,
        factual,
        by_names(do),
        outcome.support,
        outcome,
        inactive=frozenset(list(total)[-1] for total in model.equations.totals),
        factors=factors,
        variation={name: model.equations.variation[name] for name in outcome.factors},
        start=start,
        measurements=measurements or {},
        species_were_named=species is not None,
    )


def _dataset(draws: Mapping[str, np.ndarray], axes: Mapping[str, Any], shape: tuple) -> xr.Dataset:
    return labelled({name: np.broadcast_to(x, shape) for name, x in draws.items()}, axes)
