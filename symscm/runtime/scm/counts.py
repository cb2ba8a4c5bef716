"""Binomial and Poisson counts, with distribution functions that hold far out in the tails."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import pyro.distributions as dist
import torch
from scipy import special
from torch import Tensor

from ..arrays import plain
from .sites import Count


def _tail_score(
    lower: np.ndarray,
    tail: np.ndarray,
    deep: np.ndarray,
    log_first: np.ndarray,
    ratio: Callable[[int], np.ndarray],
) -> np.ndarray:
    """The score of a tail's mass. Where that underflows, its terms are summed in logarithms."""
    score = special.ndtri(tail)
    if deep.any():
        term, total = np.ones(deep.sum()), np.ones(deep.sum())
        for step in range(2000):
            term = term * ratio(step)
            total += term
            if term.max() < 1e-17:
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
        rare = lower & (p < 1e-6)  # 1 - p has lost its digits
        tail[rare] = special.betaincc(k[rare] + 1, (n - k)[rare], p[rare])
        deep = tail < 1e-280
        k, n, p, q = k[deep], n[deep], p[deep], q[deep]
        log_ways = -np.log1p(n) - special.betaln(n - k + 1, k + 1)
        log_first = log_ways + k * np.log(p) + (n - k) * np.log(q)
        scores[inside] = _tail_score(
            lower, tail, deep, log_first, lambda j: np.maximum(k - j, 0) * q / ((n - k + j + 1) * p)
        )
        return scores


class PoissonCount(Count):
    def __init__(self, mean: Tensor) -> None:
        super().__init__(mean, mean)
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
        deep = tail < 1e-280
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
