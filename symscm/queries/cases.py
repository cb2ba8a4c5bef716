"""Sorts observed cells into those that share a factual and a counterfactual world."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from symscm.queries.draws import alike_rows
from symscm.queries.linear import Linear
from symscm.queries.lna import Reading
from symscm.queries.worlds import World, world_of
from symscm.runtime.errors import SymscmError, warn
from symscm.runtime.interventions import Do, Initial, by_names, form_of, merged
from symscm.runtime.observations import (
    Observations,
    completed,
    impossible,
)
from symscm.runtime.steady import settle


def alike_cells(
    base: World, seen: Observations, do: Do | None, at_equilibrium: bool = True
) -> Iterator[tuple[np.ndarray, World, World]]:
    """Cells with the same inputs and in the same stable state, with their two worlds."""
    network, equations = base.network, base.equations
    set_by_events = {name for event in equations.events for name in event.assignments}
    inputs = [
        name
        for name in equations.inputs
        if name in seen.values and name not in base.do and name not in set_by_events
    ]
    for name in inputs:
        if seen.noise[name] and not np.isnan(seen.values[name]).all():
            raise SymscmError(
                f"{name} is an input, with no law to weigh a noisy reading against. "
                "Give it noise 0, or use given=."
            )
        if (seen.values[name] < 0).any():
            raise impossible(seen.values[name] < 0, f"{name} is negative")
    usual = [base.setting.values[name] for name in inputs]
    levels = np.where(np.isnan(table := seen.table(inputs)), usual, table)
    for cells in alike_rows(levels):
        unusual = {k: x for k, x, y in zip(inputs, levels[cells[0]], usual, strict=True) if x != y}
        factual = world_of(network, base.do | unusual).counted
        other = world_of(network, merged(base.do | unusual, do)).counted
        if at_equilibrium and factual.settles and factual.other_states:
            yield from _by_stable_state(cells, factual, other, seen[cells], by_names(do))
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
        s
        for pool in pools
        if any(form_of(do.get(name)) == "Initial" for name in pool)
        for s in pool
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
