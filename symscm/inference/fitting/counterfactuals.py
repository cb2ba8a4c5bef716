"""A counterfactual question under fitted rates, about readings as the fit took them."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from symscm.inference.data import condition_columns, readings_of
from symscm.inference.fitting.estimate import Problem
from symscm.queries.counterfactual import counterfactual
from symscm.queries.results import Counterfactual
from symscm.queries.units import read_cells_table
from symscm.runtime.errors import SymscmError, listing
from symscm.runtime.interventions import Do, merged
from symscm.runtime.measurement import Measurement

# Draws that are weighed against a logarithmic reading: for all cells together, and for each.
PROPOSALS, FEWEST_PROPOSALS, MOST_PROPOSALS = 1_000_000, 500, 8_000
FEWEST_EFFECTIVE = 4  # of them, for an average set of rates; the bias falls with this number
VAGUE = 1e3  # times a reading: noise that leaves no information in it
WHOLE = 1e-9  # relative; a reading over its scale may miss a count by this much


class FittedQuestion:
    """A linear reading becomes a noisy amount. Draws are weighed against any other, and resampled."""

    def __init__(
        self,
        problem: Problem,
        observed: Any,
        do: Do | None,
        options: Mapping[str, Any],
        random: np.random.Generator,
    ) -> None:
        self.problem, self.do, self.options, self.random = problem, do, dict(options), random
        self.given, self.noise = self.options.pop("given", None), self.options.pop("noise", 0.0)
        self.measurements = {
            column: each
            for column, each in problem.measurements.items()
            if each != Measurement(column, 1.0, 0.0)
        }
        self.table = self._as_table(observed)
        self.measurements = {k: x for k, x in self.measurements.items() if k in self.table}
        if problem.network.variation or any(x.background != 0 for x in self.measurements.values()):
            raise SymscmError(
                "A fit with variation or a background answers no counterfactuals. Ask "
                "symscm.counterfactual about fitted.network."
            )
        self.weighed: list[str] = []  # the columns that cannot be passed on as amounts
        taken = set(self.table) - set(self.measurements)
        for column, each in self.measurements.items():
            if each.noise != 0 and (each.log or each.of in taken):
                self.weighed.append(column)
            else:
                taken.add(each.of)
        if self.options.get("species") is not None:  # the weights need what those columns read
            read = [self.measurements[column].of for column in self.weighed]
            self.options["species"] = list(dict.fromkeys([*self.options["species"], *read]))

    def _as_table(self, observed: Any) -> pd.DataFrame:
        """A file is read once. A column named after a parameter becomes its do_ column."""
        network = self.problem.network
        if isinstance(observed, str | os.PathLike):
            readable = [symbol.name for symbol in (*network.species, *network.outputs)]
            settable = condition_columns(network, self.measurements)
            observed = read_cells_table(
                network, observed, [*self.measurements, *readable, *settable]
            )
        elif not isinstance(observed, pd.DataFrame):
            observed = _from_mapping({} if observed is None else observed)
        conditions = {symbol.name: f"do_{symbol.name}" for symbol in network.parameters}
        renamed = {k: x for k, x in conditions.items() if k not in self.measurements}
        return observed.rename(columns=str).rename(columns=renamed)

    def _instrument(self, column: str, point: np.ndarray) -> tuple[float, float]:
        """The column's scale and noise."""
        each, unknowns = self.measurements[column], self.problem.unknowns
        scale = unknowns.value(f"scale of {column}", point) if each.scale is None else each.scale
        noise = unknowns.value(f"noise of {column}", point) if each.noise is None else each.noise
        return float(scale), float(noise)

    def answer(self, point: np.ndarray, draws: int) -> Counterfactual:
        """Under the rates, scales and noises of one point."""
        amounts = self.table.drop(columns=list(self.measurements))
        noise = self.noise
        if self.measurements and not isinstance(noise, Mapping):
            changing = {
                s.name for s in (*self.problem.network.changing, *self.problem.network.outputs)
            }
            noise = {name: self.noise for name in amounts if name in changing}
        for column, each in self.measurements.items():
            scale, sd = self._instrument(column, point)
            if column not in self.weighed:
                values = self.table[column] / scale
                amounts[each.of] = values.where(
                    abs(values - values.round()) > WHOLE * values, values.round()
                )
                noise = {**noise, each.of: sd / scale}
            elif each.of not in amounts:
                # This says nothing of the amount, but keeps the rule that a cell which was seen
                # is treated from its own stable state.
                amounts[each.of] = self.table[column] / scale
                noise = {**noise, each.of: VAGUE * np.nanmax([1, *abs(amounts[each.of])])}
        count = draws
        if self.weighed:
            count = max(
                draws, int(np.clip(PROPOSALS / len(amounts), FEWEST_PROPOSALS, MOST_PROPOSALS))
            )
        answer = counterfactual(
            self.problem.signed_network,
            amounts if len(amounts.columns) else {},
            self.do,
            count,
            seed=self.random,
            noise=noise,
            given=merged(self.problem.unknowns.rates(point), self.given),
            **self.options,
        )
        return self._resampled(answer, point, draws) if self.weighed else answer

    def _resampled(self, answer: Counterfactual, point: np.ndarray, draws: int) -> Counterfactual:
        logs = np.zeros(())
        for column in self.weighed:
            each, (scale, sd) = self.measurements[column], self._instrument(column, point)
            readings = readings_of(self.problem.network, self.table[column], each)[:, None]
            centres = scale * answer.factual[each.of].to_numpy()
            with np.errstate(divide="ignore"):
                centres = np.log(centres.clip(0)) if each.log else centres
            logs = logs - np.where(np.isnan(readings), 0, ((readings - centres) / sd) ** 2 / 2)
        weights = special.softmax(logs.clip(np.finfo(float).min / 2), -1)
        picks = np.array([self.random.choice(len(each), draws, p=each) for each in weights])
        effective = np.minimum(1 / (weights**2).sum(-1), answer.effective_size)
        worlds = {
            world: getattr(answer, world).map(_picked, picks=picks)
            for world in ("samples", "factual")
        }
        return replace(answer, **worlds, effective_size=effective)

    def joined(self, answers: Sequence[Counterfactual]) -> Counterfactual:
        """The draws of all sets of rates, side by side."""
        support = np.sum([answer.effective_size for answer in answers], 0)
        if self.weighed and (rare := support < FEWEST_EFFECTIVE * len(answers)).any():
            raise SymscmError(
                f"Too few draws resemble {listing(self.weighed, 5)} in cell "
                f"{listing(self.table.index[rare], 5)}. Leave some of those readings out, or give "
                "the amounts with their noise to symscm.counterfactual(fitted.network, ...)."
            )
        draw = list(answers[0].samples.dims)[-1]
        worlds = {
            world: xr.concat([getattr(answer, world) for answer in answers], draw)
            for world in ("samples", "factual")
        }
        return replace(answers[0], **worlds, effective_size=support)


def _picked(values: xr.DataArray, picks: np.ndarray) -> xr.DataArray:
    """The draws at ``picks``, which is by (case, draw)."""
    chosen = np.take_along_axis(values.to_numpy(), picks, -1)
    return values.isel({values.dims[-1]: slice(picks.shape[-1])}).copy(data=chosen)


def _from_mapping(observed: Any) -> pd.DataFrame:
    """One value stands for every cell."""
    if not isinstance(observed, Mapping | pd.Series):
        raise SymscmError("observed must map names to amounts: give a dict or a DataFrame.")
    try:
        columns = np.broadcast_arrays(*(np.ravel(x).astype(float) for _, x in observed.items()))
    except (TypeError, ValueError):
        raise SymscmError("Each observed name needs one number for each cell, or NaN.") from None
    return pd.DataFrame(dict(zip(observed.keys(), columns, strict=True)))
