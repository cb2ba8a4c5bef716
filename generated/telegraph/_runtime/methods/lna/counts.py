"""An amount or an effect of a few molecules, as a count with its mean, variance and sign."""

import numpy as np
from scipy import special

from ...cells.counts import DITHER_VARIANCE

GAUSSIAN_SD = 3.0  # from here on, rounding does not matter
GAUSSIAN_DISTANCE = 6.0  # a mean this many standard deviations from zero does not feel its bound
LONGEST_TABLE = 200  # counts; beyond it, a gamma law is as good
MOST_RESCALING = 10.0


def as_counts(
    draws: np.ndarray,
    mean: np.ndarray,
    sd: float,
    usual: float,
    sign: float,
    random: np.random.Generator,
) -> np.ndarray:
    """Move Gaussian draws to the same quantiles of a law of counts.

    A count of one sign is binomial, Poisson or negative binomial, as its variance says. One that
    can have either is the difference of two Poisson counts.

    Args:
        draws: Of an amount or of an effect, as (cell, draw).
        mean: Their mean in each cell.
        sd: Their standard deviation in any cell.
        usual: Their mean over all cells.
        sign: 1 or -1 if they can have only that sign, and otherwise 0.
        random: For rounding.

    Returns:
        Draws as (cell, draw). They are whole, unless they are too large for that to matter.
    """
    if sd >= GAUSSIAN_SD and (not sign or (sign * mean).min() >= GAUSSIAN_DISTANCE * sd):
        return draws
    sides = np.full(len(mean), sign) if sign else np.where(mean < 0, -1.0, 1.0)
    size = (sides * mean).clip(0)[:, None]
    scores, variance = (draws - mean[:, None]) * (sides[:, None] / sd), np.full(size.shape, sd**2)
    if sign * usual > 0:  # a cell with twice the molecules at stake has twice the variance
        variance *= (size / abs(usual)).clip(max=MOST_RESCALING)
    counts = np.empty_like(draws)
    narrow = ((variance < size / 2) | (size * variance == 0) & bool(sign))[:, 0]
    two_sided = ~narrow & (variance > size)[:, 0] & (not sign)
    for cells, law in ((two_sided, _skellam), (~narrow & ~two_sided, _katz)):
        if cells.any():
            counts[cells] = law(scores[cells], size[cells], variance[cells])
    if narrow.any():
        real = size[narrow] + np.sqrt((variance[narrow] - DITHER_VARIANCE).clip(0)) * scores[narrow]
        counts[narrow] = np.floor(real + random.random(real.shape)).clip(0)
    if not sign:
        # Opposite pushes partly cancel, which leaves a law about halfway to the rounded Gaussian.
        real = size + np.sqrt((variance - DITHER_VARIANCE).clip(0)) * scores
        uniform = 2 * random.random(real.shape)
        counts = np.where(uniform < 1, np.floor(real + uniform), counts)
    return sides[:, None] * counts


def _katz(scores: np.ndarray, mean: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """The laws with p(k + 1)/p(k) = (a + b k)/(k + 1)."""
    longest = (mean + 5 * np.sqrt(variances) + 4 * variances / mean).max()
    if longest > LONGEST_TABLE:
        shape = mean**2 / variances
        return special.gammaincinv(shape, special.ndtr(scores.clip(-8, 8))) * mean / shape
    counts = np.arange(int(longest) + 2)
    ratios = (mean**2 / variances + (1 - mean / variances) * counts) / (counts + 1)
    chances = np.cumprod(np.insert(ratios.clip(0), 0, 1, axis=-1), -1)
    return _quantiles(chances, scores)


def _skellam(scores: np.ndarray, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    reach = int(5 * np.sqrt(variance.max())) + 3
    counts = np.arange(-reach, int(mean.max()) + reach + 1)
    gains, losses = (variance + mean) / 2, np.maximum(variance - mean, 1e-9 * variance) / 2
    bessel = special.ive(abs(counts), 2 * np.sqrt(gains * losses))
    return counts[0] + _quantiles((gains / losses) ** (counts / 2) * bessel, scores)


def _quantiles(weights: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """For each cell's table of weights, the columns at its draws' quantiles."""
    edges = weights.cumsum(-1)
    rows = np.arange(len(edges))[:, None]
    # Each cell has its own stretch of one number line, so that one search serves all.
    places = rows + special.ndtr(scores).clip(1e-9, 1 - 1e-9)
    return np.searchsorted((rows + edges / edges[:, -1:]).ravel(), places) - rows * edges.shape[1]
