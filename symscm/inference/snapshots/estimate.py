"""The most probable rates, under a likelihood that holds at those rates."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from symscm.inference.data import Cells, refuse_impossible
from symscm.inference.likelihood import NO_LAW, Likelihood, Optimum
from symscm.inference.snapshots.choice import (
    BEST,
    GAUSSIAN_FIRST,
    TRIVIAL,
    Candidates,
    Preference,
    chosen,
)
from symscm.inference.snapshots.exact import ExactSnapshots
from symscm.inference.snapshots.gaussian import GAUSSIAN, LOG_NORMAL, MOMENTS, GaussianSnapshots
from symscm.inference.snapshots.goodness_of_fit import goodness_of_fit
from symscm.inference.snapshots.readout import Moments, Readout, Snapshots, readouts
from symscm.inference.unknowns import (
    Unknown,
    Unknowns,
    allowing_signs,
    free_parameters,
    may_be_negative,
)
from symscm.network import Network
from symscm.queries.modules import equations_of
from symscm.runtime.errors import SymscmError, listing
from symscm.runtime.interventions import Do
from symscm.runtime.numerics.master import WORK_PER_SECOND
from symscm.runtime.numerics.stable_states import has_one_state
from symscm.runtime.progress import waiting

POOR_FIT = 1e-3  # the level at which a fit is said not to describe its data
MOST_ROUNDS = 4  # of choosing a likelihood and maximising it
SMALL_MOVE = 1.0  # in standard errors of each unknown; it does not change which likelihood holds
FURTHER_STARTS = 4
SPREAD_OF_STARTS = 0.7  # in the coordinates: a factor of 2
MOST_CONDITIONS_TO_ENUMERATE = 20  # beyond, the Gaussian likelihood is used wherever it holds
FEWEST_UNDER_LOG = 2.0  # with a smaller mean, one cell in seven or more would have no logarithm
PRESSES_ON_ZERO = -3.0  # the standard score at which a positive parameter is let go negative


@dataclass(frozen=True, eq=False)
class Problem:
    """A network, its cells, and what is to be fitted."""

    network: Network  # as it was given
    cells: Cells
    unknowns: Unknowns
    preference: Preference = BEST

    @cached_property
    def signed_network(self) -> Network:
        """The network to ask with fitted values in ``do``, some of which may be negative."""
        return allowing_signs(self.network, self.unknowns)

    def readouts(self, do: Do) -> list[Readout]:
        equations = equations_of(self.signed_network)
        return list(readouts(equations, self.unknowns, do, self.cells.measurements))

    @cached_property
    def blocks(self) -> list[tuple[Readout, np.ndarray, np.ndarray]]:
        """For each condition and independent part: its readout, its rows and their readings."""
        cells, found = self.cells, []
        place = {column: at for at, column in enumerate(cells.measurements)}
        for condition, do in enumerate(cells.conditions):
            rows = np.flatnonzero(cells.condition_of == condition)
            for readout in self.readouts(do):
                readings = cells.readings[rows][:, [place[k] for k in readout.measurements]]
                if (filled := ~np.isnan(readings).all(-1)).any():
                    found.append((readout, rows[filled], readings[filled]))
        return found

    def likelihood_of(self, terms: Sequence[Snapshots]) -> Likelihood:
        return Likelihood(self.unknowns, terms, len(self.cells.readings))

    def terms_at(self, point: np.ndarray) -> list[Snapshots]:
        """Those that hold at a point."""
        return [chosen(Candidates(*block, point), self.preference) for block in self.blocks]

    def laws_under(self, do: Do, point: np.ndarray, log_normal: bool = False) -> list[Snapshots]:
        """Terms without cells, which can say what would be read under another condition."""
        laws: list[Snapshots] = []
        for readout in self.readouts(do):
            empty = readout, np.zeros(0, dtype=int), np.zeros((0, len(readout.names))), point
            laws.append(
                GaussianSnapshots.at(*empty) if log_normal else chosen(Candidates(*empty), BEST)
            )
        return laws

    def moments(self, laws: Sequence[Snapshots], point: np.ndarray) -> Moments:
        """Of all columns, from the laws of the independent parts."""
        place = {column: at for at, column in enumerate(self.cells.measurements)}
        mean, covariance = np.zeros(len(place)), np.zeros((len(place), len(place)))
        for law in laws:
            own = [place[column] for column in law.readout.measurements]
            mean[own], covariance[np.ix_(own, own)] = law.moments(point)
        return mean, covariance


@dataclass(frozen=True, eq=False)
class Estimate:
    """The optimum of a problem, and the terms under which it was found."""

    problem: Problem
    terms: Sequence[Snapshots]
    optimum: Optimum

    @cached_property
    def likelihood(self) -> Likelihood:
        return self.problem.likelihood_of(self.terms)

    @cached_property
    def network(self) -> Network:
        """With the most probable rates."""
        rates = self.problem.unknowns.rates(self.optimum.point)
        return self.problem.network.with_parameters({k: float(x) for k, x in rates.items()})

    @property
    def methods(self) -> list[str]:
        return list(dict.fromkeys(term.method for term in self.terms))

    @cached_property
    def tests(self) -> pd.DataFrame:
        return goodness_of_fit(self.problem.network, self.terms, self.optimum.point)

    @cached_property
    def misfit(self) -> str:
        """Why the network does not describe the cells; empty if it does."""
        failed = self.tests[self.tests["adjusted"] < POOR_FIT]
        if len(failed):
            return f"they fail the test '{failed.index[0]}'"
        if LOG_NORMAL in self.methods:
            return "many of its cells would have none of a species that is read as a logarithm"
        return ""

    def laws_under(self, do: Do, point: np.ndarray | None = None) -> list[Snapshots]:
        point = self.optimum.point if point is None else point
        return self.problem.laws_under(do, point, LOG_NORMAL in self.methods)

    def moments_under(self, do: Do, point: np.ndarray | None = None) -> Moments:
        point = self.optimum.point if point is None else point
        return self.problem.moments(self.laws_under(do, point), point)


def most_probable(
    network: Network, cells: Cells, free: Sequence[Any] | None = None, preference: Preference = BEST
) -> Estimate:
    """Fit the ``free`` parameters, and each scale and noise that the measurements leave open."""
    unknowns = free_parameters(network, cells, free)
    refuse_impossible(network, cells, unknowns.names)
    if preference is BEST and len(cells.conditions) > MOST_CONDITIONS_TO_ENUMERATE:
        preference = GAUSSIAN_FIRST
    with waiting("Fitting"):
        problem = _with_measurements(Problem(network, cells, unknowns, preference))
        best = _best_estimate(problem)
        if pressing := _pressing_on_zero(best):
            freed = replace(problem, unknowns=problem.unknowns.with_signs_free(pressing))
            with contextlib.suppress(*NO_LAW):  # then the positive values stand
                best = _best_estimate(freed)
    _refuse_if_ruled_out(best)
    if not (best.optimum.converged or best.misfit):
        raise SymscmError("The fit does not converge. Start from better rates, or free fewer.")
    return best


def _with_measurements(problem: Problem) -> Problem:
    """Add each free scale and noise to the unknowns, starting from what the readings suggest."""
    cells, unknowns = problem.cells, []
    has_free_scale = any(each.scale is None for each in cells.measurements.values())
    expected = _expected_amounts(problem) if has_free_scale else {}
    for readings, (column, each) in zip(cells.readings.T, cells.measurements.items(), strict=True):
        if each.scale is None:
            level = np.exp(np.nanmean(readings)) if each.log else abs(np.nanmean(readings))
            guess = level / expected[column] if level * expected[column] > 0 else 1.0
            unknowns.append(Unknown(f"scale of {column}", guess))
        if each.noise is None:
            unknowns.append(Unknown(f"noise of {column}", np.nanstd(readings) / 2 or 1.0))
    return replace(problem, unknowns=replace(problem.unknowns, of_measurements=tuple(unknowns)))


def _expected_amounts(problem: Problem) -> dict[str, float]:
    """The mean of what each column reads at the starting values, over the conditions."""
    cells, point = problem.cells, problem.unknowns.first
    plain = {k: replace(x, scale=1.0, noise=0.0, log=False) for k, x in cells.measurements.items()}
    counted, means = replace(problem, cells=replace(cells, measurements=plain)), []
    for do in cells.conditions[:MOST_CONDITIONS_TO_ENUMERATE]:
        try:
            laws = counted.laws_under(do, point)
        except NO_LAW:  # a guess can be rough
            laws = counted.laws_under(do, point, log_normal=True)
        means.append(counted.moments(laws, point)[0])
    return dict(zip(plain, np.mean(means, 0), strict=True))


def _best_estimate(problem: Problem) -> Estimate:
    """The first that describes the cells, or else the most probable."""
    found: list[Estimate] = []
    refusals = []
    is_simple = has_one_state(equations_of(problem.signed_network))
    for start in _starts(problem):
        try:
            found.append(_settled(problem, start))
        except NO_LAW as refusal:
            refusals.append(refusal)
            continue
        # With one stable state, two moments leave no other regime for a further start to find.
        is_final = is_simple and set(found[-1].methods) <= {GAUSSIAN, MOMENTS}
        if is_final or not found[-1].misfit:
            return found[-1]
    if not found and isinstance(refusals[0], SymscmError):
        raise refusals[0]
    if not found:
        raise SymscmError("The readings have no covariance at these rates. Start from others.")
    best = max(found, key=lambda each: each.optimum.log_posterior)
    if is_simple or not all(map(_is_trivially_exact, best.terms)):
        return best
    return _from_further_starts(best)


def _starts(problem: Problem) -> list[Estimate | np.ndarray]:
    """Matching two moments gets near from far away, but may pick the wrong regime."""
    first = problem.unknowns.first
    try:
        terms = [GaussianSnapshots.at(*block, first) for block in problem.blocks]
        optimum = problem.likelihood_of(terms).maximise(first, is_near=False)
    except NO_LAW:
        return [first]
    return [Estimate(problem, terms, optimum), first]


def _from_further_starts(best: Estimate) -> Estimate:
    """A switch's likelihood can have several maxima, so look further before a fit is called poor."""
    problem, unknowns = best.problem, best.problem.unknowns
    cheap = replace(problem, preference=(Candidates.trivially_exact,))
    random = np.random.default_rng(0)  # fixed, so that the same data give the same fit
    for _ in range(FURTHER_STARTS if unknowns.all else 0):
        start = unknowns.first + SPREAD_OF_STARTS * random.standard_normal(len(unknowns.all))
        with contextlib.suppress(*NO_LAW):
            other = replace(_settled(cheap, np.maximum(start, unknowns.lowest)), problem=problem)
            best = max(best, other, key=lambda each: each.optimum.log_posterior)
        if not best.misfit:
            break
    return best


def _is_trivially_exact(term: Snapshots) -> bool:
    return isinstance(term, ExactSnapshots) and term.law.work <= TRIVIAL * WORK_PER_SECOND


def _settled(problem: Problem, start: Estimate | np.ndarray) -> Estimate:
    """Choose the likelihood and maximise it, in turn, until the choice holds at the optimum."""
    if isinstance(start, Estimate):
        estimate, point = start, start.optimum.point
    else:
        estimate, point = None, start
    for _ in range(MOST_ROUNDS):
        if estimate is not None and _too_few_under_log(estimate):
            gaussian = (term for term in estimate.terms if isinstance(term, GaussianSnapshots))
            return replace(estimate, terms=[replace(term, method=LOG_NORMAL) for term in gaussian])
        terms = problem.terms_at(point)
        optimum = problem.likelihood_of(terms).maximise(point, is_near=estimate is not None)
        estimate = Estimate(problem, terms, optimum)
        move, point = optimum.point - point, optimum.point
        stayed = move @ optimum.information @ move <= SMALL_MOVE**2 * len(move)
        if stayed or all(isinstance(term, ExactSnapshots) for term in terms):
            break
    assert estimate is not None
    return estimate


def _too_few_under_log(estimate: Estimate) -> bool:
    """Whether a Gaussian fit has driven a species under a logarithm down to a molecule or two.

    Cells without any would then be common, and none was seen. That happens where reaction noise must
    stand in for variation between cells. The fit is then reported as poor, whatever its tests say.
    """
    scarce = False
    for term in estimate.terms:
        if not isinstance(term, GaussianSnapshots):
            return False
        readout, point = term.readout, estimate.optimum.point
        logged = np.isin(readout.names, readout.species) & readout.is_logarithmic
        if (
            logged.any()
            and (term.law.of_amounts(point[None])[0][0, logged] < FEWEST_UNDER_LOG).any()
        ):
            scarce |= Candidates(readout, term.rows, term.readings, point).trivially_exact() is None
    return scarce


def _pressing_on_zero(estimate: Estimate) -> list[str]:
    """The positive parameters that the data would make negative, and whose meaning allows it."""
    problem = estimate.problem
    _, gradient, information = estimate.likelihood.evaluate(estimate.optimum.point)
    pressing = gradient < PRESSES_ON_ZERO * np.sqrt(information.diagonal())
    shrunk = estimate.optimum.point < problem.unknowns.prior_mean
    return [
        each.name
        for each in itertools.compress(problem.unknowns.parameters, pressing & shrunk)
        if each.scaling.unit is None and may_be_negative(problem.network, problem.cells, each.name)
    ]


def _refuse_if_ruled_out(estimate: Estimate) -> None:
    for term in estimate.terms:
        if isinstance(term, ExactSnapshots) and estimate.misfit:
            wrong = term.rows[term.ruled_out(estimate.optimum.point)]
            if len(wrong) == len(term.rows):
                raise SymscmError(
                    f"No rates were found at which the network can give the readings of "
                    f"{listing(term.readout.measurements, 5)} in cells "
                    f"{listing(estimate.problem.cells.labels[wrong], 5)}. Correct the data or "
                    "the network, or start from other rates."
                )
