"""Rates from snapshots of cells."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from symscm.inference.data import Source
from symscm.inference.fitting.combinations import Combination, Identifiability
from symscm.inference.fitting.counterfactuals import FittedQuestion
from symscm.inference.fitting.estimate import Estimate, Problem, problem_of
from symscm.inference.fitting.search import Search, most_probable
from symscm.inference.likelihood import Likelihood, Optimum
from symscm.inference.reading import read_tables
from symscm.inference.tables import AT_EQUILIBRIUM, Condition
from symscm.inference.unknowns import around, differences
from symscm.network import Network
from symscm.presentation.display import Displayed
from symscm.queries.modules import check_network
from symscm.queries.results import Counterfactual, interval
from symscm.queries.units import accepts_units
from symscm.runtime.errors import (
    SymscmError,
    check_count,
    listing,
    random_generator,
    unknown_name,
    warn,
)
from symscm.runtime.interventions import Do, by_names
from symscm.runtime.interventions.forms import Form
from symscm.runtime.measurement import Measurement
from symscm.runtime.progress import Progress, waiting

RATE_SETS = 25  # that carry a fit's uncertainty into a counterfactual
# Where each set takes a solve or a simulation, this many do if the rates matter little: if the
# standard error of each predicted mean is under this share of the spread among cells.
FEW_RATE_SETS, SMALL_DOUBT = 5, 0.15
LINEAR_DOUBT = 0.1  # up to this relative error, a prediction is linear in the unknowns
MOST_DIVERGENT = 0.05  # of the draws of NUTS


@dataclass(frozen=True, repr=False, eq=False)
class Fit(Displayed):
    """Fitted rates. Only what ``summary`` gives an interval for is known; the rest stay near their start."""

    estimate: Estimate
    seed: int = 0
    chain: np.ndarray | None = None  # after NUTS, its draws as (draw, unknown)
    _summaries: dict[float, pd.DataFrame] = field(default_factory=dict, init=False)
    _rate_sets: list[np.ndarray] = field(default_factory=list, init=False)

    @property
    def likelihood(self) -> Likelihood:
        return self.estimate.likelihood

    @property
    def optimum(self) -> Optimum:
        return self.estimate.optimum

    @property
    def method(self) -> str:
        """The likelihood: "exact", "gaussian" or "moments"; or several, joined by "+"."""
        return "+".join(self.estimate.methods)

    @property
    def describes_data(self) -> bool:
        """False if a test of ``check`` rejects the fitted network at the 0.1% level."""
        return not self.estimate.misfit

    @cached_property
    def network(self) -> Network:
        """The network with the most probable rates."""
        return self.estimate.network

    @cached_property
    def fixed(self) -> dict[str, float]:
        """The parameters with a number of their own that were not fitted."""
        network, fitted = self.estimate.problem.network, set(self.likelihood.names)
        numbers = (s for s, formula in network.parameters.items() if not formula.free_symbols)
        return {s.name: network.values[s] for s in numbers if s.name not in fitted}

    @property
    def model(self) -> Callable[[], Any]:
        """The posterior as a Pyro model. Its site log_values follows ``likelihood.names``."""
        from symscm.inference.fitting.posterior import pyro_model

        return pyro_model(self.likelihood)

    @cached_property
    def _identifiability(self) -> Identifiability:
        return Identifiability(self.estimate.problem.network, self.likelihood, self.optimum)

    def summary(self, level: float = 0.9) -> pd.DataFrame:
        """Each combination that the data determine, with its interval; then the open ones, with NaN.

        Where the network does not describe the cells, "poor fit" takes the place of "determined".
        """
        _check_level(level)
        if level not in self._summaries:
            with waiting("Finding the intervals"):
                self._summaries[level] = self._summary(level)
        return self._summaries[level].copy()

    def _summary(self, level: float) -> pd.DataFrame:
        combinations, rows = self._identifiability.combinations(), {}
        status = "determined" if self.describes_data else "poor fit"
        for combination in combinations:
            coordinates = self._centre_and_ends(combination, level)
            rows[combination.label] = (*combination.scaling.reported(coordinates), status)
        combined = {at for each in combinations for at in (*each.weights, each.divisor)}
        for at, name in enumerate(self.likelihood.names):
            status = "only in combination" if at in combined else "not determined"
            rows.setdefault(name, (np.nan, np.nan, np.nan, status))
        table = pd.DataFrame.from_dict(rows, "index", columns=["estimate", "low", "high", "status"])
        table.attrs["notes"] = self.notes
        return table.rename_axis("quantity")

    def _centre_and_ends(self, combination: Combination, level: float) -> np.ndarray:
        if self.chain is None:
            centre = combination.coordinate(self.optimum.point)
            return np.append(centre, self._identifiability.interval(combination, level))
        draws = combination.coordinate(self.chain)
        centre = np.median(draws)
        reach = (interval(draws, level) - centre) * self._identifiability.inflation(combination)
        return np.append(centre, centre + reach)

    @accepts_units
    def predict(self, do: Do | None = None, level: float = 0.9) -> pd.DataFrame:
        """What each column would read under ``do``; its logarithm where it is measured so.

        Returns:
            A row for each column. ``mean`` is at the most probable rates, and lies between ``low``
            and ``high`` with the chance ``level``. ``sd`` is that of a new cell: it has both the
            spread among cells and the doubt about the mean.
        """
        _check_level(level)
        mean, spread, error = self._linear_prediction(do or {})
        ends = mean + np.outer([-1, 1], special.ndtri((1 + level) / 2) * error)
        measurements = self.estimate.problem.measurements
        size = np.where([each.log for each in measurements.values()], 1, abs(mean))
        if (curved := error > LINEAR_DOUBT * size).any():
            # With these ranks, as few draws as this give an interval with the stated chance.
            points = self._drawn_points(max(RATE_SETS, round(2 / (1 - level))))
            means = np.array([self.estimate.moments_under(do or {}, each)[0] for each in points])
            shares = [(1 - level) / 2, (1 + level) / 2]
            ends = np.where(curved, np.quantile(means, shares, 0, method="weibull"), ends)
            error = np.where(curved, np.sqrt(((means - mean) ** 2).mean(0)), error)
        columns = {"mean": mean, "sd": np.hypot(spread, error), "low": ends[0], "high": ends[1]}
        return pd.DataFrame(columns, list(measurements))

    def _linear_prediction(self, do: Do) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each column's mean, its sd among cells, and the standard error of that mean."""
        predict = self.estimate.predictor(Condition(do), AT_EQUILIBRIUM)
        moments = [[x[0] for x in predict(point)] for point in around(self.optimum.point)]
        gradient = differences(np.array([mean for mean, _ in moments]))
        variance = (gradient * (self._identifiability.covariance @ gradient)).sum(0)
        mean, covariance = moments[0]
        return mean, covariance.diagonal().clip(0) ** 0.5, variance.clip(0) ** 0.5

    @accepts_units
    def counterfactual(
        self, observed: Any, do: Do | None, draws: int = 1000, seed: Any = None, **options: Any
    ) -> Counterfactual:
        """``symscm.counterfactual``, with the draws spread over rates from the posterior.

        A column that was fitted with a Measurement is read through it.
        """
        check_count("draws", draws)
        self._refuse_open_values(do)
        random = random_generator(seed)
        question = FittedQuestion(self.estimate.problem, observed, do, options, random)
        sizes = _shares(draws, RATE_SETS)
        methods = set(question.answer(self.optimum.point, sizes[0]).method.split("+"))
        if self._is_sure_of(do):  # then every set of rates gives nearly the same law
            if methods == {"lna"}:
                question.options["method"] = "lna"
            elif methods & {"master", "paths"}:
                sizes = _shares(draws, FEW_RATE_SETS)
        answers = []
        with Progress("Answering for each set of rates") as progress:
            for point, size in zip(self._drawn_points(len(sizes)), sizes, strict=True):
                answers.append(question.answer(point, size))
                progress.show(len(answers) / len(sizes))
        return question.joined(answers)

    def _is_sure_of(self, do: Do | None) -> bool:
        try:
            _, spread, error = self._linear_prediction(do or {})
        except SymscmError:  # no likelihood describes that world
            return False
        return bool((error <= SMALL_DOUBT * spread).all())

    def _refuse_open_values(self, do: Do | None) -> None:
        judge = self._identifiability
        for name, action in by_names(do).items():
            sets_a_value = not isinstance(action, Form) and action not in (0, None)
            at = judge.position.get(name)
            if sets_a_value and at is not None and not judge.is_determined(judge.single(at)):
                raise SymscmError(
                    f"The data do not determine {name}, so a new value for it means nothing. "
                    "Use Scale or Target."
                )

    def _drawn_points(self, count: int) -> list[np.ndarray]:
        """Draws from the posterior. They are kept, and each depends only on the seed and its place."""
        with Progress("Drawing rates") as progress:
            for at in range(len(self._rate_sets), count):
                random = np.random.default_rng([self.seed, at])
                if self.chain is None:
                    self._rate_sets.append(self.likelihood.resampled(self.optimum, random))
                else:
                    self._rate_sets.append(random.choice(self.chain))
                progress.show(at / count)
        return self._rate_sets[:count]

    @property
    def notes(self) -> list[str]:
        """What was fitted and how, in words."""
        data = " and ".join(table.description for table in self.estimate.problem.tables)
        notes = [f"Fitted to {data}, by the {' and the '.join(self.estimate.methods)} likelihood."]
        if self.fixed:
            notes.append(f"Not fitted: {listing(self.fixed)}.")
        if self.estimate.misfit:
            notes.append(
                f"The network does not describe these cells: {self.estimate.misfit}. Do not trust "
                "its intervals; check and score_edges show what is amiss."
            )
        return notes

    def parts(self) -> Sequence[str | pd.DataFrame]:
        return [*self.notes, "Estimates, with 90% intervals:", self.summary()]


def _shares(draws: int, sets: int) -> list[int]:
    return [len(part) for part in np.array_split(range(draws), min(sets, draws))]


def _check_level(level: float) -> None:
    if not 0 < level < 1:
        raise SymscmError(f"level is {level}. Give a probability, such as 0.9.")


def fit(
    network: Network,
    data: Source,
    seed: Any = None,
    *,
    measurements: Mapping[str, Measurement] | None = None,
    free: Sequence[Any] | None = None,
    method: str = "laplace",
    draws: int = 300,
    priors: Mapping[Any, Any] | None = None,
    bounds: Mapping[Any, Any] | None = None,
    starts: int | None = None,
    threads: int = 1,
    executor: Any = None,
) -> Fit:
    """Fit rates to cells at equilibrium, by their joint likelihood.

    Args:
        network: The network, whose rates are the starting values.
        data: A DataFrame, or a CSV, TSV or xlsx file, with a row for each cell. A column named
            after a parameter or an input, or ``do_<name>``, gives each row's condition. An empty
            cell is a missing value.
        seed: For NUTS, and for the rates that ``Fit.counterfactual`` draws.
        measurements: By column, what it reads if it is not the exact count that it is named after.
        free: The parameters to fit; by default all that the rate laws read.
        method: "laplace" takes intervals from the curvature at the optimum; "nuts" samples.
        draws: How many draws NUTS keeps.
    """
    check_network(network)
    search = Search(starts, threads, executor, random_generator(0 if seed is None else seed))
    tables = read_tables(network, data, measurements)
    return fit_of(problem_of(network, tables, free, priors, bounds), search, seed, method, draws)


def fit_of(problem: Problem, search: Search, seed: Any, method: str, draws: int) -> Fit:
    """``fit``, once the data have been read."""
    if method not in ("laplace", "nuts"):
        raise unknown_name(method, "method", ("laplace", "nuts"))
    check_count("draws", draws)
    random = random_generator(seed)
    if not problem.unknowns.all:
        raise SymscmError("There is nothing to fit. Write the rates as named parameters.")
    estimate = most_probable(problem, search)
    result = Fit(estimate, int(random.integers(2**62)))
    if method == "laplace":
        return result
    from symscm.inference.fitting.posterior import nuts_draws

    chain, divergences = nuts_draws(estimate.likelihood, estimate.optimum, draws, random)
    if divergences > MOST_DIVERGENT * draws:
        warn(
            f"NUTS diverged in {divergences} of {draws} draws, so the intervals are those of "
            "method='laplace'. To sample, free fewer of the rates that the data leave open."
        )
        return result
    return replace(result, chain=chain)
