"""The answer to a counterfactual question."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from symscm.presentation.display import Displayed, described
from symscm.queries.draws import compact
from symscm.runtime.arrays import stack
from symscm.runtime.errors import SymscmError, listing, unknown_name

STATISTICS = ["factual", "mean", "sd", "low", "high", "effect", "effect_low", "effect_high"]


def interval(draws: np.ndarray, level: float) -> np.ndarray:
    """The central interval along the last axis. Its ends are values that were drawn."""
    if not 0 < level < 1:
        raise SymscmError(f"level is {level}. Give a probability, such as 0.9.")
    return np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=-1, method="inverted_cdf")


def _statistics(samples: np.ndarray, factual: np.ndarray, level: float) -> np.ndarray:
    """STATISTICS along a last axis, in place of the draws."""
    effect = samples - factual
    own = (factual.mean(-1), samples.mean(-1), samples.std(-1), *interval(samples, level))
    return stack([*own, effect.mean(-1), *interval(effect, level)])


@dataclass(frozen=True)
class Verdict:
    """How some cells were answered."""

    cells: np.ndarray
    method: str
    reason: str
    support: Any
    at_odds: dict[int, dict[str, float]] = field(default_factory=dict)  # by position in ``cells``


@dataclass(frozen=True, repr=False, eq=False)
class Counterfactual(Displayed):
    """Paired draws of both worlds, each a read-only Dataset by (case, draw)."""

    samples: xr.Dataset
    factual: xr.Dataset  # the observation, with what was not observed filled in
    do: dict[str, Any]
    effective_size: np.ndarray  # how many independent draws or runs support each case
    verdicts: tuple[Verdict, ...]  # a later one overrides
    inactive: frozenset[str]  # the species that follow from totals

    @cached_property
    def _verdict_of(self) -> list[Verdict]:
        latest = np.empty(len(self.effective_size), dtype=int)
        for at, verdict in enumerate(self.verdicts):
            latest[verdict.cells] = at
        return [self.verdicts[at] for at in latest]

    @cached_property
    def methods(self) -> tuple[str, ...]:
        return tuple(verdict.method for verdict in self._verdict_of)

    @cached_property
    def reasons(self) -> tuple[str, ...]:
        return tuple(verdict.reason for verdict in self._verdict_of)

    @cached_property
    def at_odds(self) -> tuple[dict[str, float], ...]:
        """For each case, the mechanisms whose rate the data dispute, and by what factor."""
        found = {v.cells[at]: own for v in self.verdicts for at, own in v.at_odds.items()}
        return tuple(found.get(case, {}) for case in range(len(self.effective_size)))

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
        gaps = {
            name: np.broadcast_to(np.subtract(*self._pair(name)), values.shape)
            for name, values in self.samples.items()
        }
        return self.samples.copy(data=gaps)

    def _pair(self, name: Hashable) -> tuple[np.ndarray, np.ndarray]:
        return compact(self.samples[name].to_numpy()), compact(self.factual[name].to_numpy())

    def summary(self, level: float = 0.9) -> pd.DataFrame:
        """Means and central intervals: a row for each species, and for each case if there are several."""
        cases = self.samples[next(iter(self.samples.dims))].to_numpy()
        table = np.empty((len(cases), len(self.samples), len(STATISTICS)))
        for at, name in enumerate(self.samples):
            table[:, at] = _statistics(*self._pair(name), level)
        index = pd.MultiIndex.from_product([cases, list(self.samples)], names=["case", "species"])
        frame = pd.DataFrame(table.reshape(len(index), -1), index, STATISTICS)
        return frame.droplevel("case") if len(cases) == 1 else frame

    def average(self, level: float = 0.9) -> pd.DataFrame:
        """The same for the mean over the cases: the average effect in these cells."""
        rows = {}
        for name in self.samples:
            samples, factual = (np.nanmean(world, 0) for world in self._pair(name))
            rows[name] = _statistics(samples, factual, level)
        return pd.DataFrame.from_dict(rows, "index", columns=STATISTICS).rename_axis("species")

    def plot(self, species: Sequence[str] | None = None) -> Any:
        """Histograms of the effect, on the species named or else on those that it moves."""
        from symscm.presentation.plots import plot_effects

        names = [species] if isinstance(species, str) else species or ()
        for name in (name for name in names if name not in self.samples):
            raise unknown_name(name, "species or output", map(str, self.samples))
        effect = self.effect[sorted(self.effect, key=self.inactive.__contains__)]
        return plot_effects(effect, species, f"do({described(self.do)}), by {self.method}")

    @property
    def notes(self) -> list[str]:
        """How the answer was found, in words."""
        notes = [f"do({described(self.do)}) by {self.method}, because {self.reason}."]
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
