"""Counterfactuals from coupled runs of the Markov process itself."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from symscm.queries.costs import BUDGET, cost_of_run
from symscm.queries.draws import Draws, alike_rows, named_draws, round_observed
from symscm.queries.modules import simulator_of
from symscm.queries.remote import spread_over
from symscm.queries.simulation import named_paths, recorded_names
from symscm.queries.worlds import World
from symscm.runtime.errors import SymscmError, listing
from symscm.runtime.memory import allocate
from symscm.runtime.numerics.linear_noise import matrix_root
from symscm.runtime.observations import Observations
from symscm.runtime.progress import Progress
from symscm.runtime.simulator.limits import MAX_EVENTS

SNAPSHOTS = 40_000  # of twins, to condition on
FEWEST_SNAPSHOTS = 2_000
SNAPSHOTS_OF_A_RUN = 10
ENOUGH_MATCHES = 100
NEIGHBOURS = 600


@dataclass(frozen=True)
class Schedule:
    """When and how often to look, and where to run."""

    time: float | None = None  # None is at equilibrium
    start: float = 0.0
    runs: int | None = None
    executor: Any = None
    max_events: float = MAX_EVENTS

    @property
    def timed(self) -> bool:
        return self.time is not None or self.start != 0


def _snapshot_times(worlds: Sequence[World], independent: bool = False) -> np.ndarray:
    """One run gives several snapshots, unless it could leave its stable state in between."""
    settled = max(world.burn_in for world in worlds)
    slowest = min(world.steady.relaxation for world in worlds)
    if independent or slowest == 0 or any(world.other_states for world in worlds):
        return np.array([settled])
    return settled + 2 / slowest * np.arange(SNAPSHOTS_OF_A_RUN)


def least_cost(worlds: Sequence[World], seen: Observations, draws: int) -> float:
    """Of ``path_draws`` at equilibrium."""
    if seen.is_empty:
        return seen.cells * draws * cost_of_run(worlds)
    times = _snapshot_times(worlds)
    return FEWEST_SNAPSHOTS / len(times) * cost_of_run(worlds, times[-1])


def twin_snapshots(
    factual: World,
    other: World,
    wanted: int,
    schedule: Schedule,
    random: np.random.Generator,
    independent: bool = False,
) -> list[dict[str, np.ndarray]]:
    """Amounts by name in both worlds. At equilibrium one run gives several snapshots."""
    runs, times = schedule.runs or wanted, [schedule.time]
    if schedule.time is None:
        offsets = _snapshot_times([factual, other], independent)
        times = (schedule.start + offsets).tolist()
        affordable = len(times) * BUDGET / cost_of_run([factual, other], offsets[-1])
        snapshots = wanted if independent else min(wanted, max(affordable, FEWEST_SNAPSHOTS))
        runs = schedule.runs or math.ceil(snapshots / len(times))
    simulator, names = simulator_of(factual.network), recorded_names(factual.equations, None)
    lifted = dict.fromkeys(factual.do.keys() - other.do.keys())
    changes = {name: action for name, action in other.do.items() if factual.do.get(name) != action}
    pair = simulator.twins(
        times,
        runs,
        random,
        lifted | changes,
        factual.do,
        species=names,
        start=schedule.start,
        max_events=schedule.max_events,
        spread=spread_over(schedule.executor, simulator),
    )
    named = [named_paths(factual.equations, paths, names, np.array(times), None) for paths in pair]
    return [{name: values.reshape(-1) for name, values in world.items()} for world in named]


def path_draws(
    factual: World,
    other: World,
    seen: Observations,
    draws: int,
    schedule: Schedule,
    random: np.random.Generator,
) -> tuple[Sequence[Draws], np.ndarray]:
    """Both worlds' draws, and the number of runs that support each cell, which may be 0."""
    table, nothing_seen = seen.table(list(seen.values)), seen.is_empty
    wanted = draws * seen.cells if nothing_seen else max(SNAPSHOTS, 4 * draws)
    worlds = twin_snapshots(factual, other, wanted, schedule, random, nothing_seen)
    snapshots = np.array([list(world.values()) for world in worlds])
    count = snapshots.shape[-1]
    if nothing_seen and count == wanted:
        pair = [{name: x.reshape(-1, draws) for name, x in world.items()} for world in worlds]
        return pair, np.full(seen.cells, float(draws))
    # Runs are measured as the cells were, error included.
    runs = Observations(count, worlds[0], {}).table(list(seen.values))
    readings = runs + [seen.noise[name] for name in seen.values] * random.standard_normal(
        runs.shape
    )
    result, support = allocate((*snapshots.shape[:2], seen.cells, draws)), np.zeros(seen.cells)
    adjusted, progress = np.zeros(seen.cells, dtype=bool), Progress("Conditioning")
    for cells in alike_rows(np.isnan(table)):
        present = ~np.isnan(table[cells[0]])
        neighbourhood = _Neighbourhood(readings[:, present])
        for cell in cells:
            rows, offsets = neighbourhood.around(table[cell, present])
            support[cell], adjusted[cell] = len(rows), offsets is not None
            result[:, :, cell] = _picked(snapshots[..., rows], offsets, draws, random)
            progress.show(cell / seen.cells)
    progress.close()
    pair = [dict(zip(worlds[0], amounts, strict=True)) for amounts in result]
    if len(cells := np.flatnonzero(adjusted)):
        _round_to_states(factual, pair[0], cells, seen[cells], schedule, random)
        _round_to_states(other, pair[1], cells, Observations(len(cells), {}, {}), schedule, random)
    return pair, support


def _picked(
    near: np.ndarray, offsets: np.ndarray | None, draws: int, random: np.random.Generator
) -> Any:
    """Draws from a cell's neighbours, each moved along their local trend to the observation."""
    count = near.shape[-1]
    if not count:
        return np.nan
    picked = random.permutation(np.resize(random.permutation(count), draws))
    if offsets is None:
        return near[..., picked]
    centred = near - near.mean(-1, keepdims=True)
    trend = centred @ np.linalg.pinv(offsets - offsets.mean(0), rcond=1e-9).T
    return near[..., picked] - trend @ offsets[picked].T


def _round_to_states(
    world: World,
    amounts: Draws,
    cells: np.ndarray,
    seen: Observations,
    schedule: Schedule,
    random: np.random.Generator,
) -> None:
    """Put some cells' draws back on states that can occur, in place."""
    equations = world.equations
    block = np.array([amounts[name][cells] for name in equations.changing])
    totals_may_differ = schedule.start or equations.events
    block = (
        np.rint(block).clip(0) if totals_may_differ else round_observed(world, block, seen, random)
    )
    rounded = dict(zip(equations.changing, block, strict=True))
    if not schedule.timed:  # otherwise an output may read what an event or the clock has changed
        rounded = named_draws(world, block)
    for name, values in rounded.items():
        amounts[name][cells] = values


class _Neighbourhood:
    """Finds the runs whose readings equal, or else lie nearest to, those of a cell."""

    def __init__(self, readings: np.ndarray) -> None:
        self.readings, self.centre = readings, readings.mean(0)
        centred = readings - self.centre
        self.scale = readings.std(0)
        varying = self.scale > 1e-9 * abs(self.centre)
        root = matrix_root(centred[:, varying].T @ centred[:, varying] / len(readings))
        self.whiten = np.zeros((readings.shape[1], root.shape[1]))
        scale = self.scale[varying]
        self.whiten[varying] = (np.linalg.pinv(root / scale[:, None]) / scale).T
        self.colour = np.zeros(self.whiten.shape)
        self.colour[varying] = root
        self.points = centred @ self.whiten
        self.norms = (self.points**2).sum(-1)
        # A cell is supported if it is no lonelier than the loneliest of the runs themselves.
        probes = np.argsort(self.norms)[-max(len(readings) // 2000, 10) :]
        self.reach = np.median(
            [self._loneliness(self._distances(self.points[at])) for at in probes]
        )

    def _distances(self, point: np.ndarray) -> np.ndarray:
        return self.norms - 2 * self.points @ point + point @ point

    @staticmethod
    def _loneliness(distances: np.ndarray) -> float:
        rank = min(10, len(distances) - 1)
        return float(np.partition(distances, rank)[rank])

    def around(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """Rows of runs, and their offsets from the cell unless they match it exactly."""
        point = (values - self.centre) @ self.whiten
        unexplained = abs(self.colour @ point + self.centre - values)
        never_varies = unexplained > 1e-6 * (self.scale + abs(self.centre))
        distances = self._distances(point)
        matches = np.flatnonzero(distances < 1e-9)
        if len(matches) >= min(ENOUGH_MATCHES, len(distances)) and not never_varies.any():
            return matches, None
        size = NEIGHBOURS + 20 * len(point)
        if (
            never_varies.any()
            or len(distances) < size
            or self._loneliness(distances) > 1.5 * self.reach + 1e-9
        ):
            return matches[:0], None
        # Counts often tie, and a cut through a tie would favour runs by their number only.
        rows = np.flatnonzero(distances <= np.partition(distances, size - 1)[size - 1] + 1e-9)
        return rows, self.points[rows] - point


def too_few_runs(cells: np.ndarray) -> SymscmError:
    which = f"cell {listing(cells, 5)}"
    return SymscmError(
        f"Too few simulated runs resemble {which} to support an answer. Raise runs=, give noise=, "
        "or use method='lna', which allows that a rate is wrong."
    )
