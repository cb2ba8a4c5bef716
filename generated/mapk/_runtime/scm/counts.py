"""Named distributions of counts, with distribution functions that hold far out in the tails."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import pyro.distributions as dist
import torch
from scipy import special
from torch import Tensor

from ..arrays import plain
from .assignments import FARTHEST_NOISE, Count

DEEP_TAIL = 1e-280  # a smaller mass is about to underflow, so its terms are summed in logarithms
MOST_TERMS = 2000  # of that sum; the rest is taken as a geometric series
RARE = 1e-6  # below this, 1 - p has lost too many of the digits of p


def _tail_score(
    lower: np.ndarray,
    tail: np.ndarray,
    deep: np.ndarray,
    log_first: np.ndarray,
    ratio: Callable[[int], np.ndarray],
) -> np.ndarray:
    """The score of a count, from the mass of its nearer tail.

    Args:
        lower: Whether that is the lower tail, as (case,).
        tail: Its mass, as (case,).
        deep: Where the mass underflows, as (case,).
        log_first: The logarithm of the tail's first term, for the deep cases.
        ratio: From j to the ratio of term j + 1 to term j, for the deep cases.
    """
    score = special.ndtri(tail)
    if deep.any():
        term, total = np.ones(deep.sum()), np.ones(deep.sum())
        for step in range(MOST_TERMS):
            term = term * ratio(step)
            total += term
            if term.max() < np.finfo(float).eps / 10:
                break
        remainder = term * ratio(step) / (1 - ratio(step))
        score[deep] = special.ndtri_exp(log_first + np.log(total + remainder))
    return np.where(lower, score, -score)


class BinomialCount(Count):
    def __init__(self, total: Tensor, chance: Tensor) -> None:
        self.parameters = total, chance

    @functools.cached_property
    def mean(self) -> Tensor:
        return self.parameters[0] * self.parameters[1]

    @functools.cached_property
    def variance(self) -> Tensor:
        return torch.addcmul(self.mean, self.mean, self.parameters[1], value=-1)

    def distribution(self) -> Any:
        return dist.Binomial(*self.parameters)

    def guess(self, noise: np.ndarray) -> np.ndarray:
        total, chance = map(plain, self.parameters)
        mean, skew = total * chance, (1 - 2 * chance) / 6
        guess = (skew * noise + np.sqrt(mean * (1 - chance))) * noise + (mean - skew)
        return np.minimum(np.rint(guess), total)

    def score(self, count: np.ndarray, *parameters: np.ndarray) -> np.ndarray:
        total, chance = parameters
        inside = (count >= 0) & (count < total) & (chance > 0) & (chance < 1)
        scores = np.where((count < 0) | (count < total) & (chance == 1), -np.inf, np.inf)
        k, n, p = count[inside], total[inside], chance[inside]
        lower = k < n * p
        # The upper tail is the lower tail of the failures.
        k = np.where(lower, k, n - k - 1)
        p, q = np.where(lower, [p, 1 - p], [1 - p, p])
        tail = special.betainc(n - k, k + 1, q)
        rare = lower & (p < RARE)
        tail[rare] = special.betaincc(k[rare] + 1, (n - k)[rare], p[rare])
        deep = tail < DEEP_TAIL
        k, n, p, q = k[deep], n[deep], p[deep], q[deep]
        log_ways = -np.log1p(n) - special.betaln(n - k + 1, k + 1)
        log_first = log_ways + k * np.log(p) + (n - k) * np.log(q)
        scores[inside] = _tail_score(
            lower, tail, deep, log_first, lambda j: np.maximum(k - j, 0) * q / ((n - k + j + 1) * p)
        )
        return scores


class PoissonCount(Count):
    def __init__(self, mean: Tensor) -> None:
        self.mean = self.variance = mean
        self.parameters = (mean,)

    def distribution(self) -> Any:
        return dist.Poisson(self.mean)

    def guess(self, noise: np.ndarray) -> np.ndarray:
        return np.rint(plain(self.mean) + plain(self.sd) * noise + (noise**2 - 1) / 6)

    def score(self, count: np.ndarray, *parameters: np.ndarray) -> np.ndarray:
        inside = (count >= 0) & (parameters[0] > 0)
        scores = np.where(count < 0, -np.inf, np.inf)
        k, mean = count[inside], parameters[0][inside]
        lower = k < mean
        tail = np.where(lower, special.gammaincc(k + 1, mean), special.gammainc(k + 1, mean))
        deep = tail < DEEP_TAIL
        k, mean, down = np.where(lower, k, k + 1)[deep], mean[deep], lower[deep]
        log_first = k * np.log(mean) - mean - special.gammaln(k + 1)
        scores[inside] = _tail_score(
            lower,
            tail,
            deep,
            log_first,
            lambda j: np.where(down, np.maximum(k - j, 0) / mean, mean / (k + j + 1)),
        )
        return scores


class NegativeBinomialCount(Count):
    """The successes, each of this ``chance``, before ``size`` failures."""

    def __init__(self, size: Tensor, chance: Tensor) -> None:
        self.parameters = size, chance
        self.mean = size * chance / (1 - chance)
        self.variance = self.mean / (1 - chance)

    def distribution(self) -> Any:
        return dist.NegativeBinomial(*self.parameters)

    def score(self, count: np.ndarray, *parameters: np.ndarray) -> np.ndarray:
        size, chance = parameters
        inside = (count >= 0) & (size > 0) & (chance > 0)
        scores = np.where(count < 0, -np.inf, np.inf)
        k, r, p = count[inside], size[inside], chance[inside]
        above = special.betainc(k + 1, r, p)
        lower = above > 0.5
        tail = np.where(lower, special.betaincc(k + 1, r, p), above)
        deep = tail < DEEP_TAIL
        k, r, p, down = np.where(lower, k, k + 1)[deep], r[deep], p[deep], lower[deep]
        log_ways = -np.log(k + r) - special.betaln(k + 1, r)
        log_first = log_ways + k * np.log(p) + r * np.log1p(-p)

        def ratio(j: int) -> np.ndarray:
            downward = np.maximum(k - j, 0) / (p * (np.maximum(k - j - 1, 0) + r))
            return np.where(down, downward, p * (k + j + r) / (k + j + 1))

        scores[inside] = _tail_score(lower, tail, deep, log_first, ratio)
        return scores


class RoundedNormalCount(Count):
    """A Normal, rounded to the nearest count from ``least`` to ``most``."""

    def __init__(self, mean: Tensor, variance: Tensor, least: Tensor, most: Tensor) -> None:
        self.mean, self.variance = mean, variance
        # Rounding adds a twelfth to a variance, unless that is small.
        width = (variance**2 / (variance + 1 / 12)).clamp(min=FARTHEST_NOISE**-2).sqrt()
        self.parameters = mean, width, least, most

    def assign(self, noise: Tensor) -> Tensor:
        mean, width, least, most = self.parameters
        return torch.addcmul(mean - 0.5, width, noise).ceil().clamp(least, most).detach().abs()

    def score(self, count: np.ndarray, *parameters: np.ndarray) -> np.ndarray:
        mean, width, least, most = parameters
        scores = np.where(count < least, -np.inf, (count + 0.5 - mean) / width)
        return np.where(count >= most, np.inf, scores)

    def log_prob(self, value: Tensor) -> Tensor:
        mean, width, least, most = self.parameters
        low = torch.where(value > least, (value - 0.5 - mean) / width, -FARTHEST_NOISE)
        high = torch.where(value < most, (value + 0.5 - mean) / width, FARTHEST_NOISE)
        upper = low > 0  # work in the nearer tail
        inner = torch.special.log_ndtr(torch.where(upper, -low, high))
        outer = torch.special.log_ndtr(torch.where(upper, -high, low))
        possible = (value >= least) & (value <= most) & (value % 1 == 0)
        return torch.where(possible, inner + (-torch.expm1(outer - inner)).log(), -torch.inf)
