"""Cells from exact runs, for predictions and to correct the linear noise approximation."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from symscm.inference.cells.readout import AT_REST, Readout
from symscm.runtime.equations import CLOCK, Equations
from symscm.runtime.interventions import entered, resolve
from symscm.runtime.questions.parts import part_of
from symscm.runtime.questions.worlds import world_under
from symscm.runtime.setting import Setting
from symscm.runtime.simulator import Simulator

SLOWEST_CELLS = 2.0  # times as long as the average one to settle, where cells differ


def simulated_amounts(
    readout: Readout, times: np.ndarray, point: np.ndarray, runs: int, random: np.random.Generator
) -> np.ndarray:
    """What the columns read, as (run, time, column)."""
    scores = random.standard_normal((runs, len(readout.factors))) if readout.factors else None
    points = point[None] if readout.factors else point
    if np.isinf(times[0]):
        setting = _settled(readout, readout.setting(points, scores), point, runs, random)
        return _amounts(readout, setting, runs)[:, None]
    phases, found = readout.phases(points, scores, times[-1]), []
    setting = resolve(readout.equations, phases[0].history[0])
    for phase in phases:
        if phase is not phases[0]:
            setting = entered(readout.equations, setting, phase.history)
        if phase.begin == AT_REST:
            setting = _settled(readout.resting, setting, point, runs, random)
            setting = replace(setting, values=setting.values | {CLOCK: np.float64(0)})
            continue
        for time in times[(phase.begin <= times) & (times < phase.end)]:
            setting = _advanced(readout.equations, readout.species, setting, time, runs, random)
            found.append(_amounts(readout, setting, runs))
        if phase is not phases[-1]:
            setting = _advanced(
                readout.equations, readout.species, setting, phase.end, runs, random
            )
    return np.stack(found, 1)


def _settled(
    readout: Readout, setting: Setting, point: np.ndarray, runs: int, random: np.random.Generator
) -> Setting:
    time = readout.world(point).counted.burn_in * (SLOWEST_CELLS if readout.factors else 1)
    return _advanced(readout.equations, readout.species, setting, time, runs, random)


def _advanced(
    equations: Equations,
    species: tuple[str, ...],
    setting: Setting,
    time: float,
    runs: int,
    random: np.random.Generator,
) -> Setting:
    """The setting at a later time. Only these species move."""
    if time == setting.values[CLOCK]:
        return setting
    part, own = part_of(world_under(equations), species).equations, frozenset(species)
    others = set(equations.species) - set(part.species)
    values = {name: value for name, value in setting.values.items() if name not in others}
    start = replace(setting, values=values, held=setting.held & own, pushed=setting.pushed & own)
    _, (end,) = Simulator(part).advance([start], [time], runs, random, species=species)
    return replace(setting, values=setting.values | end.values)


def _amounts(readout: Readout, setting: Setting, runs: int) -> np.ndarray:
    states = [np.broadcast_to(setting.values[name], runs) for name in readout.species]
    return readout.amounts(setting.values, np.column_stack(states) * 1.0)
