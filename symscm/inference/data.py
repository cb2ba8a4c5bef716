"""A table of cells as conditions and readings, checked against what the network allows."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pandas as pd

from symscm.network import Network
from symscm.queries.units import read_cells_table
from symscm.queries.worlds import world_of
from symscm.runtime.errors import SymscmError, listing, unknown_name
from symscm.runtime.measurement import Measurement
from symscm.runtime.questions.worlds import World

Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame

TIME_HEADER = re.compile(r"time([ _]?points?|s)?([^a-z].*)?", re.IGNORECASE)
ROUNDING = 1e-3  # relative; a table may have been saved with few digits


@dataclass(frozen=True)
class Cells:
    """Measured cells.

    Attributes:
        measurements: What each column reads.
        readings: By (cell, column), as logarithms where the measurement says so. NaN is missing.
        conditions: The distinct interventions.
        condition_of: For each cell, its place among them.
        intervened: The names that a do_ column sets.
        labels: For each cell, its row in the user's table.
    """

    measurements: dict[str, Measurement]
    readings: np.ndarray
    conditions: list[dict[str, float]]
    condition_of: np.ndarray
    intervened: frozenset[str]
    labels: pd.Index

    def counts(self) -> dict[str, np.ndarray]:
        """The amounts that columns without noise give, by column."""
        found = {}
        for values, (column, each) in zip(self.readings.T, self.measurements.items(), strict=True):
            if each.noise == 0 and each.scale:
                found[column] = (np.exp(values) if each.log else values) / each.scale
        return found

    def typical_values(self) -> dict[str, float]:
        """The mean of each counted species, and the largest value of whatever a condition sets."""
        values = {self.measurements[k].of: float(np.nanmean(x)) for k, x in self.counts().items()}
        for condition in self.conditions:
            values |= {k: max(abs(x), values.get(k, 0)) for k, x in condition.items()}
        return values


def condition_columns(network: Network, measured: Mapping[str, Measurement]) -> dict[str, str]:
    """The headers that give a row's condition, and the name that each sets."""
    # A column "cell" numbers the cells, and is not the size of a compartment of that name.
    constants = [s for s in (*network.inputs, *network.parameters) if s not in network.compartments]
    own = [symbol.name for symbol in constants if symbol.name not in measured]
    return {f"do_{s.name}": s.name for s in network.values} | {name: name for name in own}


def read_cells(
    network: Network, data: Source, measurements: Mapping[str, Measurement] | None
) -> Cells:
    """A column named after a species is its exact count, unless ``measurements`` says otherwise."""
    readable = [symbol.name for symbol in (*network.species, *network.outputs)]
    declared = dict(measurements or {})
    _check_measurements(declared, readable)
    settable = condition_columns(network, declared)
    table = read_cells_table(network, data, [*declared, *readable, *settable])
    if timed := [name for name in table.attrs["unused"] if TIME_HEADER.fullmatch(name)]:
        raise SymscmError(
            f"The data have a column {timed[0]}, and cells are taken to be at equilibrium. Keep "
            "the rows from times by which they have settled, and leave that column out."
        )
    if absent := [column for column in declared if column not in table]:
        raise SymscmError(
            f"The data have no column {absent[0]}. Correct measurements, or the header."
        )
    columns = [column for column in table if column not in settable and table[column].notna().any()]
    if not columns:
        raise SymscmError("The data measure no changing species. Add a column for one.")
    used = {column: declared.get(column, Measurement(column, 1.0, 0.0)) for column in columns}
    readings = [readings_of(network, table[column], used[column]) for column in columns]
    settings = table[[column for column in table if column in settable]]
    conditions, condition_of = _conditions(settings, settable)
    intervened = frozenset(settable[column] for column in settings if settable[column] != column)
    return Cells(used, np.column_stack(readings), conditions, condition_of, intervened, table.index)


def _check_measurements(measurements: Mapping[str, Measurement], readable: list[str]) -> None:
    for column, measurement in measurements.items():
        if measurement.of not in readable:
            raise unknown_name(measurement.of, "species or output", readable)
        scale, noise = measurement.scale, measurement.noise
        if not ((scale is None or scale > 0) and (noise is None or noise >= 0)):
            raise SymscmError(
                f"The measurement {column} needs a positive scale and a noise of 0 or more."
            )


def readings_of(network: Network, column: pd.Series, measurement: Measurement) -> np.ndarray:
    """The column as it is modelled: its logarithm, if the measurement says so."""
    values = column.to_numpy(dtype=float)
    signed = {symbol.name for symbol in (*network.outputs, *network.continuous)}
    wrong, fault = np.isinf(values), "is no count"
    if measurement.log:
        wrong, fault = wrong | (values <= 0), "has no logarithm"
    elif measurement.noise == 0 and measurement.of not in signed:
        wrong |= values < 0
    if wrong.any():
        raise SymscmError(
            f"Cell {column.index[wrong.argmax()]}, column {column.name}: {values[wrong][0]:g} "
            f"{fault}. Leave it empty, or describe the column with a linear Measurement."
        )
    return np.log(values) if measurement.log else values


def _conditions(
    settings: pd.DataFrame, settable: Mapping[str, str]
) -> tuple[list[dict[str, float]], np.ndarray]:
    """The distinct rows of the columns that set something, and which one each cell has."""
    unset = -np.inf  # unlike NaN, it equals itself
    table = settings.fillna(unset).to_numpy(dtype=float)
    levels, condition_of = np.unique(table, axis=0, return_inverse=True)
    conditions = []
    for level in levels:
        condition: dict[str, float] = {}
        for column, value in zip(
            settings.columns[level > unset], level[level > unset], strict=True
        ):
            name = settable[column]
            if condition.setdefault(name, float(value)) != value:
                raise SymscmError(f"The columns {name} and do_{name} disagree. Keep one.")
        conditions.append(condition)
    return conditions, condition_of


def refuse_impossible(network: Network, cells: Cells, free: Iterable[str]) -> None:
    """Refuse counts that the network cannot reach, whatever the values of the ``free`` parameters."""
    follow = {symbol for symbol in network.parameters if symbol.name in set(free)}
    formulas = {**network.parameters, **network.species}
    for symbol in network.definition_order:
        if not follow.isdisjoint(formulas[symbol].free_symbols):
            follow.add(symbol)
    known = {symbol.name for symbol in network.changing if symbol not in follow}
    counts = cells.counts()
    for at, do in enumerate(cells.conditions):
        world, rows = world_of(network, do), cells.condition_of == at
        for column, wrong, cause in _contradictions(world, cells, counts, known):
            if (wrong := wrong & rows).any():
                raise SymscmError(
                    f"Column {column} contradicts the network, first in cell "
                    f"{cells.labels[wrong.argmax()]}, where it is "
                    f"{counts[column][wrong.argmax()]:g}: {cause}. Correct the data or the "
                    "network, or give the column a Measurement with noise."
                )


def _contradictions(
    world: World, cells: Cells, counts: dict[str, np.ndarray], known: set[str]
) -> Iterator[tuple[str, np.ndarray, str]]:
    """A column, a mask of its impossible cells, and the reason. Only ``known`` starts are used."""
    equations, setting = world.equations, world.setting
    start = {name: float(setting.values[name]) for name in known}
    column_of = {cells.measurements[column].of: column for column in counts}
    for name in known.intersection(column_of):
        column = column_of[name]
        gaps = counts[column] - start[name]
        steps = [r.change[name] for r in equations.reactions if name in r.change]
        if name in setting.held:
            yield column, abs(gaps) > ROUNDING * start[name], f"{name} is held at {start[name]:g}"
        elif not world.uncountable and not any(map(callable, steps)):
            step = math.gcd(*map(int, steps))
            if step > 1 and not (gaps % 1 > 0).any():
                yield (
                    column,
                    gaps % step > 0,
                    f"{name} moves from {start[name]:g} in steps of {step}",
                )
    for weights in equations.totals:
        seen = [name for name in weights if name in column_of]
        if not seen or not known.issuperset(weights) or setting.supplied.intersection(weights):
            continue
        total = sum(weight * start[name] for name, weight in weights.items())
        slack = ROUNDING * sum(abs(weight) * start[name] for name, weight in weights.items())
        terms = np.array([weights[name] * counts[column_of[name]] for name in seen])
        wrong = np.zeros(len(cells.readings), dtype=bool)
        if min(weights.values()) > 0:
            wrong |= np.nansum(terms, 0) > total + slack
        if len(seen) == len(weights):
            wrong |= abs(terms.sum(0) - total) > slack
        yield column_of[seen[0]], wrong, f"{listing(weights)} have a conserved total of {total:g}"
