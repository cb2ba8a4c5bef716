"""The answer to a counterfactual question."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from symscm.queries.display import Displayed
from symscm.runtime.errors import SymscmError, listing, unknown_name


def interval(draws: np.ndarray, level: float) -> np.ndarray:
    """The central interval along the last axis. Its ends are values that were drawn."""
    if not 0 < level < 1:
        raise SymscmError(f"level is {level}. Give a probability, such as 0.9.")
    return np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=-1, method="inverted_cdf")


@dataclass(frozen=True, repr=False, eq=False)
class Counterfactual(Displayed):
    """Paired draws of both worlds, each a Dataset by (case, draw). The tuples run over the cases."""

    samples: xr.Dataset
    factual: xr.Dataset  # the observation, with what was not observed filled in
    do: dict[str, Any]
    methods: tuple[str, ...]
    reasons: tuple[str, ...]
    effective_size: np.ndarray  # how many independent draws or runs support each case
    at_odds: tuple[
        dict[str, float], ...
    ]  # mechanisms whose rate the data dispute, and by what factor

    @property
    def method(self) -> str:
        """The method that answered; where cells needed different ones, all of them, joined by "+"."""
        return "+".join(name for name, _ in Counter(self.methods).most_common())

    @property
    def reason(self) -> str:
        return "; ".join(dict.fromkeys(self.reasons))

    @cached_property
    def effect(self) -> xr.Dataset:
        """Counterfactual minus factual, draw by draw."""
        return self.samples - self.factual

    def summary(self, level: float = 0.9) -> pd.DataFrame:
        """Means and central intervals: a row for each species, and for each case if there are several."""
        cases = self.samples[next(iter(self.samples.dims))].to_numpy()
        blocks = [
            self._statistics(self.samples[name].to_numpy(), self.factual[name].to_numpy(), level)
            for name in self.samples
        ]
        index = pd.MultiIndex.from_product([cases, list(self.samples)], names=["case", "species"])
        table = pd.DataFrame(
            {key: np.array([block[key] for block in blocks]).T.ravel() for key in blocks[0]}, index
        )
        return table.droplevel("case") if len(cases) == 1 else table

    def average(self, level: float = 0.9) -> pd.DataFrame:
        """The same for the mean over the cases: the average effect in these cells."""
        rows = {
            name: self._statistics(
                np.nanmean(self.samples[name], 0), np.nanmean(self.factual[name], 0), level
            )
            for name in self.samples
        }
        return pd.DataFrame(rows).T.rename_axis("species")

    @staticmethod
    def _statistics(
        samples: np.ndarray, factual: np.ndarray, level: float
    ) -> dict[str, np.ndarray]:
        effect = samples - factual
        columns = (
            factual.mean(-1),
            samples.mean(-1),
            samples.std(-1),
            *interval(samples, level),
            effect.mean(-1),
            *interval(effect, level),
        )
        return dict(
            zip(
                ("factual", "mean", "sd", "low", "high", "effect", "effect_low", "effect_high"),
                columns,
                strict=True,
            )
        )

    def plot(self, species: Sequence[str] | None = None) -> Any:
        """Histograms of the effect, on the species named or else on those that it moves."""
        from symscm.plots import plot_effects

        for name in set([species] if isinstance(species, str) else species or ()) - set(
            self.samples
        ):
            raise unknown_name(name, "species or output", map(str, self.samples))
        return plot_effects(self.effect, species, f"do({self._intervention}), by {self.method}")

    @property
    def _intervention(self) -> str:
        return ", ".join(f"{name}={action}" for name, action in self.do.items())

    @property
    def notes(self) -> list[str]:
        """How the answer was found, in words."""
        notes = [f"do({self._intervention}) by {self.method}, because {self.reason}."]
        blamed = Counter(name for suspects in self.at_odds for name in suspects)
        if blamed and len(self.at_odds) == 1:
            factors = (f"{name} (rate x{factor:.2g})" for name, factor in self.at_odds[0].items())
            notes.append(f"At odds with the observation: {listing(factors)}.")
        elif blamed:
            counts = (f"{name} ({count})" for name, count in blamed.most_common())
            notes.append(f"At odds with some cells: {listing(counts)}.")
        if (self.effective_size < list(self.samples.sizes.values())[1]).any():
            notes.append(
                f"The smallest effective sample size is {np.nanmin(self.effective_size):.0f}."
            )
        return notes

    def parts(self) -> Sequence[str | pd.DataFrame]:
        heading = [f"The average over {len(self.methods)} cells:"] if len(self.methods) > 1 else []
        return [*self.notes, *heading, self.average()]
