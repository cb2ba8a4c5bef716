"""Judges from two looks at the same runs whether their law has stopped changing."""

import numpy as np

from ...questions.draws import alike_rows

QUANTILES = [0.002, 0.02, 0.2, 0.5, 0.8, 0.98, 0.998]
SIGNIFICANT = 4.3  # standard errors; among some hundreds of comparisons, chance seldom gives that
MEMORY = 0.1  # a correlation between the looks, beyond its sampling error, that counts as one
FEW_RUNS = 200  # fewer get no wider allowance for chance: a false alarm costs only time
WIDE_GAP = 3.0  # standard deviations with no run in them, between classes that no run has left


def is_drifting(before: np.ndarray, after: np.ndarray) -> bool:
    """Whether more runs cross some level one way than the other (McNemar); both as (run, column)."""
    for levels in np.quantile(np.concatenate([before, after]), QUANTILES, 0, method="lower"):
        rose, fell = ((a <= levels) & (b > levels) for a, b in ((before, after), (after, before)))
        if (
            abs(rose.sum(0) - fell.sum(0)) > SIGNIFICANT * np.sqrt(rose.sum(0) + fell.sum(0))
        ).any():
            return True
    return False


def remembers(before: np.ndarray, after: np.ndarray) -> bool:
    """Whether runs recall their earlier state, other than by being in a class that they never leave."""
    before, after = before.copy(), after.copy()
    for rows in alike_rows(_classes(before, after)):
        before[rows] -= before[rows].mean(0)
        after[rows] -= after[rows].mean(0)
    scale = np.sqrt((before**2).sum(0) * (after**2).sum(0))
    chance = 4 / np.sqrt(max(len(before), FEW_RUNS))
    return bool(((before * after).sum(0) > (MEMORY + chance) * scale + 1e-9).any())


def _classes(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Labels as (run, column): a count that has frozen, or the side of a wide gap that a run is on."""
    labels = np.zeros(before.shape)
    for column, (first, second) in enumerate(zip(before.T, after.T, strict=True)):
        if (first == second).all():
            labels[:, column] = first
            continue
        values = np.unique([first, second])
        widest = np.diff(values).argmax()
        above = first > values[widest]
        if (above != (second > values[widest])).any():
            continue
        noise = max(np.sqrt(np.mean((second - first)[side] ** 2) / 2) for side in (above, ~above))
        if values[widest + 1] - values[widest] > max(WIDE_GAP * noise, 1):
            labels[:, column] = above
    return labels
