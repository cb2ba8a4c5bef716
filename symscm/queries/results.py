"""The answer to a counterfactual question."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from symscm.presentation.display import Displayed, described
from symscm.queries.tables import readings_table
from symscm.runtime.arrays import stack
from symscm.runtime.errors import SymscmError, listing
from symscm.runtime.explanations.weighing import AS_IT_STANDS, SEVERAL, Explanation
from symscm.runtime.measurement import Measurement
from symscm.runtime.questions.draws import compact
from symscm.runtime.verdicts import Outcome

WEIGHT_OF_A_DISPUTE = 0.1  # of all rates together, below which a cell disputes none
STATISTICS = ["factual", "mean", "sd", "low", "high", "effect", "effect_low", "effect_high"]


def interval(draws: np.ndarray, level: float) -> np.ndarray:
    """The central interval along the last axis. Its ends are values that were drawn."""
    if not 0 < level < 1:
        raise SymscmError(f"level is {level}. Give a probability, such as 0.9.")
    return np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=-1, method="inverted_cdf")


def _statistics(samples: np.ndarray, factual: np.ndarray, level: float) -> np.ndarray:
    """From (case, draw, ...) to (case, ..., STATISTICS)."""
    samples, factual = np.moveaxis(samples, 1, -1), np.moveaxis(factual, 1, -1)
    effect = samples - factual
    own = (factual.mean(-1), samples.mean(-1), samples.std(-1), *interval(samples, level))
    return stack([*own, effect.mean(-1), *interval(effect, level)])


def _disputed(explanations: list[Explanation]) -> dict[str, float]:
    """A snapshot cannot tell more activation from less deactivation; near ties go to the earlier reaction."""
    rates = [each for each in explanations if each.mechanism]
    if sum(each.weight for each in rates) < WEIGHT_OF_A_DISPUTE:
        return {}
    tied = [each for each in rates if 2 * each.weight >= max(other.weight for other in rates)]
    best = min(tied, key=lambda each: each.position)
    return {best.mechanism: best.factor}


def _in_words(explanation: Explanation) -> str:
    mechanism = (
        f" in {explanation.mechanism}"
        if explanation.mechanism not in ("", explanation.label)
        else ""
    )
    factor = f" x{explanation.factor:.2g}" if explanation.factor != 1 else ""
    return f"{explanation.label}{factor}{mechanism} ({explanation.weight:.0%})"


@dataclass(frozen=True, repr=False, eq=False)
class Counterfactual(Displayed):
    """Paired draws of both worlds, each a read-only Dataset by (case, draw) or (case, draw, time)."""

    samples: xr.Dataset
    factual: xr.Dataset  # the observation, with what was not observed filled in
    do: dict[str, Any]
    effective_size: np.ndarray  # how many independent draws or runs support each case
    outcome: Outcome  # how each part was answered for each case
    inactive: frozenset[str]  # the species that follow from totals
    factors: xr.Dataset  # each cell's own, as inferred, by (case, draw)
    variation: dict[str, float]  # their coefficients of variation between cells
    start: float | None  # when `do` begins, if that was given
    measurements: Mapping[str, Measurement]
    species_were_named: bool = False  # by `species=`, so that each is asked about
    converted_readings: pd.DataFrame | None = None  # in the unit that `in_units` has given

    @property
    def method(self) -> str:
        """The method that answered; where cases or parts needed several, all, joined by "+"."""
        return self.outcome.method

    @property
    def reason(self) -> str:
        return self.outcome.reason

    @property
    def error_bound(self) -> float | None:
        """On any probability, where the master equation answered."""
        return self.outcome.error_bound

    @cached_property
    def methods(self) -> tuple[str, ...]:
        return tuple("+".join(dict.fromkeys(v.method for v in own)) for own in self.outcome.by_cell)

    @cached_property
    def reasons(self) -> tuple[str, ...]:
        return tuple(
            "; ".join(dict.fromkeys(v.reason for v in own)) for own in self.outcome.by_cell
        )

    @cached_property
    def explanations(self) -> pd.DataFrame:
        """For each surprising case, its leading explanations, with their weights and factors."""
        cases = self.samples[next(iter(self.samples.dims))].to_numpy()
        rows = {
            (cases[cell], each.label): (each.weight, each.factor)
            for cell, own in self._explained.items()
            for each in own
        }
        index = pd.MultiIndex.from_tuples(rows, names=["case", "explanation"])
        table = pd.DataFrame(list(rows.values()), index, ["weight", "factor"])
        return table.droplevel("case") if len(cases) == 1 else table

    @cached_property
    def _explained(self) -> dict[int, list[Explanation]]:
        found: dict[int, list[Explanation]] = {}
        for verdict in self.outcome.verdicts:
            for cell in verdict.cells.tolist() if verdict.explanations else ():
                own = found.setdefault(cell, [])
                own += [each for each in verdict.explanations if each not in own]
        return dict(sorted(found.items()))

    @cached_property
    def at_odds(self) -> tuple[dict[str, float], ...]:
        """For each case, the mechanism whose rate would best explain it, with the factor."""
        cases = range(len(self.effective_size))
        return tuple(_disputed(self._explained.get(case, [])) for case in cases)

    @cached_property
    def readings(self) -> pd.DataFrame:
        """What was seen, as amounts: case, time, species, amount, and low and high at one sd."""
        if self.converted_readings is not None:
            return self.converted_readings
        return readings_table(self.outcome.sightings, self.measurements, self._labels[0])

    @property
    def _labels(self) -> list[pd.Index]:
        """Of the cases, and of the times if there are any."""
        case, _, *time = self.samples[next(iter(self.samples))].dims
        return [
            self.samples.indexes[case].rename("case"),
            *(self.samples.indexes[x].rename("time") for x in time),
        ]

    def outcomes(self, *outcomes: Any) -> Any:
        """Outcomes of the path in both worlds, such as ``Peak("ERK")``. The question needs ``read``."""
        from symscm.queries.outcomes import path_outcomes

        return path_outcomes(self, outcomes)

    @cached_property
    def effect(self) -> xr.Dataset:
        """Counterfactual minus factual, draw by draw."""
        gaps = {
            name: np.broadcast_to(np.subtract(*self._pair(name)), values.shape)
            for name, values in self.samples.items()
        }
        return self.samples.copy(data=gaps)

    def _pair(self, name: Hashable) -> tuple[np.ndarray, np.ndarray]:
        return compact(self.samples[name].to_numpy()), compact(self.factual[name].to_numpy())

    def summary(self, level: float = 0.9) -> pd.DataFrame:
        """Means and central intervals, by case if there are several, by species, and by any times read."""
        cases, *times = self._labels
        table = np.empty((len(cases), len(self.samples), *map(len, times), len(STATISTICS)))
        for at, name in enumerate(self.samples):
            table[:, at] = _statistics(*self._pair(name), level)
        index = pd.MultiIndex.from_product(
            [cases, pd.Index(list(self.samples), name="species"), *times]
        )
        frame = pd.DataFrame(table.reshape(len(index), -1), index, STATISTICS)
        return frame.droplevel("case") if len(cases) == 1 else frame

    def average(self, level: float = 0.9) -> pd.DataFrame:
        """The same for the mean over the cases: the average effect in these cells."""
        _, *times = self._labels
        table = np.empty((len(self.samples), *map(len, times), len(STATISTICS)))
        for at, name in enumerate(self.samples):
            samples, factual = (np.nanmean(x, 0, keepdims=True) for x in self._pair(name))
            table[at] = _statistics(samples, factual, level)
        species = pd.Index(list(self.samples), name="species")
        index = pd.MultiIndex.from_product([species, *times]) if times else species
        return pd.DataFrame(table.reshape(len(index), -1), index, STATISTICS)

    def factor_summary(self, level: float = 0.9) -> pd.DataFrame:
        """The mean and central interval of each inferred factor, by case if there are several."""
        cases, draws = self._labels[0], [x.to_numpy() for x in self.factors.values()]
        table = [stack([x.mean(-1), x.std(-1), *interval(x, level)]) for x in draws]
        index = pd.MultiIndex.from_product([cases, pd.Index(list(self.factors), name="factor")])
        values = np.array(table).reshape(len(draws), len(cases), 4).swapaxes(0, 1)
        frame = pd.DataFrame(values.reshape(len(index), 4), index, ["mean", "sd", "low", "high"])
        return frame.droplevel("case") if len(cases) == 1 else frame

    def plot(self, species: Sequence[str] | None = None) -> Any:
        """With ``read``, both worlds' course with the readings; otherwise histograms of the effect.

        By default it shows what was observed, and what the intervention moves most.
        """
        from symscm.presentation.plots import plot_answer

        return plot_answer(self, species)

    def plot_factors(self) -> Any:
        """The inferred factors, against how they vary between cells."""
        from symscm.presentation.plots import plot_factors

        return plot_factors(self)

    @property
    def notes(self) -> list[str]:
        """How the answer was found, in words."""
        notes = [f"do({described(self.do)}) by {self.method}, because {self.reason}."]
        if self._explained and len(self.effective_size) == 1:
            texts = (_in_words(each) for each in self._explained[0])
            notes.append(f"The cell is surprising. The answer averages over: {listing(texts, 6)}.")
        elif self._explained:
            leading = Counter(
                next((each.label for each in own if each.label != AS_IT_STANDS), SEVERAL)
                for own in self._explained.values()
            )
            counts = listing((f"{label} ({count})" for label, count in leading.most_common()), 6)
            notes.append(
                f"{len(self._explained)} cells are surprising, and best explained by: {counts}."
            )
        if (self.effective_size < list(self.samples.sizes.values())[1]).any():
            notes.append(
                f"The smallest effective sample size is {np.nanmin(self.effective_size):.0f}."
            )
        return notes

    def parts(self) -> Sequence[str | pd.DataFrame]:
        heading = (
            [f"The average over {len(self.effective_size)} cells:"]
            if len(self.effective_size) > 1
            else []
        )
        parts = [*self.notes, *heading, self.average()]
        if self.factors and len(self.effective_size) == 1:
            parts += ["The cell's factors:", self.factor_summary()]
        return parts
