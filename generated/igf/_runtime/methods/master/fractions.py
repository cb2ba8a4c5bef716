"""Readings that lie between two counts, as converted concentrations do."""

import numpy as np

from ...observations import Observations
from ...questions.question import Draws, Question
from ...questions.worlds import World


def _varying(world: World) -> set[str]:
    return set(world.equations.changing) - world.setting.held


def nearest_counts(world: World, seen: Observations) -> Observations:
    """Exact readings of species, rounded. The last of a total is dropped where that would break it."""
    exact = {name for name in _varying(world) if seen.noise.get(name) == 0}
    values = seen.values | {name: np.rint(seen.values[name]) for name in exact}
    for total in world.equations.totals:
        names = [name for name in total if name in exact]
        gaps = sum(total[name] * (values[name] - seen.values[name]) for name in names)
        if np.any(broken := abs(gaps) > 1e-6) and exact.issuperset(_varying(world) & total.keys()):
            values[names[-1]] = np.where(broken, np.nan, values[names[-1]])
    return Observations(seen.cells, values, seen.noise)


def restore_fractions(question: Question, worlds: list[Draws]) -> None:
    """Add what rounding took from a reading to each world's draws, so that the effects stand."""
    seen, gaps = question.seen, {}
    varying = _varying(question.factual) & _varying(question.counterfactual)
    for name in varying:
        if seen.noise.get(name) == 0 and (seen.values[name] % 1 > 0).any():
            gaps[name] = np.nan_to_num(seen.values[name][:, None] - worlds[0][name])
    for total in question.factual.equations.totals:
        unseen = [name for name in total if name in varying and not seen.is_whole(name)]
        if unseen and not gaps.keys().isdisjoint(total):  # the last of them keeps the total
            excess = sum(weight * gaps.get(name, 0) for name, weight in total.items())
            gaps[unseen[-1]] = gaps.get(unseen[-1], 0) - excess / total[unseen[-1]]
    for amounts in worlds:
        amounts |= {name: (amounts[name] + gap).clip(0) for name, gap in gaps.items()}
