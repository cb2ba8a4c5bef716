"""A table of cells as conditions, measurements and sufficient statistics."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
import pandas as pd

from symscm.io.tables import read_table
from symscm.network import Network
from symscm.runtime.errors import SymscmError, unknown_name
from symscm.runtime.questions.draws import alike_rows

Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame


@dataclass(frozen=True)
class Measurement:
    """What a column reads: ``scale`` times a species or output, with Gaussian error of sd ``noise``.

    With ``log`` the error is on the reading's logarithm, as for fluorescence. None is fitted.
    """

    of: str
    scale: float | None = None
    noise: float | None = None
    log: bool = False


@dataclass(frozen=True)
class Group:
    """The cells of one condition that have the same columns filled in."""

    condition: int
    columns: np.ndarray
    rows: np.ndarray
    mean: np.ndarray
    scatter: np.ndarray  # the covariance, divided by the number of cells

    @classmethod
    def of(cls, condition: int, columns: np.ndarray, rows: np.ndarray, block: np.ndarray) -> Group:
        centred = block - block.mean(0)
        return cls(condition, columns, rows, block.mean(0), centred.T @ centred / len(rows))


@dataclass(frozen=True)
class Cells:
    """Readings by (cell, column), as logarithms where their measurement says so."""

    measurements: dict[str, Measurement]
    readings: np.ndarray
    conditions: list[dict[str, float]]
    condition_of: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> Cells:
        return replace(self, readings=self.readings[rows], condition_of=self.condition_of[rows])

    def groups(self) -> list[Group]:
        present = ~np.isnan(self.readings)
        groups = []
        for rows in alike_rows(np.column_stack([self.condition_of, present])):
            if len(columns := np.flatnonzero(present[rows].any(0))):
                block = self.readings[np.ix_(rows, columns)]
                groups.append(Group.of(self.condition_of[rows[0]], columns, rows, block))
        return groups


def read_cells(
    network: Network, data: Source, measurements: Mapping[str, Measurement] | None
) -> Cells:
    """A column named after a species is its exact count, unless ``measurements`` says otherwise."""
    readable = [symbol.name for symbol in (*network.species, *network.outputs)]
    declared = dict(measurements or {})
    for column, measurement in declared.items():
        if measurement.of not in readable:
            raise unknown_name(measurement.of, "species or output", readable)
        scale, noise = measurement.scale, measurement.noise
        if not ((scale is None or scale > 0) and (noise is None or noise >= 0)):
            raise SymscmError(
                f"The measurement {column} needs a positive scale and a noise of 0 or more."
            )
    settable = {f"do_{symbol.name}": symbol.name for symbol in network.values}
    table = read_table(data, [*declared, *readable, *settable])
    for column in declared.keys() - set(table):
        raise SymscmError(f"The data have no column {column}. Correct measurements, or the header.")
    # A measured input says under which condition its cell was.
    settable |= {
        symbol.name: symbol.name for symbol in network.inputs if symbol.name not in declared
    }
    settings = table[[column for column in table if column in settable]]
    columns = [column for column in table if column not in settable and table[column].notna().any()]
    if not columns:
        raise SymscmError("The data measure no changing species. Add a column for one.")
    used = {column: declared.get(column, Measurement(column, 1.0, 0.0)) for column in columns}
    readings = table[columns].to_numpy(dtype=float, copy=True)
    for values, (column, measurement) in zip(readings.T, used.items(), strict=True):
        is_count = measurement.noise == 0 and measurement.of not in network.outputs
        wrong = np.isinf(values) | (values <= 0 if measurement.log else (values < 0) & is_count)
        if wrong.any():
            raise SymscmError(
                f"Cell {table.index[wrong.argmax()]}, column {column}: {values[wrong][0]:g} "
                f"{'has no logarithm' if measurement.log else 'is no count'}. Leave it empty, or "
                "describe the column with a linear Measurement."
            )
        if measurement.log:
            np.log(values, out=values)
    levels, condition_of = np.unique(
        settings.fillna(-np.inf).to_numpy(dtype=float), axis=0, return_inverse=True
    )
    conditions = [
        {settable[c]: float(x) for c, x in zip(settings, level, strict=True) if x > -np.inf}
        for level in levels
    ]
    return Cells(used, readings, conditions, condition_of)
