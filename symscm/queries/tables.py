"""Observed cells as users give them: a dict, a DataFrame or a file."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from symscm.network import Network
from symscm.queries.units import read_cells_table
from symscm.runtime.errors import SymscmError
from symscm.runtime.measurement import Measurement
from symscm.runtime.questions.sightings import Sightings

Observed: TypeAlias = Mapping[Any, Any] | pd.DataFrame | str | os.PathLike[str] | None


def as_table(network: Network, observed: Observed, columns: Iterable[str] = ()) -> Any:
    """The cells by column, read from their file if they are in one. ``columns`` are further ones."""
    if not isinstance(observed, str | os.PathLike):
        return {} if observed is None else observed
    readable = [symbol.name for symbol in (*network.species, *network.outputs)]
    settable = [f"do_{symbol.name}" for symbol in (*network.species, *network.parameters)]
    labels = [] if "cell" in readable else ["cell"]
    names = dict.fromkeys([*readable, *settable, *map(str, columns), "time", *labels])
    return read_cells_table(network, observed, names, text=labels)


def by_cell_and_time(network: Network, table: Any, time: Any) -> tuple[Any, Any, pd.Index | None]:
    """From a row for each sighting to columns by (cell, time), those times, and the cells' labels."""
    if not hasattr(table, "items"):
        return table, time, None
    has_labels = "cell" in table and "cell" not in {
        s.name for s in (*network.species, *network.outputs)
    }
    if "time" not in table and not has_labels:
        return table, time, table.index.to_flat_index() if isinstance(table, pd.DataFrame) else None
    rows = _as_rows(table)
    labels = pd.Index(rows.pop("cell")) if has_labels else rows.index.to_flat_index()
    if "time" not in rows:
        if labels.has_duplicates:
            raise SymscmError(
                f"Cell {labels[labels.duplicated()][0]} has several rows. Add a column time."
            )
        return rows, time, labels
    times = pd.to_numeric(rows.pop("time"), errors="coerce").to_numpy(float)
    if np.isnan(times).any() or labels.hasnans:
        raise SymscmError("A row of the observed table has no time or no cell. Give each its own.")
    grid, when = np.unique(times, return_inverse=True)
    if time is not None and not np.array_equal(np.ravel(time), grid):
        raise SymscmError(
            "The table has a column time, so leave time= out. Ask about other times with read=."
        )
    if not has_labels and 1 < len(grid) == len(rows):
        raise SymscmError(
            "The rows could be one cell at several times, or several cells. Add a column cell."
        )
    who, cells = labels.factorize() if has_labels else (np.arange(len(rows)), labels)
    if len(twice := np.flatnonzero(pd.MultiIndex.from_arrays([who, when]).duplicated())):
        raise SymscmError(
            f"Cell {labels[twice[0]]} has two rows for time {times[twice[0]]:g}. Keep one."
        )
    columns = {}
    for name, values in rows.items():
        columns[name] = np.full((len(cells), len(grid)), np.nan, object)
        columns[name][who, when] = values.to_numpy()
        if str(name).startswith("do_"):
            if (values.groupby(who).nunique(dropna=False) > 1).any():
                raise SymscmError(f"{name} changes within a cell. Give its Schedule in given=.")
            columns[name] = values.groupby(who).first().to_numpy()
    return columns, grid, cells


def _as_rows(table: Any) -> pd.DataFrame:
    try:
        return (
            table.copy()
            if isinstance(table, pd.DataFrame)
            else pd.DataFrame({k: np.ravel(x) for k, x in table.items()})
        )
    except ValueError:
        raise SymscmError(
            "Each observed name needs one value for each row of time and cell."
        ) from None


def readings_table(
    sightings: Sightings, measurements: Mapping[str, Measurement], cases: pd.Index
) -> pd.DataFrame:
    """Each reading as an amount, with the amounts that its noise puts one sd lower and higher."""
    parts = [pd.DataFrame(columns=["case", "time", "species", "amount", "low", "high"])]
    for time, seen in sightings:
        for name, values in seen.values.items():
            each, readings = Measurement(name, 1.0, seen.noise[name]), values
            if (column := name.removeprefix("log of ")) != name:
                each, readings = measurements[column], np.exp(values)
            amounts = {
                key: each.amounts(readings, sds)
                for key, sds in (("amount", 0), ("low", -1), ("high", 1))
            }
            where = {"case": cases, "time": np.nan if time is None else time}
            parts.append(pd.DataFrame(where | {"species": str(each.of).split(" by ")[0]} | amounts))
    return pd.concat(parts[1:] or parts, ignore_index=True).dropna(subset="amount")
