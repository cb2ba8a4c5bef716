"""Rates from snapshots of cells."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from symscm.inference.data import Cells, Measurement, Source, read_cells
from symscm.inference.fitting.combinations import Determined
from symscm.inference.fitting.conditions import Condition
from symscm.inference.fitting.likelihood import Likelihood, Optimum
from symscm.network import Network
from symscm.presentation.display import Displayed
from symscm.queries.counterfactual import counterfactual
from symscm.queries.modules import check_network
from symscm.queries.results import Counterfactual, interval
from symscm.queries.tables import as_table
from symscm.queries.worlds import world_of
from symscm.runtime.errors import (
    SymscmError,
    check_count,
    listing,
    random_generator,
    unknown_name,
    warn,
)
from symscm.runtime.interventions import Do, by_names, merged
from symscm.runtime.interventions.forms import Form
from symscm.runtime.methods.lna.accuracy import gaussian_fitness
from symscm.runtime.methods.protocol import LARGEST_ERROR
from symscm.runtime.progress import Progress, waiting

MOST_UNKNOWNS = 300
RATE_SETS = 25  # that carry a fit's uncertainty into a counterfactual


@dataclass(frozen=True, repr=False, eq=False)
class Fit(Displayed):
    """Fitted rates. Only what ``summary`` gives an interval for is known; the rest stay near their start."""

    likelihood: Likelihood
    optimum: Optimum
    seed: int = 0
    chain: np.ndarray | None = None  # draws of the logarithms, after NUTS
    _summaries: dict[float, pd.DataFrame] = field(default_factory=dict, init=False)

    @cached_property
    def network(self) -> Network:
        """The network with the most probable rates."""
        return self.likelihood.network.with_parameters(self.rates_at(self.optimum.logs))

    @property
    def model(self) -> Callable[[], Any]:
        """The posterior as a Pyro model. Its site log_values follows ``likelihood.names``."""
        from symscm.inference.fitting.posterior import pyro_model

        return pyro_model(self.likelihood)

    def summary(self, level: float = 0.9) -> pd.DataFrame:
        """Each combination that the data determine, with its interval; then the open ones, with NaN."""
        if level not in self._summaries:
            with waiting("Finding the intervals"):
                self._summaries[level] = self._summary(level)
        return self._summaries[level].copy()

    def _summary(self, level: float) -> pd.DataFrame:
        judge, rows = Determined(self.likelihood, self.optimum), {}
        combinations = judge.combinations()
        for combination in combinations:
            if self.chain is None:
                centre = combination.log_value(self.optimum.logs)
                ends = judge.interval(combination, level)
            else:
                draws = combination.log_value(self.chain)
                centre, ends = np.median(draws), interval(draws, level).tolist()
            rows[combination.label] = (*np.exp(np.append(centre, ends)), "determined")
        combined = {at for each in combinations for at in (*each.weights, each.divisor)}
        for at, name in enumerate(self.likelihood.names):
            status = "only in combination" if at in combined else "not determined"
            rows.setdefault(name, (np.nan, np.nan, np.nan, status))
        table = pd.DataFrame.from_dict(rows, "index", columns=["estimate", "low", "high", "status"])
        return table.rename_axis("quantity")

    def predict(self, do: Do | None = None) -> pd.DataFrame:
        """The mean and sd of each column under ``do``; of its logarithm where it is measured so."""
        mean, covariance = self.law_of_readings(do)
        return pd.DataFrame(
            {"mean": mean, "sd": covariance.diagonal().clip(0) ** 0.5},
            list(self.likelihood.cells.measurements),
        )

    def law_of_readings(self, do: Do | None) -> tuple[np.ndarray, np.ndarray]:
        world = world_of(self.likelihood.network, merged(self.rates_at(self.optimum.logs), do))
        ((mean, covariance),) = self.likelihood.moments(
            self.optimum.logs[None], [Condition(world, self.likelihood.rates)]
        )
        return mean[0], covariance[0]

    def counterfactual(
        self, observed: Any, do: Do | None, draws: int = 1000, seed: Any = None, **options: Any
    ) -> Counterfactual:
        """``symscm.counterfactual``, with the draws spread over rates from the posterior."""
        check_count("draws", draws)
        judge, random = Determined(self.likelihood, self.optimum), random_generator(seed)
        given = options.pop("given", None)
        for name, action in by_names(do).items():
            at = judge.position.get(name)
            sets_a_value = not isinstance(action, Form) and action not in (0, None)
            if at is not None and sets_a_value and judge.sd(judge.single(at)) == np.inf:
                raise SymscmError(
                    f"The data do not determine {name}, so a new value for it means nothing. "
                    "Use Scale or Target."
                )
        observed = as_table(self.likelihood.network, observed)  # a file is read once
        sizes = [len(part) for part in np.array_split(range(draws), min(RATE_SETS, draws))]
        ask = functools.partial(counterfactual, self.likelihood.network, observed, do, **options)
        parts = [
            ask(draws=size, seed=random, given=merged(self.rates_at(logs), given))
            for size, logs in zip(sizes, self._rate_sets, strict=False)
        ]
        draw = list(parts[0].samples.dims)[-1]
        worlds = {
            world: xr.concat([getattr(part, world) for part in parts], draw)
            for world in ("samples", "factual")
        }
        return replace(
            parts[0], **worlds, effective_size=np.sum([part.effective_size for part in parts], 0)
        )

    @cached_property
    def _rate_sets(self) -> np.ndarray:
        random, progress, sets = random_generator(self.seed), Progress("Drawing rates"), []
        if self.chain is not None:
            return random.choice(self.chain, RATE_SETS)
        for done in range(RATE_SETS):
            sets.append(self.likelihood.resampled(self.optimum, random))
            progress.show(done / RATE_SETS)
        progress.close()
        return np.array(sets)

    def rates_at(self, logs: np.ndarray) -> dict[str, float]:
        return dict(zip(self.likelihood.rates, np.exp(logs).tolist(), strict=False))

    def parts(self) -> Sequence[str | pd.DataFrame]:
        cells = self.likelihood.cells
        source = f"{len(cells.readings):,} cells in {len(cells.conditions)} condition(s)"
        return [f"Fitted to {source}, with 90% intervals.", self.summary()]


def most_probable(network: Network, cells: Cells, free: Sequence[Any] | None = None) -> Fit:
    likelihood = Likelihood(network, cells, _free_rates(network, free))
    return Fit(likelihood, likelihood.maximise())


def _free_rates(network: Network, free: Sequence[Any] | None) -> list[str]:
    """The names of the parameters to fit, checked."""
    values = {symbol.name: network.values[symbol] for symbol in network.parameters}
    names = list(dict.fromkeys(map(str, network.rates if free is None else free)))
    for name in names:
        if name not in values:
            raise unknown_name(name, "parameter", values)
        if values[name] <= 0:
            raise SymscmError(
                f"{name} is fitted as a logarithm, and starts at {values[name]:g}. Start it above 0."
            )
    if len(names) > MOST_UNKNOWNS:
        raise SymscmError(
            f"{len(names)} rates are free, and the limit is {MOST_UNKNOWNS}. Name fewer in free=."
        )
    return names


def fit(
    network: Network,
    data: Source,
    seed: Any = None,
    *,
    measurements: Mapping[str, Measurement] | None = None,
    free: Sequence[Any] | None = None,
    method: str = "laplace",
    draws: int = 300,
) -> Fit:
    """Fit rates to cells at equilibrium, by their joint likelihood.

    Args:
        network: The network, whose rates are the starting values.
        data: A DataFrame, or a CSV, TSV or xlsx file, with a row for each cell. A column named
            ``do_<name>`` gives each row's intervention, and an empty cell is a missing value.
        seed: For NUTS, and for the rates that ``Fit.counterfactual`` draws.
        measurements: By column, what it reads if it is not the exact count that it is named after.
        free: The parameters to fit; by default all that the rate laws read.
        method: "laplace" takes intervals from the curvature at the optimum; "nuts" samples.
        draws: How many draws NUTS keeps.
    """
    if method not in ("laplace", "nuts"):
        raise unknown_name(method, "method", ("laplace", "nuts"))
    check_network(network)
    check_count("draws", draws)
    random = random_generator(seed)
    result = most_probable(network, read_cells(network, data, measurements), free)
    result, likelihood = replace(result, seed=int(random.integers(2**62))), result.likelihood
    if not likelihood.names:
        raise SymscmError("There is nothing to fit. Write the rates as named parameters.")
    if not result.optimum.converged:
        warn("The fit has not converged. Start from better rates, or free fewer of them.")
    rates = result.rates_at(result.optimum.logs)
    worlds = (world_of(network, rates | do) for do in likelihood.cells.conditions[:20])
    doubts = {each.reason for each in map(gaussian_fitness, worlds) if each.error > LARGEST_ERROR}
    if doubts:
        warn(f"The Gaussian likelihood is rough, because {listing(sorted(doubts), 2)}.")
    if method == "laplace":
        return result
    from symscm.inference.fitting.posterior import nuts_draws

    chain, divergences = nuts_draws(likelihood, result.optimum, draws, random)
    if divergences > draws / 20:
        warn(
            f"NUTS diverged in {divergences} of {draws} draws. "
            "Free fewer of the rates that the data leave open."
        )
    return replace(result, chain=chain)
