"""Sorts observed cells into those that share a factual and a counterfactual world."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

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
    table = np.array(
        [np.nan_to_num(seen.values[name], nan=base.setting.values[name]) for name in inputs]
    )
    levels, level_of = np.unique(
        table.reshape(len(inputs), seen.cells).T, axis=0, return_inverse=True
    )
    for number, level in enumerate(levels):
        cells = np.flatnonzero(level_of == number)
        given = base.do | {
            name: x for name, x in zip(inputs, level, strict=True) if x != base.setting.values[name]
        }
        factual = world_of(network, given).counted
        other = world_of(network, merged(given, do)).counted
        several = at_equilibrium and factual.settles and factual.other_states
        state_of = _likeliest_state(factual, seen[cells]) if several else np.zeros(len(cells), int)
        if at_equilibrium and not several:
            for note in dict.fromkeys(
                note for world in (factual, other) if world.settles for note in world.notes
            ):
                warn(note)
        if several:
            warn(
                "There are several stable states. Each cell starts from the one that it was "
                "observed in, or else from the initial state."
            )
        for state in np.unique(state_of):
            if state == 0:
                yield cells[state_of == 0], factual, other
            else:
                worlds = _started_from(factual, factual.other_states[state - 1], by_names(do))
                yield cells[state_of == state], *worlds


def _likeliest_state(world: World, seen: Observations) -> np.ndarray:
    names = [name for name in seen.values if name not in world.equations.inputs]
    misfits = []
    for amounts in (world.steady.amounts, *world.other_states):
        reading = Reading(
            world,
            Linear(world.kinetics, settle(world.kinetics, amounts)),
            names,
            np.array([seen.noise[n] for n in names]),
        )
        variances = reading.variance.diagonal() + 0.25  # half a molecule, so that none is 0
        terms = [
            (seen.values[n] - mean) ** 2 / v + np.log(v)
            for n, mean, v in zip(names, reading.mean, variances, strict=True)
        ]
        misfits.append(np.nansum([np.zeros(seen.cells), *terms], axis=0))
    return np.argmin(misfits, axis=0)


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
    return world_of(world.network, world.do | moved).counted, world_of(
        world.network, merged(world.do | kept, do)
    ).counted


def checked(world: World, seen: Observations) -> Observations:
    """The observations with what conservation adds, once they are known to be possible."""
    if not world.equations.events:  # events may change totals and inputs
        seen = completed(world.equations, world.setting, seen)
    return seen
