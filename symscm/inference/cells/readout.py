"""What is read of one part of a network under one condition, as a function of the unknowns."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from symscm.inference.likelihood import Term
from symscm.inference.unknowns import Unknowns
from symscm.runtime.equations import Equations
from symscm.runtime.interventions import Do, merged, resolve, solve_targets
from symscm.runtime.measurement import Measurement
from symscm.runtime.observations import Observations
from symscm.runtime.questions.parts import independent_parts, part_of
from symscm.runtime.questions.question import Question
from symscm.runtime.questions.worlds import World, world_under
from symscm.runtime.setting import Setting

Moments = tuple[np.ndarray, np.ndarray]  # means as (..., column), and their covariances

FEWEST_TO_BOOTSTRAP = 30  # cells


@dataclass(frozen=True, eq=False)
class Readout:
    """Columns whose species are independent of those of all other columns."""

    equations: Equations
    unknowns: Unknowns
    do: Do
    species: tuple[str, ...]  # all that the columns depend on
    measurements: Mapping[str, Measurement]  # by column

    @cached_property
    def names(self) -> list[str]:
        """The species or output that each column reads."""
        return [measurement.of for measurement in self.measurements.values()]

    @cached_property
    def is_logarithmic(self) -> np.ndarray:
        return np.array([measurement.log for measurement in self.measurements.values()])

    @cached_property
    def is_noisy(self) -> np.ndarray:
        return np.array([measurement.noise != 0 for measurement in self.measurements.values()])

    def setting(self, points: np.ndarray) -> Setting:
        """For one point, or for a batch as (batch, unknown)."""
        actions = merged(self.unknowns.rates(points), self.do)
        return resolve(self.equations, solve_targets(self.equations, actions))

    def world(self, point: np.ndarray) -> World:
        """Of these species alone."""
        whole = world_under(self.equations, merged(self.unknowns.rates(point), self.do))
        return part_of(whole, self.species)

    def scale(self, points: np.ndarray) -> np.ndarray:
        """From (..., unknown) to (..., column)."""
        return self._of_columns("scale", points)

    def noise(self, points: np.ndarray) -> np.ndarray:
        """From (..., unknown) to (..., column)."""
        return self._of_columns("noise", points)

    def noiseless(self, amounts: np.ndarray, point: np.ndarray) -> np.ndarray:
        """From amounts to readings, both as (..., column)."""
        return on_scale(amounts * self.scale(point), self.is_logarithmic)

    def _of_columns(self, kind: str, points: np.ndarray) -> np.ndarray:
        table = np.empty((*points.shape[:-1], len(self.measurements)))
        for at, (column, measurement) in enumerate(self.measurements.items()):
            given = getattr(measurement, kind)
            table[..., at] = (
                self.unknowns.value(f"{kind} of {column}", points) if given is None else given
            )
        return table


class Snapshots(Term, Protocol):
    """The term of one readout. Readings are logarithms where their measurement says so."""

    @property
    def readout(self) -> Readout: ...

    @property
    def readings(self) -> np.ndarray:
        """By (row, column), with NaN where one is missing."""

    def moments(self, point: np.ndarray) -> Moments:
        """Of one cell's readings."""

    def draw(self, point: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
        """The readings of new cells, as (cell, column)."""


def on_scale(values: np.ndarray, is_logarithmic: np.ndarray) -> np.ndarray:
    """The values, or their logarithms. That of 0 is finite, and far below any reading."""
    return np.where(is_logarithmic, np.log(values.clip(np.finfo(float).tiny)), values)


def repeated(term: Snapshots, point: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Readings from a repetition of the experiment, in the shape of the term's own.

    Cells that are many enough stand in for their law, which holds even where the network is wrong.
    """
    count = len(term.rows)
    if count >= FEWEST_TO_BOOTSTRAP:
        return term.readings[random.integers(count, size=count)]
    return np.where(np.isnan(term.readings), np.nan, term.draw(point, count, random))


def readouts(
    equations: Equations, unknowns: Unknowns, do: Do, measurements: Mapping[str, Measurement]
) -> Iterator[Readout]:
    """A readout for each independent part. What no column depends on is in none."""
    world = world_under(equations, merged(unknowns.rates(unknowns.first), do))
    _ = world.kinetics  # refuses events and rates that follow time, which have no equilibrium
    names = dict.fromkeys(measurement.of for measurement in measurements.values())
    seen = Observations(1, dict.fromkeys(names, np.zeros(1)), dict.fromkeys(names, 0.0))
    parts = independent_parts(Question((world,), seen, 1, np.random.default_rng(0)), names)
    parts = parts or [tuple(equations.changing)]
    part_with = {name: part for part in parts for name in part}
    columns: dict[Any, dict[str, Measurement]] = {}
    for column, measurement in measurements.items():
        law = equations.outputs.get(measurement.of)
        read = equations.reads(law) if law else [measurement.of]
        # A column that never fluctuates can go with any part.
        part = next((part_with[name] for name in read if name in part_with), parts[0])
        columns.setdefault(part, {})[column] = measurement
    for part, own in columns.items():
        yield Readout(equations, unknowns, do, part, own)
