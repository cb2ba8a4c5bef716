"""Measured cells as arrays, checked against what the network allows."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from symscm.runtime.arrays import plain
from symscm.runtime.equations import Equations
from symscm.runtime.errors import SymscmError, listing, unknown_name
from symscm.runtime.interventions import Setting

Noise = float | Mapping[Any, float]  # the standard deviation of measurement, for all or by name


@dataclass(frozen=True)
class Observations:
    """For each name one value for each cell, NaN where it is missing, and its measurement noise."""

    cells: int
    values: dict[str, np.ndarray]
    noise: dict[str, float]

    def exact(self, name: str) -> np.ndarray:
        """The values that are known without error."""
        known = name in self.values and not self.noise[name]
        return self.values[name] if known else np.full(self.cells, np.nan)

    def __getitem__(self, cells: np.ndarray) -> "Observations":
        return Observations(len(cells), {k: v[cells] for k, v in self.values.items()}, self.noise)


def read_observations(
    equations: Equations, observed: Mapping[Any, Any], noise: Noise
) -> Observations:
    known = dict.fromkeys([*equations.species, *equations.outputs])
    if not hasattr(observed, "items"):
        raise SymscmError("observed must map names to amounts: give a dict or a DataFrame.")
    values = {}
    for key, column in observed.items():
        name = str(key)
        if name not in known:
            raise unknown_name(name, "species or output", known)
        if name in values:
            raise SymscmError(f"{name} is observed twice. Keep one column.")
        try:
            values[name] = plain(column).astype(float).reshape(-1)
        except (TypeError, ValueError):
            raise SymscmError(
                f"The observed {name} is not numeric. Use NaN for a missing value."
            ) from None
        if np.isinf(values[name]).any():
            raise SymscmError(f"The observed {name} is infinite. Use NaN for a missing value.")
    cells = max(map(len, values.values()), default=1)
    if cells == 0 or any(len(column) not in (1, cells) for column in values.values()):
        raise SymscmError(
            "Each observed name needs one value for each cell, and there must be a cell."
        )
    spreads = (
        {str(k): v for k, v in noise.items()}
        if isinstance(noise, Mapping)
        else dict.fromkeys(values, noise)
    )
    for name, spread in spreads.items():
        if name not in known:
            raise unknown_name(name, "species or output", known)
        if not 0 <= spread < np.inf:
            raise SymscmError(
                f"The noise of {name} is {spread}. Give a standard deviation, 0 or more."
            )
    values = {
        name: column if len(column) == cells else np.repeat(column, cells)
        for name, column in values.items()
    }
    return Observations(cells, values, {name: float(spreads.get(name, 0)) for name in values})


def completed(equations: Equations, setting: Setting, seen: Observations) -> Observations:
    """Add what conservation implies, and refuse exact observations that cannot be."""

    def start(name: str) -> np.ndarray:
        return plain(setting.values[name]).reshape(-1)

    fixed = {*equations.inputs, *setting.held}
    exact = {
        s: values for s, values in seen.values.items() if s in setting.values and not seen.noise[s]
    }
    for name, values in exact.items():
        _refuse(values < 0, f"{name} is negative")
        if name in fixed:
            differs = abs(values - start(name)) > 1e-9 * start(name)
            _refuse(
                differs, f"{name} is held at {start(name)[0]:g}, unless given= sets it otherwise"
            )
    for total in equations.totals:
        if exact.keys().isdisjoint(total) or not setting.supplied.isdisjoint(total):
            continue
        amount = sum(weight * start(name) for name, weight in total.items())
        slack = 1e-7 * sum(abs(weight) * start(name) for name, weight in total.items())
        known = {s: start(s) if s in fixed else exact.get(s, np.nan) for s in total}
        gaps = {name: np.isnan(values) for name, values in known.items()}
        rest = amount - sum(
            weight * (np.where(gaps[s], 0, known[s]) if gaps[s].any() else known[s])
            for s, weight in total.items()
        )
        cause = f"{listing(total)} have a conserved total of {np.ravel(amount)[0]:g}"
        if min(total.values()) > 0:
            _refuse(rest < -slack, cause)
            if list(total)[-1] not in exact and list(total)[-1] not in fixed:
                continue  # the last species of a total is computed from the others in any case
        missing = sum(gap.astype(int) for gap in gaps.values())
        _refuse((missing == 0) & (abs(rest) > slack), cause)
        for name, weight in total.items():
            follows = (missing == 1) & gaps[name]
            if follows.any() and not seen.noise.get(name):
                _refuse(follows & (rest / weight < -slack), cause)
                exact[name] = np.where(follows, np.maximum(rest / weight, 0), known[name])
    return Observations(seen.cells, seen.values | exact, dict.fromkeys(exact, 0.0) | seen.noise)


def _refuse(cells: Any, cause: str) -> None:
    if cells.any():
        raise impossible(cells, cause)


def impossible(cells: np.ndarray, cause: str) -> SymscmError:
    which = f" of cell {listing(np.flatnonzero(cells), 5)}" if cells.size > 1 else ""
    return SymscmError(
        f"The observation{which} is impossible: {cause}. Correct it, or give its measurement "
        "error with noise=."
    )
