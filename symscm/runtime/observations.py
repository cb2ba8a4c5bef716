"""Measured cells as arrays, checked against what the network allows."""

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .arrays import plain, span
from .equations import Equations
from .errors import SymscmError, listing, unknown_name
from .setting import Setting

Noise = float | Mapping[Any, float]  # the standard deviation of measurement, for all or by name


@dataclass(frozen=True)
class Observations:
    """For each name one value for each cell, NaN where it is missing, and its measurement noise."""

    cells: int
    values: dict[str, np.ndarray]
    noise: dict[str, float]

    @property
    def is_empty(self) -> bool:
        return all(np.isnan(values).all() for values in self.values.values())

    def is_whole(self, name: str) -> bool:
        """Whether it is known in every cell, without error."""
        return self.noise.get(name) == 0 and not np.isnan(self.values[name].min())

    def table(self, names: Sequence[str]) -> np.ndarray:
        """The values as (cell, name)."""
        return np.array([self.values[name] for name in names]).reshape(len(names), self.cells).T

    def __getitem__(self, cells: np.ndarray) -> "Observations":
        """Some of the cells, in increasing order."""
        rows = span(cells)
        return Observations(len(cells), {k: v[rows] for k, v in self.values.items()}, self.noise)


def read_observations(
    names: Sequence[str], observed: Mapping[Any, Any], noise: Noise
) -> Observations:
    known = dict.fromkeys(names)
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
    by_name = noise if isinstance(noise, Mapping) else dict.fromkeys(values, noise)
    spreads = {str(name): spread for name, spread in by_name.items()}
    for name, spread in spreads.items():
        if name not in known:
            raise unknown_name(name, "species or output", known)
        if not (isinstance(spread, numbers.Real) and 0 <= float(spread) < np.inf):
            raise SymscmError(
                f"The noise of {name} is {spread!r}. Give a standard deviation, 0 or more."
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
    exact = {s: x for s, x in seen.values.items() if s in setting.values and not seen.noise[s]}
    for name, values in exact.items():
        _refuse(values < 0, f"{name} is negative")
        if name in fixed:
            differs = abs(values - start(name)) > 1e-9 * start(name)
            cause = f"{name} is held at {start(name)[0]:g}, unless given= sets it otherwise"
            _refuse(differs, cause)
    for total in equations.totals:
        if not exact.keys().isdisjoint(total) and setting.supplied.isdisjoint(total):
            starts = {name: start(name) for name in total}
            known = {name: starts[name] if name in fixed else exact.get(name) for name in total}
            implied = _implied(total, starts, known)
            exact |= {name: values for name, values in implied.items() if not seen.noise.get(name)}
    return Observations(seen.cells, seen.values | exact, dict.fromkeys(exact, 0.0) | seen.noise)


def _implied(
    total: Mapping[str, float], starts: Mapping[str, np.ndarray], known: Mapping[str, Any]
) -> dict[str, np.ndarray]:
    """The amounts that follow from a conserved total, in cells where all others in it are known."""
    amount = sum(weight * starts[name] for name, weight in total.items())
    slack = 1e-7 * sum(abs(weight) * starts[name] for name, weight in total.items())
    cause = f"{listing(total)} have a conserved total of {np.ravel(amount)[0]:g}"
    gaps = {name: np.isnan(np.nan if known[name] is None else known[name]) for name in total}
    rest: Any = amount
    for name in (name for name in total if known[name] is not None):
        values = np.where(gaps[name], 0, known[name]) if gaps[name].any() else known[name]
        rest = rest - (values if total[name] == 1 else total[name] * values)
    if min(total.values()) > 0:
        _refuse(rest < -slack, cause)
        if known[list(total)[-1]] is None:
            return {}  # the last species of a total is computed from the others in any case
    missing = sum(gap.astype(int) for gap in gaps.values())
    _refuse((missing == 0) & (abs(rest) > slack), cause)
    implied = {}
    for name, weight in total.items():
        if (follows := (missing == 1) & gaps[name]).any():
            _refuse(follows & (rest / weight < -slack), cause)
            otherwise = np.nan if known[name] is None else known[name]
            implied[name] = np.where(follows, np.maximum(rest / weight, 0), otherwise)
    return implied


def _refuse(cells: Any, cause: str) -> None:
    if cells.any():
        raise impossible(cells, cause)


def impossible(cells: np.ndarray, cause: str) -> SymscmError:
    which = f" of cell {listing(np.flatnonzero(cells), 5)}" if cells.size > 1 else ""
    return SymscmError(
        f"The observation{which} is impossible: {cause}. Correct it, or give its measurement "
        "error with noise=."
    )
