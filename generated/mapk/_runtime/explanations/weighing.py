"""Weighs the explanations of each surprising cell: as it stands, any one rate, any one total."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from ..errors import SymscmError
from ..methods.protocol import Weighs
from ..observations import Observations, possible
from ..progress import Progress
from ..questions.readings import by_pattern
from ..questions.worlds import World
from .prior import Prior
from .several import several_changes
from .suspects import Changes, Suspect, chances, changed_world, sensitivities

AS_IT_STANDS = "as it stands"
SEVERAL = "several rates and totals"
ORDINARY = 0.5  # a cell whose model is at least this probable is answered by that model alone
RARE = 0.02  # without a linear guide, cells with a smaller tail probability are looked into
UNEXPLAINED = 1e-5  # a tail probability; below it, no single change will do
FIRST_LOGS = np.array([-1.4, -0.7, -0.35, 0, 0.35, 0.7, 1.4])  # log factors that are always tried
FURTHER_LOGS = (2.8, 4.6, 6.9)  # and those that are, while the posterior is still high at an end
STEEP = 1.5  # where the log posterior falls by more between neighbours, the grid is refined
NEGLIGIBLE = 4.0  # in logarithms, below the peak
MOST_REFINEMENTS = 14
MOST_SUSPECTS = 40  # for one cell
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
    """What is believed about one surprising cell."""

    explanations: tuple[Explanation, ...]  # the leading ones, heaviest first
    picks: list[Changes]


def doubts(
    judge: Weighs,
    gaussian: bool,
    world: World,
    seen: Observations,
    prior: Prior,
    random: np.random.Generator,
) -> dict[int, Doubt]:
    """By cell, the doubt about each that is more probably not as the model stands.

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
        return {}
    suspected = _suspected(judge, gaussian, world, seen, prior, prior_chances)
    cells = np.flatnonzero(suspected.any(-1))
    if not len(cells):
        return {}
    seen, grids = seen[cells], []
    with Progress("Weighing explanations") as progress:
        for at, (suspect, chance) in enumerate(prior_chances.items()):
            if len(own := np.flatnonzero(suspected[cells, at])):
                logs, weights = _posterior_grid(judge, world, seen[own], suspect, prior)
                table = np.full((len(cells), len(logs)), -np.inf)
                table[own] = weights + math.log(chance)
                grids.append((suspect, logs, table))
            progress.show(at / len(prior_chances))
    nodes: list[Changes] = [(), *(((s, float(log)),) for s, logs, _ in grids for log in logs)]
    standing = _log_likelihood(judge, world, seen) + math.log(prior.as_it_stands)
    table = np.column_stack([standing, *(weights for _, _, weights in grids)])
    found = {}
    for row, cell in enumerate(cells.tolist()):
        if not np.isfinite(table[row]).any():
            continue  # nothing explains it, and the method will say why it is impossible
        weights, own_seen = special.softmax(table[row]), seen[np.array([row])]
        best = nodes[weights.argmax()]
        likeliest = changed_world(world, best) if best else world
        if gaussian and judge.tail_probability(likeliest, own_seen)[0] < UNEXPLAINED:
            picks = several_changes(world, own_seen, tuple(prior_chances), prior, random)
            if picks:
                found[cell] = Doubt((Explanation(SEVERAL, 1.0),), picks)
                continue
        if weights[0] < ORDINARY:
            count = PICKS if gaussian else COSTLY_PICKS
            picked = np.searchsorted(weights.cumsum(), (np.arange(count) + 0.5) / count)
            found[cell] = Doubt(_leading(nodes, weights), [nodes[at] for at in picked])
    return found


def _suspected(
    judge: Weighs,
    gaussian: bool,
    world: World,
    seen: Observations,
    prior: Prior,
    prior_chances: dict[Suspect, float],
) -> np.ndarray:
    """Which suspects are worth weighing for which cell, as (cell, suspect). It errs towards more."""
    suspects, fits = tuple(prior_chances), possible(world.equations, world.setting, seen)
    suspected = np.outer(~fits, [suspect.is_total for suspect in suspects])
    if not gaussian:
        if len(cells := np.flatnonzero(fits)):
            suspected[cells] = judge.tail_probability(world, seen[cells])[:, None] < RARE
        return suspected
    slopes, odds = (
        sensitivities(world, suspects),
        np.log(np.array([*prior_chances.values()]) / prior.as_it_stands),
    )
    for cells, readings, values in by_pattern(world, seen):
        if not readings.names:
            continue
        # The Bayes factor of each suspect, were the readings linear in its log factor.
        directions = readings.whitening @ np.array([slopes[name] for name in readings.names])
        strength = (directions**2).sum(0) * prior.spread**2
        fit = (readings.scores(values) @ directions * prior.spread) ** 2 / (1 + strength) / 2
        log_odds = odds + fit - np.log1p(strength) / 2
        surprising = special.logsumexp(log_odds, -1) > math.log(ORDINARY) - 0.5
        surprising |= readings.tail_probability(values) < UNEXPLAINED
        # A large misfit is far from linear, so then the bar is low.
        bar = log_odds.max(-1) - np.maximum(NEGLIGIBLE, fit.max(-1) / 2)
        if len(suspects) > MOST_SUSPECTS:
            bar = np.maximum(bar, np.partition(log_odds, -MOST_SUSPECTS)[:, -MOST_SUSPECTS])
        likely = (log_odds >= bar[:, None]) & (strength > 1e-6)
        suspected[cells] |= (surprising & fits[cells])[:, None] & likely
    return suspected


def _log_likelihood(judge: Weighs, world: World, seen: Observations) -> np.ndarray:
    values = np.full(seen.cells, -np.inf)
    if len(cells := np.flatnonzero(possible(world.equations, world.setting, seen))):
        values[cells] = judge.log_likelihood(world, seen[cells])
    return values


def _posterior_grid(
    judge: Weighs, world: World, seen: Observations, suspect: Suspect, prior: Prior
) -> tuple[np.ndarray, np.ndarray]:
    """Log factors, and the logarithm of each one's share of each cell's evidence, as (cell, factor).

    The grid is halved around each cell's peak, so cells share its worlds.
    """
    known: dict[float, np.ndarray] = {}

    def add(logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        for log in set(logs[abs(logs) <= suspect.largest].tolist()) - known.keys():
            try:
                changed = changed_world(world, ((suspect, log),))
                known[log] = _log_likelihood(judge, changed, seen) + prior.log_density(log)
            except SymscmError:  # such a cell would have no equilibrium
                known[log] = np.full(seen.cells, -np.inf)
        return np.array(sorted(known)), np.column_stack([known[log] for log in sorted(known)])

    implied = suspect.implied(world, seen)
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
