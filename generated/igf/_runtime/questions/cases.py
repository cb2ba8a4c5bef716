"""Sorts observed cells into those that share a factual and a counterfactual world."""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..equations import Equations
from ..errors import SymscmError
from ..interventions import Actions, both_worlds, changes
from ..observations import Noise, Observations, impossible, read_observations
from .draws import alike_rows
from .worlds import World, as_key, world_under

Conditions = dict[str, np.ndarray]  # what each cell was under, by name; NaN is nothing


def read_cells(
    equations: Equations, observed: Mapping[Any, Any], noise: Noise
) -> tuple[Observations, Conditions]:
    """The readings, and the columns named do_<name>."""
    settable = {f"do_{name}": name for name in equations.values}
    for name in equations.readable:
        settable.pop(name, None)
    seen = read_observations([*equations.readable, *settable], observed, noise)
    conditions = {settable[k]: seen.values.pop(k) for k in list(seen.values) if k in settable}
    exact = () if isinstance(noise, Mapping) else equations.inputs  # which do not fluctuate
    spreads = {name: 0.0 if name in exact else seen.noise[name] for name in seen.values}
    return replace(seen, noise=spreads), conditions


def by_condition(
    equations: Equations, given: Actions, do: Actions, seen: Observations, conditions: Conditions
) -> Iterator[tuple[np.ndarray, tuple[World, World], Actions]]:
    """The cells under each condition, their two worlds, and the entries of ``do`` that apply."""
    base, do = world_under(equations, given), changes(given, do)
    levels = conditions | _input_levels(base, seen, conditions)
    for cells in alike_rows(Observations(seen.cells, levels, {}).table(list(levels))):
        own = {name: x[cells[0]].item() for name, x in levels.items() if not np.isnan(x[cells[0]])}
        unset = conditions.keys() - own.keys() - base.actions.keys()  # there is nothing to lift
        own_do = {name: x for name, x in do.items() if x is not None or name not in unset}
        yield cells, _pair(equations, as_key(base.actions), as_key(own), as_key(own_do)), own_do


@functools.lru_cache(maxsize=64)
def _pair(equations: Equations, given: tuple, own: tuple, do: tuple) -> tuple[World, World]:
    """A cell's own condition comes on top of ``given``, whose Targets are about the usual one."""
    factual, other = both_worlds(equations, dict(given), dict(do), dict(own))
    return world_under(equations, factual).counted, world_under(equations, other).counted


def _input_levels(base: World, seen: Observations, conditions: Conditions) -> Conditions:
    """An observed input says what its cell was under. NaN is the usual level."""
    equations = base.equations
    set_by_events = {name for event in equations.events for name in event.assignments}
    already_set = {*base.actions, *conditions, *set_by_events}
    levels = {}
    for name in equations.inputs:
        if name not in seen.values or name in already_set:
            continue
        values = seen.values[name]
        if seen.noise[name] and not np.isnan(values).all():
            raise SymscmError(
                f"{name} is an input, with no law to weigh a noisy reading against. "
                "Give it noise 0, or use given=."
            )
        if (values < 0).any():
            raise impossible(values < 0, f"{name} is negative")
        levels[name] = np.where(values == base.setting.values[name], np.nan, values)
    return levels
