"""Sorts observed cells into those that share a factual and a counterfactual world."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from symscm.io.tables import read_table
from symscm.queries.blame import Reading
from symscm.queries.draws import alike_rows
from symscm.queries.worlds import World, world_of
from symscm.runtime.errors import SymscmError, warn
from symscm.runtime.interventions import Do, Initial, by_names, merged
from symscm.runtime.numerics.linear_noise import Linear
from symscm.runtime.numerics.steady_state import settle
from symscm.runtime.observations import (
    Noise,
    Observations,
    completed,
    impossible,
    read_observations,
)

Observed: TypeAlias = Mapping[Any, Any] | pd.DataFrame | str | os.PathLike[str] | None
Conditions = dict[str, np.ndarray]  # what each cell was under, by name; NaN is nothing


def as_table(base: World, observed: Observed) -> Any:
    """The cells by column, read from their file if they are in one."""
    if not isinstance(observed, str | os.PathLike):
        return {} if observed is None else observed
    equations = base.equations
    return read_table(observed, [*equations.readable, *(f"do_{k}" for k in equations.values)])


def read_observed(base: World, observed: Observed, noise: Noise) -> tuple[Observations, Conditions]:
    """The readings, and the columns named do_<name>."""
    equations = base.equations
    settable = {f"do_{name}": name for name in equations.values}
    for name in equations.readable:
        settable.pop(name, None)
    seen = read_observations([*equations.readable, *settable], as_table(base, observed), noise)
    conditions = {settable[k]: seen.values.pop(k) for k in list(seen.values) if k in settable}
    exact = () if isinstance(noise, Mapping) else equations.inputs  # which do not fluctuate
    spreads = {name: 0.0 if name in exact else seen.noise[name] for name in seen.values}
    return replace(seen, noise=spreads), conditions


def alike_cells(
    base: World,
    seen: Observations,
    conditions: Conditions,
    do: Do | None,
    at_equilibrium: bool = True,
) -> Iterator[tuple[np.ndarray, World, World]]:
    """Cells under the same condition and in the same stable state, with their two worlds."""
    network, equations = base.network, base.equations
    set_by_events = {name for event in equations.events for name in event.assignments}
    already_set = {*base.do, *conditions, *set_by_events}
    inputs = [name for name in equations.inputs if name in seen.values and name not in already_set]
    for name in inputs:
        if seen.noise[name] and not np.isnan(seen.values[name]).all():
            raise SymscmError(
                f"{name} is an input, with no law to weigh a noisy reading against. "
                "Give it noise 0, or use given=."
            )
        if (seen.values[name] < 0).any():
            raise impossible(seen.values[name] < 0, f"{name} is negative")
    levels = conditions | {
        name: np.where(seen.values[name] == base.setting.values[name], np.nan, seen.values[name])
        for name in inputs
    }
    for cells in alike_rows(Observations(seen.cells, levels, {}).table(list(levels))):
        own = {name: x[cells[0]] for name, x in levels.items() if not np.isnan(x[cells[0]])}
        given = base.do | own
        unset = conditions.keys() - given.keys()  # in these cells there is nothing to lift
        own_do = {k: a for k, a in by_names(do).items() if a is not None or k not in unset}
        factual = world_of(network, given).counted
        other = world_of(network, merged(given, own_do)).counted
        if at_equilibrium and factual.settles and factual.other_states:
            yield from _by_stable_state(cells, factual, other, seen[cells], own_do)
            continue
        settling = (world for world in (factual, other) if at_equilibrium and world.settles)
        for note in dict.fromkeys(note for world in settling for note in world.notes):
            warn(note)
        yield cells, factual, other


def _by_stable_state(
    cells: np.ndarray, factual: World, other: World, seen: Observations, do: dict[str, Any]
) -> Iterator[tuple[np.ndarray, World, World]]:
    warn(
        "There are several stable states. Each cell starts from the one that it was observed in, "
        "or else from the initial state."
    )
    state_of = _likeliest_state(factual, seen)
    for state in np.unique(state_of):
        start = factual.other_states[state - 1]
        worlds = _started_from(factual, start, do) if state else (factual, other)
        yield cells[state_of == state], *worlds


def _likeliest_state(world: World, seen: Observations) -> np.ndarray:
    names = [name for name in seen.values if name not in world.equations.inputs]
    noise = np.array([seen.noise[name] for name in names])
    readings = [
        Reading(world, Linear(world.kinetics, settle(world.kinetics, amounts)), names, noise)
        for amounts in (world.steady.amounts, *world.other_states)
    ]
    means = np.array([reading.mean for reading in readings])[:, None]
    variances = np.array([reading.variance.diagonal() for reading in readings])[:, None]
    if world.uncountable:  # these are no molecules, so their noise says nothing: go by distance
        variances = np.ptp(means, axis=0) ** 2 + 0 * variances
    # A reading may have any unit, so the gap between the states sets its least spread.
    variances = variances + (np.ptp(means, axis=0) / 100) ** 2 + (1e-6 * means) ** 2 + 1e-200
    misfits = (seen.table(names) - means) ** 2 / variances + np.log(variances)
    return np.nansum(misfits, axis=-1).argmin(0)


def restarted_at(world: World, state: np.ndarray) -> dict[str, Any]:
    """The entries of a `do` that start the world from another state with the same totals."""
    equations, setting = world.equations, world.setting
    state = world.lattice.nearest(state[:, None, None].copy())[:, 0, 0]
    moved = {
        name: Initial(x)
        for name, x in zip(equations.changing, state, strict=True)
        if name not in setting.held
    }
    # Parameters that are defined from initial amounts must not follow.
    pinned = {
        name: setting.values[name]
        for name, law in equations.values.items()
        if callable(law)
        and name not in equations.changing
        and not moved.keys().isdisjoint(equations.reads(law))
    }
    return pinned | moved


def _started_from(world: World, state: np.ndarray, do: dict[str, Any]) -> tuple[World, World]:
    """Both worlds from another stable state. A pool in which `do` sets an Initial starts as usual."""
    moved = restarted_at(world, state)
    pools = ([species.name for species in pool.species] for pool in world.network.pools)
    as_usual = {
        s for pool in pools if any(isinstance(do.get(name), Initial) for name in pool) for s in pool
    }
    kept = {name: action for name, action in moved.items() if name not in as_usual}
    factual = world_of(world.network, world.do | moved)
    other = world_of(world.network, merged(world.do | kept, do))
    return factual.counted, other.counted


def checked(world: World, seen: Observations) -> Observations:
    """The observations with what conservation adds, once they are known to be possible."""
    if not world.equations.events:  # events may change totals and inputs
        seen = completed(world.equations, world.setting, seen)
    return seen
