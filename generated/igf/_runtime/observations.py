"""Measured cells as arrays, checked against what the network allows."""

import numbers
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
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
    places: np.ndarray | None = None  # of these cells among all, if they are not all

    @property
    def is_empty(self) -> bool:
        return all(np.isnan(values).all() for values in self.values.values())

    def is_whole(self, name: str) -> bool:
        """Whether it is known in every cell, without error."""
        return self.noise.get(name) == 0 and not np.isnan(self.values[name].min())

    def table(self, names: Sequence[str]) -> np.ndarray:
        """The values as (cell, name)."""
        return np.array([self.values[name] for name in names]).reshape(len(names), self.cells).T

    def of(self, names: Collection[str]) -> "Observations":
        """The readings of some names only."""
        values = {name: column for name, column in self.values.items() if name in names}
        return Observations(
            self.cells, values, {name: self.noise[name] for name in values}, self.places
        )

    def __getitem__(self, cells: np.ndarray) -> "Observations":
        """Some of the cells, in increasing order."""
        if len(cells) == self.cells:
            return self
        rows = span(cells)
        values = {name: column[rows] for name, column in self.values.items()}
        places = cells if self.places is None else self.places[rows]
        return Observations(len(cells), values, self.noise, places)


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
    if equations.events:  # they may change totals and inputs
        return seen
    for cells, cause in _contradictions(equations, setting, seen):
        raise impossible(cells, cause, seen.places)
    exact = _exact(setting, seen)
    for total in _totals_seen(equations, setting, exact):
        remainder = _Remainder(setting, total, exact)
        exact |= {name: x for name, x in remainder.implied().items() if not seen.noise.get(name)}
    seen_too = replace(
        seen, values=seen.values | exact, noise=dict.fromkeys(exact, 0.0) | seen.noise
    )
    if equations.conserved:  # what one total implies may break another
        for cells, cause in _contradictions(equations, setting, seen_too):
            raise impossible(cells, cause, seen.places)
    return seen_too


def possible(equations: Equations, setting: Setting, seen: Observations) -> np.ndarray:
    """For each cell, whether its exact readings fit the totals and the held amounts."""
    fits = np.ones(seen.cells, dtype=bool)
    if not equations.events:
        for cells, _ in _contradictions(equations, setting, seen):
            fits &= ~cells
    return fits


def _exact(setting: Setting, seen: Observations) -> dict[str, np.ndarray]:
    return {s: x for s, x in seen.values.items() if s in setting.values and not seen.noise[s]}


def _totals_seen(
    equations: Equations, setting: Setting, exact: Mapping[str, np.ndarray]
) -> list[Mapping[str, float]]:
    conserved = (total for total in equations.totals if setting.supplied.isdisjoint(total))
    return [total for total in conserved if not exact.keys().isdisjoint(total)]


def _start(setting: Setting, name: str) -> np.ndarray:
    return plain(setting.values[name]).reshape(-1)


def _contradictions(
    equations: Equations, setting: Setting, seen: Observations
) -> Iterator[tuple[np.ndarray, str]]:
    """The cells that cannot be, as a mask, with the cause."""
    exact, fixed = _exact(setting, seen), {*equations.inputs, *setting.held}
    for name, values in exact.items():
        if (negative := values < 0).any() and name not in equations.continuous:
            yield negative, f"{name} is negative"
        start = _start(setting, name)
        if name in fixed and (differs := abs(values - start) > 1e-9 * start).any():
            yield differs, f"{name} is held at {start[0]:g}, unless given= sets it otherwise"
    for total in _totals_seen(equations, setting, exact):
        remainder = _Remainder(setting, total, exact)
        if (broken := remainder.broken()).any():
            yield broken, f"{listing(total)} have a conserved total of {remainder.whole[0]:g}"


class _Remainder:
    """What is left of a conserved total in each cell, once the known amounts are taken from it."""

    def __init__(
        self,
        setting: Setting,
        total: Mapping[str, float],
        exact: Mapping[str, np.ndarray],
    ) -> None:
        starts = {name: _start(setting, name) for name in total}
        self.total, self.known = total, {name: exact[name] for name in total if name in exact}
        self.known |= {name: starts[name] for name in total if name in setting.held}
        self.whole: Any = sum(weight * starts[name] for name, weight in total.items())
        self.slack = 1e-7 * sum(abs(weight) * starts[name] for name, weight in total.items())
        self.gaps = {name: np.isnan(self.known.get(name, np.nan)) for name in total}
        self.missing: Any = sum(gap.astype(np.int32) for gap in self.gaps.values())
        self.left: Any = self.whole
        for name, values in self.known.items():
            present = np.nan_to_num(values) if self.gaps[name].any() else values
            self.left = self.left - total[name] * present

    def broken(self) -> np.ndarray:
        broken = (self.missing == 0) & (abs(self.left) > self.slack)
        if min(self.total.values()) > 0:
            return broken | (self.left < -self.slack)
        for name, weight in self.total.items():
            broken |= (self.missing == 1) & self.gaps[name] & (self.left / weight < -self.slack)
        return broken

    def implied(self) -> dict[str, np.ndarray]:
        """The amounts that follow, in cells where all others in the total are known."""
        if min(self.total.values()) > 0 and list(self.total)[-1] not in self.known:
            return {}  # the last species of a total is computed from the others in any case
        implied = {}
        for name, weight in self.total.items():
            if (follows := (self.missing == 1) & self.gaps[name]).any():
                otherwise = self.known.get(name, np.nan)
                implied[name] = np.where(follows, np.maximum(self.left / weight, 0), otherwise)
        return implied


class ImpossibleError(SymscmError):
    """The network cannot have made what was observed."""


def impossible(cells: np.ndarray, cause: str, places: np.ndarray | None = None) -> SymscmError:
    """The refusal of the cells in a mask. ``places`` are their numbers, if they are not all cells."""
    numbered = np.flatnonzero(cells) if places is None else places[cells]
    which = f" of cell {listing(numbered, 5)}" if cells.size > 1 or places is not None else ""
    return ImpossibleError(
        f"The observation{which} is impossible: {cause}. Correct it, or give its measurement "
        "error with noise=."
    )
