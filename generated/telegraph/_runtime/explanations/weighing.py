"""Weighs the explanations of each surprising cell: as it stands, any one rate, any one total."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from ..errors import SymscmError
from ..methods.protocol import Weighs
from ..observations import Observations, possible
from ..progress import Progress
from ..questions.worlds import World
from .batches import FEWEST_CELLS, sample_of, scatter_as_expected
from .prior import Prior
from .screening import NEGLIGIBLE, UNEXPLAINED, Chances, suspected_by_cell, suspected_in_all
from .several import several_changes
from .suspects import Changes, Suspect, chances, changed_world

AS_IT_STANDS = "as it stands"
SEVERAL = "several rates and totals"
ORDINARY = 0.5  # a cell whose model is at least this probable is answered by that model alone
DECISIVE = 0.1  # the weight under which the model must be, for a batch to share a change
FIRST_LOGS = np.array([-1.4, -0.7, -0.35, 0, 0.35, 0.7, 1.4])  # log factors that are always tried
FURTHER_LOGS = (2.8, 4.6, 6.9)  # and those that are, while the posterior is still high at an end
STEEP = 1.5  # where the log posterior falls by more between neighbours, the grid is refined
MOST_REFINEMENTS = 14
# Worlds of equal weight that stand for a cell's posterior; a rarer explanation gets none. Each takes
# a solve, so there are fewer where that is a master equation.
PICKS, COSTLY_PICKS = 24, 12


@dataclass(frozen=True)
class Explanation:
    """One way in which a cell may differ from the model."""

    label: str  # a rate constant, "total of <species>", AS_IT_STANDS or SEVERAL
    weight: float  # its posterior probability
    factor: float = 1.0  # on that rate or total
    mechanism: str = ""  # for a rate, the reaction that it drives
    position: int = 0  # among the network's rates and totals


@dataclass(frozen=True)
class Doubt:
    """What is believed about one surprising cell, or about some that differ alike."""

    cells: np.ndarray
    explanations: tuple[Explanation, ...]  # the leading ones, heaviest first
    picks: list[Changes]


def doubts(
    judge: Weighs,
    gaussian: bool,
    world: World,
    seen: Observations,
    prior: Prior,
    random: np.random.Generator,
) -> list[Doubt]:
    """The doubts about all cells that are more probably not as the model stands.

    Args:
        judge: A method that is accurate for the world.
        gaussian: Whether it is the linear noise approximation, whose derivatives then guide the search.
        world: The factual world.
        seen: The cells.
        prior: The prior.
        random: For cells that differ in several ways.
    """
    prior_chances = chances(world, prior)
    if not prior_chances:
        return []
    shared = _shared(judge, world, seen, prior, prior_chances) if gaussian else None
    found, rest = [], np.arange(seen.cells)
    if shared:
        found, rest = [shared], np.delete(rest, shared.cells)
    if len(rest):
        own = _one_by_one(judge, gaussian, world, seen[rest], prior, prior_chances, random)
        found += [replace(doubt, cells=rest[doubt.cells]) for doubt in own]
    return found


def _shared(
    judge: Weighs, world: World, seen: Observations, prior: Prior, prior_chances: Chances
) -> Doubt | None:
    """One change that a batch has in common, as where a rate of the model is wrong."""
    if seen.cells < FEWEST_CELLS:
        return None
    sample, distinct = sample_of(seen)
    if distinct < FEWEST_CELLS:
        return None
    weight = distinct / sample.cells  # a cell that was copied is no further evidence

    def together(changed: World) -> np.ndarray:
        return weight * _log_likelihood(judge, changed, sample).sum(keepdims=True)

    nodes: list[Changes] = [()]
    table = [together(world) + math.log(prior.as_it_stands)]
    for suspect in suspected_in_all(world, sample, prior, prior_chances, weight):
        if np.isnan(suspect.implied(world, sample)).all():  # a total that is seen needs no batch
            logs, (own,) = _posterior_grid(together, world, suspect, prior, np.full(1, np.nan))
            nodes += [((suspect, float(log)),) for log in logs]
            table.append(own + math.log(prior_chances[suspect]))
    heights = np.concatenate(table)
    if not np.isfinite(heights).any() or (weights := special.softmax(heights))[0] > DECISIVE:
        return None
    likeliest = changed_world(world, nodes[weights.argmax()])
    if not scatter_as_expected(world, likeliest, sample):
        return None
    picks = _picks(nodes, weights, PICKS)
    alike = judge.tail_probability(likeliest, seen) >= UNEXPLAINED
    for changed in (changed_world(world, pick) for pick in set(picks)):
        alike &= possible(changed.equations, changed.setting, seen)
    return Doubt(np.flatnonzero(alike), _leading(nodes, weights), picks) if alike.any() else None


def _one_by_one(
    judge: Weighs,
    gaussian: bool,
    world: World,
    seen: Observations,
    prior: Prior,
    prior_chances: Chances,
    random: np.random.Generator,
) -> list[Doubt]:
    suspected, rarer = suspected_by_cell(judge, gaussian, world, seen, prior, prior_chances)
    cells = np.flatnonzero(suspected.any(-1))
    if not len(cells):
        return []
    seen, grids = seen[cells], []
    with Progress("Weighing explanations") as progress:
        for at, (suspect, chance) in enumerate(prior_chances.items()):
            if len(own := np.flatnonzero(suspected[cells, at])):
                likelihood = functools.partial(_log_likelihood, judge, seen=seen[own])
                implied = suspect.implied(world, seen[own])
                logs, weights = _posterior_grid(likelihood, world, suspect, prior, implied)
                table = np.full((len(cells), len(logs)), -np.inf)
                table[own] = weights + math.log(chance * rarer)
                grids.append((suspect, logs, table))
            progress.show(at / len(prior_chances))
    nodes: list[Changes] = [(), *(((s, float(log)),) for s, logs, _ in grids for log in logs)]
    standing = _log_likelihood(judge, world, seen) + math.log(prior.as_it_stands)
    table = np.column_stack([standing, *(weights for _, _, weights in grids)])
    found = []
    for row in range(len(cells)):
        if not np.isfinite(table[row]).any():
            continue  # nothing explains it, and the method will say why it is impossible
        weights, own_seen, cell = special.softmax(table[row]), seen[np.array([row])], cells[[row]]
        best = nodes[weights.argmax()]
        likeliest = changed_world(world, best) if best else world
        if gaussian and judge.tail_probability(likeliest, own_seen)[0] < UNEXPLAINED * rarer:
            picks = several_changes(world, own_seen, tuple(prior_chances), prior, random)
            if picks:
                found.append(Doubt(cell, (Explanation(SEVERAL, 1.0),), picks))
                continue
        if weights[0] < ORDINARY:
            picks = _picks(nodes, weights, PICKS if gaussian else COSTLY_PICKS)
            found.append(Doubt(cell, _leading(nodes, weights), picks))
    return found


def _picks(nodes: list[Changes], weights: np.ndarray, count: int) -> list[Changes]:
    return [nodes[at] for at in np.searchsorted(weights.cumsum(), (np.arange(count) + 0.5) / count)]


def _log_likelihood(judge: Weighs, world: World, seen: Observations) -> np.ndarray:
    values = np.full(seen.cells, -np.inf)
    if len(cells := np.flatnonzero(possible(world.equations, world.setting, seen))):
        values[cells] = judge.log_likelihood(world, seen[cells])
    return values


def _posterior_grid(
    likelihood: Callable[[World], np.ndarray],
    world: World,
    suspect: Suspect,
    prior: Prior,
    implied: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Log factors, and the logarithm of each one's share of each cell's evidence, as (cell, factor).

    The grid is halved around each cell's peak, so cells share its worlds.

    Args:
        likelihood: The logarithm of each cell's, in a changed world.
        world: The factual world.
        suspect: What is changed.
        prior: The prior.
        implied: For each cell that shows its whole total, the log factor; NaN for the others.
    """
    known: dict[float, np.ndarray] = {}

    def add(logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        for log in set(logs[abs(logs) <= suspect.largest].tolist()) - known.keys():
            try:
                changed = changed_world(world, ((suspect, log),))
                known[log] = likelihood(changed) + prior.log_density(log)
            except SymscmError:  # such a cell would have no equilibrium
                known[log] = np.full(len(implied), -np.inf)
        return np.array(sorted(known)), np.column_stack([known[log] for log in sorted(known)])

    counted = ~np.isnan(implied)  # these cells show the total, so it has one value and no peak
    first = np.zeros(1) if counted.all() else FIRST_LOGS.clip(-suspect.largest, suspect.largest)
    logs, heights = add(first)
    for further in FURTHER_LOGS:
        high = (heights[:, [0, -1]] > heights.max(-1, keepdims=True) - NEGLIGIBLE).any(0)
        logs, heights = add(np.array([-further, further])[high & ~counted.all()])
    for _ in range(MOST_REFINEMENTS):
        rows = np.flatnonzero(~counted & np.isfinite(heights).any(-1))
        peak = heights[rows].argmax(-1)
        sides = np.clip([peak - 1, peak + 1], 0, len(logs) - 1)
        steep = (heights[rows, peak] - heights[rows, sides] > STEEP).any(0)
        if not steep.any():
            break
        logs, heights = add(((logs[peak] + logs[sides]) / 2)[:, steep].ravel())
    logs, heights = add(implied[counted])
    weights = heights + np.log(np.gradient(logs) if len(logs) > 1 else 1)
    # A whole total that differs rules out every other suspect, and one that agrees rules out this one.
    shown = (logs == implied[:, None]) & (logs != 0)
    return logs, np.where(counted[:, None], np.where(shown, heights, -np.inf), weights)


def _leading(nodes: list[Changes], weights: np.ndarray) -> tuple[Explanation, ...]:
    by_suspect: dict[Suspect, list[tuple[float, float]]] = {}
    for ((suspect, log),), weight in zip(nodes[1:], weights[1:], strict=True):
        by_suspect.setdefault(suspect, []).append((log, weight))
    explanations = [Explanation(AS_IT_STANDS, float(weights[0]))]
    for position, (suspect, grid) in enumerate(by_suspect.items()):
        logs, own = np.transpose(grid)
        if own.sum() > 0:
            factor = math.exp(logs @ own / own.sum())
            explanations.append(
                Explanation(suspect.label, float(own.sum()), factor, suspect.mechanism, position)
            )
    leading = [each for each in explanations if each.weight >= 1 / (4 * PICKS)]
    return tuple(sorted(leading, key=lambda each: -round(each.weight, 2)))
