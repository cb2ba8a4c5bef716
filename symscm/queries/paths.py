"""Counterfactuals from coupled runs of the Markov process itself."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from symscm.queries.linear import matrix_root
from symscm.queries.modules import simulator_of
from symscm.queries.remote import spread_over
from symscm.queries.simulation import named_paths, recorded_names
from symscm.queries.worlds import World
from symscm.runtime.errors import SymscmError
from symscm.runtime.observations import Observations
from symscm.runtime.resources import MAX_EVENTS, Progress, allocate

SNAPSHOTS = 40_000  # of twins, to condition on
FEWEST_SNAPSHOTS = 2_000
SNAPSHOTS_OF_A_RUN = 10
EVENT_BUDGET = 2e10  # events times reactions that a default query may take: some seconds
TREE_EVENT_COST = 350  # an event of a large network costs as much as one among this many reactions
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


def cost_of_run(worlds: Sequence[World]) -> float:
    """The work of reaching equilibrium once, in the unit of EVENT_BUDGET."""
    time = max(world.burn_in for world in worlds)
    return sum(world.events_until(time) for world in worlds) * min(
        len(worlds[0].equations.reactions) + 10, TREE_EVENT_COST
    )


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
        worlds = (factual, other)
        slowest = min(world.steady.relaxation for world in worlds)
        several = slowest > 0 and not (independent or factual.other_states or other.other_states)
        spacing = 2 / slowest * np.arange(SNAPSHOTS_OF_A_RUN) if several else np.zeros(1)
        times = list(schedule.start + max(world.burn_in for world in worlds) + spacing)
        affordable = max(EVENT_BUDGET / max(cost_of_run(worlds), 1), FEWEST_SNAPSHOTS / len(times))
        runs = schedule.runs or (
            wanted if independent else math.ceil(min(wanted / len(times), affordable))
        )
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
) -> tuple[np.ndarray, np.ndarray]:
    """Every species and output as (world, name, cell, draw), and the runs that support each cell.

    A cell that no runs are like gets NaN, and a support of 0.
    """
    nothing_seen = all(np.isnan(values).all() for values in seen.values.values())
    wanted = draws * seen.cells if nothing_seen else max(SNAPSHOTS, 4 * draws)
    worlds = twin_snapshots(factual, other, wanted, schedule, random, nothing_seen)
    snapshots = np.array([list(world.values()) for world in worlds])
    count = snapshots.shape[-1]
    if nothing_seen and count == wanted:
        return snapshots.reshape(2, -1, seen.cells, draws), np.full(seen.cells, float(draws))
    result, support = allocate((*snapshots.shape[:2], seen.cells, draws)), np.zeros(seen.cells)
    # Runs are measured as the cells were, error included.
    readings = np.array(
        [worlds[0][name] + seen.noise[name] * random.standard_normal(count) for name in seen.values]
    )
    readings = readings.reshape(len(seen.values), count).T
    table = np.array(list(seen.values.values())).reshape(len(seen.values), seen.cells).T
    patterns, pattern_of = np.unique(~np.isnan(table), axis=0, return_inverse=True)
    adjusted, progress = np.zeros(seen.cells, dtype=bool), Progress("Conditioning")
    for number, pattern in enumerate(patterns):
        neighbourhood = _Neighbourhood(readings[:, pattern])
        for cell in np.flatnonzero(pattern_of == number):
            rows, offsets = neighbourhood.around(table[cell, pattern])
            support[cell] = len(rows)
            if not len(rows):
                result[:, :, cell] = np.nan
                continue
            picked = random.permutation(np.resize(random.permutation(len(rows)), draws))
            result[:, :, cell] = snapshots[..., rows[picked]]
            if offsets is not None:  # move each neighbour along the local trend, to the observation
                near = snapshots[..., rows].reshape(-1, len(rows)).T
                trend = np.linalg.lstsq(offsets - offsets.mean(0), near - near.mean(0), rcond=1e-9)[
                    0
                ]
                result[:, :, cell] -= (offsets[picked] @ trend).T.reshape(2, -1, draws)
                adjusted[cell] = True
            progress.show(np.count_nonzero(support) / seen.cells)
    progress.close()
    if adjusted.any():
        changing = [list(worlds[0]).index(name) for name in factual.equations.changing]
        for world, amounts in zip((factual, other), result, strict=True):
            block = amounts[changing][:, adjusted]
            moved_later = (
                schedule.start or world.equations.events
            )  # then the totals may have changed
            amounts[np.ix_(np.array(changing), adjusted)] = (
                np.rint(block).clip(0) if moved_later else world.lattice.nearest(block, random)
            )
    return result, support


class _Neighbourhood:
    """Finds the runs whose readings equal, or else lie nearest to, those of a cell."""

    def __init__(self, readings: np.ndarray) -> None:
        self.readings, self.centre = readings, readings.mean(0)
        centred = readings - self.centre
        self.scale = readings.std(0)
        varying = self.scale > 1e-9 * abs(self.centre)
        root = matrix_root(centred[:, varying].T @ centred[:, varying] / len(readings))
        self.whiten = np.zeros((readings.shape[1], root.shape[1]))
        self.whiten[varying] = (
            np.linalg.pinv(root / self.scale[varying, None]) / self.scale[varying]
        ).T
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
        return float(
            np.partition(distances, min(10, len(distances) - 1))[min(10, len(distances) - 1)]
        )

    def around(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """Rows of runs, and their offsets from the cell unless they match it exactly."""
        point = (values - self.centre) @ self.whiten
        never_varies = abs(self.colour @ point + self.centre - values) > 1e-6 * (
            self.scale + abs(self.centre)
        )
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
    which = f"cell {', '.join(map(str, cells[:5]))}"
    return SymscmError(
        f"Too few simulated runs resemble {which} to support an answer. Raise runs=, give noise=, "
        "or use method='lna', which allows that a rate is wrong."
    )
