"""Cells at equilibrium, as a table that a fit can take."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np
import pandas as pd

from symscm.inference.cells.choice import (
    BEST,
    GAUSSIAN_FIRST,
    TRIVIAL,
    Candidates,
    Preference,
    chosen,
)
from symscm.inference.cells.exact import ExactSnapshots
from symscm.inference.cells.gaussian import GAUSSIAN, LOG_NORMAL, MOMENTS, GaussianSnapshots
from symscm.inference.cells.goodness_of_fit import goodness_of_fit
from symscm.inference.cells.readout import Moments, Readout, Snapshots, readouts
from symscm.inference.data import Cells, refuse_impossible
from symscm.inference.likelihood import NO_LAW, Term
from symscm.inference.tables import Condition, ParametricModel, Prediction, Predictor, Table
from symscm.inference.unknowns import Unknown
from symscm.runtime.errors import SymscmError, listing
from symscm.runtime.interventions import Do
from symscm.runtime.measurement import Measurement
from symscm.runtime.numerics.master import WORK_PER_SECOND
from symscm.runtime.numerics.stable_states import has_one_state

MOST_CONDITIONS_TO_ENUMERATE = 20  # beyond, the Gaussian likelihood is used wherever it holds
FEWEST_UNDER_LOG = 2.0  # with a smaller mean, one cell in seven or more would have no logarithm


@dataclass(frozen=True, eq=False)
class SnapshotTable(Table):
    """Cells at equilibrium, and the order in which their likelihoods are tried."""

    cells: Cells
    preference: Preference = BEST

    @property
    def size(self) -> int:
        return len(self.cells.readings)

    @cached_property
    def conditions(self) -> Sequence[Condition]:
        return [Condition(do) for do in self.cells.conditions]

    @property
    def measurements(self) -> Mapping[str, Measurement]:
        return self.cells.measurements

    @property
    def description(self) -> str:
        return f"{self.size:,} cells in {len(self.conditions)} condition(s)"

    @property
    def sees_variation(self) -> bool:
        return True

    def typical_values(self) -> dict[str, float]:
        return self.cells.typical_values()

    def unknowns(self, model: ParametricModel) -> Sequence[Unknown]:
        """Each free scale and noise, starting from what the readings suggest."""
        cells, unknowns = self.cells, []
        refuse_impossible(model.network, cells, model.unknowns.names)
        has_free_scale = any(each.scale is None for each in cells.measurements.values())
        expected = self._expected_amounts(model) if has_free_scale else {}
        for readings, (column, each) in zip(
            cells.readings.T, cells.measurements.items(), strict=True
        ):
            if each.scale is None:
                level = np.exp(np.nanmean(readings)) if each.log else abs(np.nanmean(readings))
                guess = level / expected[column] if level * expected[column] > 0 else 1.0
                unknowns.append(Unknown(f"scale of {column}", guess))
            if each.noise is None:
                unknowns.append(Unknown(f"noise of {column}", np.nanstd(readings) / 2 or 1.0))
        return unknowns

    def first_terms(self, model: ParametricModel, point: np.ndarray) -> Sequence[Term]:
        """Matching two moments gets near from far away, but may pick the wrong regime."""
        return [GaussianSnapshots.at(*block, point) for block in self._blocks(model)]

    def terms(
        self, model: ParametricModel, point: np.ndarray, previous: Sequence[Term] = ()
    ) -> Sequence[Term]:
        if previous and all(isinstance(term, ExactSnapshots) for term in previous):
            return previous
        if previous and _too_few_under_log(previous, point):
            gaussian = (term for term in previous if isinstance(term, GaussianSnapshots))
            return [replace(term, method=LOG_NORMAL) for term in gaussian]
        preference = self.preference
        if preference is BEST and len(self.conditions) > MOST_CONDITIONS_TO_ENUMERATE:
            preference = GAUSSIAN_FIRST
        return [chosen(Candidates(*block, point), preference) for block in self._blocks(model)]

    def predictor(
        self,
        model: ParametricModel,
        terms: Sequence[Term],
        condition: Condition,
        times: np.ndarray,
        point: np.ndarray,
    ) -> Predictor:
        if np.isfinite(times).any() or condition.before is not None:
            raise SymscmError(
                "Cells at equilibrium say nothing of how fast things change. Leave out times= and "
                "before=, or fit a time course."
            )
        log_normal = any(term.method == LOG_NORMAL for term in terms)
        laws = self._laws_under(model, condition.do, point, log_normal)

        def predict(near: np.ndarray) -> Prediction:
            mean, covariance = self._moments(laws, near)
            return Prediction(mean[None], covariance[None])

        return predict

    def observed(self) -> pd.DataFrame:
        readings = pd.DataFrame(self.cells.readings, columns=list(self.measurements))
        tidy = readings.assign(condition=self.cells.condition_of).melt(
            "condition", var_name="column"
        )
        groups = tidy.dropna().groupby(["condition", "column"], sort=False)["value"]
        return groups.agg(mean="mean", error="sem").reset_index().assign(time=np.inf)

    def tests(
        self, model: ParametricModel, terms: Sequence[Term], point: np.ndarray
    ) -> pd.DataFrame:
        return goodness_of_fit(model.network, cast(Sequence[Snapshots], terms), point)

    def misfit(self, terms: Sequence[Term]) -> str:
        if any(term.method == LOG_NORMAL for term in terms):
            return "many of its cells would have none of a species that is read as a logarithm"
        return ""

    def has_one_optimum(self, model: ParametricModel, terms: Sequence[Term]) -> bool:
        """With one stable state, two moments leave no other regime for a further start to find."""
        methods = {term.method for term in terms}
        return methods <= {GAUSSIAN, MOMENTS} and has_one_state(model.equations)

    def for_further_starts(self, model: ParametricModel, terms: Sequence[Term]) -> Table | None:
        """A switch's likelihood can have several maxima."""
        if has_one_state(model.equations) or not all(map(_is_trivially_exact, terms)):
            return None
        return replace(self, preference=(Candidates.trivially_exact,))

    def refuse_if_ruled_out(self, terms: Sequence[Term], point: np.ndarray) -> None:
        for term in (term for term in terms if isinstance(term, ExactSnapshots)):
            wrong = term.rows[term.ruled_out(point)]
            if len(wrong) == len(term.rows):
                raise SymscmError(
                    f"No rates were found at which the network can give the readings of "
                    f"{listing(term.readout.measurements, 5)} in cells "
                    f"{listing(self.cells.labels[wrong], 5)}. Correct the data or "
                    "the network, or start from other rates."
                )

    def _readouts(self, model: ParametricModel, do: Do) -> list[Readout]:
        return list(readouts(model.equations, model.unknowns, do, self.measurements))

    def _blocks(self, model: ParametricModel) -> list[tuple[Readout, np.ndarray, np.ndarray]]:
        """For each condition and independent part: its readout, its rows and their readings."""
        cells, found = self.cells, []
        place = {column: at for at, column in enumerate(cells.measurements)}
        for condition, do in enumerate(cells.conditions):
            rows = np.flatnonzero(cells.condition_of == condition)
            for readout in self._readouts(model, do):
                readings = cells.readings[rows][:, [place[k] for k in readout.measurements]]
                if (filled := ~np.isnan(readings).all(-1)).any():
                    found.append((readout, rows[filled], readings[filled]))
        return found

    def _laws_under(
        self, model: ParametricModel, do: Do, point: np.ndarray, log_normal: bool = False
    ) -> list[Snapshots]:
        """Terms without cells, which can say what would be read under another condition."""
        laws: list[Snapshots] = []
        for readout in self._readouts(model, do):
            empty = readout, np.zeros(0, dtype=int), np.zeros((0, len(readout.names))), point
            laws.append(
                GaussianSnapshots.at(*empty) if log_normal else chosen(Candidates(*empty), BEST)
            )
        return laws

    def _moments(self, laws: Sequence[Snapshots], point: np.ndarray) -> Moments:
        """Of all columns, from the laws of the independent parts."""
        place = {column: at for at, column in enumerate(self.measurements)}
        mean, covariance = np.zeros(len(place)), np.zeros((len(place), len(place)))
        for law in laws:
            own = [place[column] for column in law.readout.measurements]
            mean[own], covariance[np.ix_(own, own)] = law.moments(point)
        return mean, covariance

    def _expected_amounts(self, model: ParametricModel) -> dict[str, float]:
        """The mean of what each column reads at the starting values, over the conditions."""
        cells, point = self.cells, model.unknowns.first
        plain = {
            k: replace(x, scale=1.0, noise=0.0, log=False) for k, x in cells.measurements.items()
        }
        counted, means = replace(self, cells=replace(cells, measurements=plain)), []
        for do in cells.conditions[:MOST_CONDITIONS_TO_ENUMERATE]:
            try:
                laws = counted._laws_under(model, do, point)
            except NO_LAW:  # a guess can be rough
                laws = counted._laws_under(model, do, point, log_normal=True)
            means.append(counted._moments(laws, point)[0])
        return dict(zip(plain, np.mean(means, 0), strict=True))


def _is_trivially_exact(term: Term) -> bool:
    return isinstance(term, ExactSnapshots) and term.law.work <= TRIVIAL * WORK_PER_SECOND


def _too_few_under_log(terms: Sequence[Term], point: np.ndarray) -> bool:
    """Whether a Gaussian fit has driven a species under a logarithm down to a molecule or two.

    Cells without any would then be common, and none was seen. That happens where reaction noise must
    stand in for variation between cells. The fit is then reported as poor, whatever its tests say.
    """
    scarce = False
    for term in terms:
        if not isinstance(term, GaussianSnapshots):
            return False
        readout = term.readout
        logged = np.isin(readout.names, readout.species) & readout.is_logarithmic
        if (
            logged.any()
            and (term.law.of_amounts(point[None])[0][0, logged] < FEWEST_UNDER_LOG).any()
        ):
            scarce |= Candidates(readout, term.rows, term.readings, point).trivially_exact() is None
    return scarce
