"""Structural assignments: a variable, given all before it, as an increasing function of its noise.

All noise is standard normal. A count is F^-1(U) with U = Phi(noise): on this scale the noise keeps
its precision far out in either tail, where U would round to 0 or 1.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyro.distributions as dist
import torch
from scipy import special
from torch import Tensor

from ..arrays import distinct, plain
from ..errors import SymscmError

SMALLEST_DIRECT_CHANCE = -18.0  # a count that is rarer, in logarithms, is abducted in logarithms
LARGEST_COUNT = 2**50  # above this, neighbouring counts are too close for double precision
FARTHEST_NOISE = 1e9  # stands in for infinity at the ends of a distribution
EXACT_MATCH = 1e-9  # the relative error within which a value equals one that has no noise


def tensor(value: object) -> Tensor:
    """The value as a tensor in double precision."""
    return value.double() if isinstance(value, Tensor) else torch.tensor(value, dtype=torch.float64)


class Assignment:
    """X = f(noise), for a batch of parents. All arguments broadcast against that batch."""

    mean: Tensor
    variance: Tensor
    always_varies = False  # whether every value of the batch tells its noise

    @functools.cached_property
    def sd(self) -> Tensor:
        if not self.variance.requires_grad:
            return torch.as_tensor(np.sqrt(plain(self.variance)))  # nearly twice as fast as torch's
        spread = self.variance > 0  # the root has no gradient at zero
        return torch.where(spread, self.variance, 1.0).sqrt() * spread

    def assign(self, noise: Tensor) -> Tensor:
        """The value that each noise gives."""
        raise NotImplementedError

    def abduct(
        self, value: Tensor, prior: Tensor, random: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        """Draw the noise given the value.

        Args:
            value: What was seen.
            prior: Standard normal draws, which are kept where the value says nothing. There are
                at least as many results as these.
            random: The source of whatever else the value leaves open.

        Returns:
            The noise, and the value's log-probability less any term that the last axis shares.
        """
        raise NotImplementedError

    def log_prob(self, value: Tensor) -> Tensor:
        return self.distribution().log_prob(value)

    def distribution(self) -> Any:
        """The Pyro distribution of the value."""
        raise NotImplementedError


class Affine(Assignment):
    """mean + sd * noise: the Gaussian structural assignment (equation 18 of the paper)."""

    def __init__(self, mean: Tensor, variance: Tensor) -> None:
        self.mean, self.variance = mean, variance

    @functools.cached_property
    def always_varies(self) -> bool:  # type: ignore[override]
        return bool(plain(self.variance).min() > 0)

    def assign(self, noise: Tensor) -> Tensor:
        return torch.addcmul(self.mean, self.sd, noise)

    def abduct(
        self, value: Tensor, prior: Tensor, random: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        sd = self.sd
        if self.always_varies:
            noise = (value - self.mean) / sd
            if noise.shape[-1:] == (1,):
                return noise, noise.new_zeros(1, 1)
            return noise, torch.addcmul(-sd.log(), noise, noise, value=-0.5)
        varies = sd > 0
        sd = torch.where(varies, sd, 1.0)
        noise = (value - self.mean) / sd
        certain = torch.where(noise.abs() <= EXACT_MATCH * value.abs(), 0.0, -torch.inf)
        density = -(noise**2) / 2 - sd.log()
        return torch.where(varies, noise, prior), torch.where(varies, density, certain)

    def distribution(self) -> Any:
        """Where there is no noise it is a narrow Normal, which a sampler can still weigh."""
        narrowest = EXACT_MATCH * self.mean.detach().abs().clamp(min=1)
        return dist.Normal(self.mean, torch.where(self.sd > 0, self.sd, narrowest))


class Fixed(Affine):
    """A species that follows from those before it, and has no noise of its own."""

    def __init__(self, amount: Tensor) -> None:
        super().__init__(amount, torch.zeros_like(amount))


class Count(Assignment):
    """A distribution on 0, 1, 2, ...: the inverse-CDF assignment (equation 9 of the paper)."""

    parameters: tuple[Tensor, ...]

    def distribution(self) -> Any:
        return CountDistribution(self, self.mean.shape)

    def score(self, count: np.ndarray, *parameters: np.ndarray) -> np.ndarray:
        """Phi^-1(F(count)), the largest noise that gives this count or less. All are as (case,)."""
        raise NotImplementedError

    def guess(self, noise: np.ndarray) -> np.ndarray:
        """A count near the one that each noise gives, where the search for it begins."""
        return np.rint(plain(self.mean) + plain(self.sd) * noise)

    def assign(self, noise: Tensor) -> Tensor:
        if self.mean.max() > LARGEST_COUNT:
            raise SymscmError(
                "A count passes 1e15. Lower molecules_per_unit, or use method='gaussian'."
            )
        guess = np.maximum(self.guess(plain(noise)), 0)
        arrays = np.broadcast_arrays(guess, plain(noise), *map(plain, self.parameters))
        counts, wanted = arrays[0].flatten(), arrays[1].ravel()
        # Most guesses are right. The rest gallop towards their count, and bisect once past it.
        parameters = [_flat(array) for array in arrays[2:]]
        rows: Any = slice(None)
        below, above, stride = np.array(-1.0), np.array(np.inf), 1.0
        while len(wanted):
            tried = counts[rows]
            low, high = self._interval(tried, parameters)
            wrong = np.flatnonzero((wanted > high) | (wanted <= low))
            rows = wrong if isinstance(rows, slice) else rows[wrong]
            tried, wanted, short = tried[wrong], wanted[wrong], wanted[wrong] > high[wrong]
            below = np.where(short, tried, below[wrong] if below.ndim else below)
            above = np.where(short, above[wrong] if above.ndim else above, tried)
            middle = np.floor((below + above) / 2)
            counts[rows] = np.where(
                short, np.minimum(tried + stride, middle), np.maximum(tried - stride, middle)
            )
            parameters, stride = [p[wrong] if p.ndim else p for p in parameters], 2 * stride
        return torch.from_numpy(counts.reshape(arrays[0].shape))

    def abduct(
        self, value: Tensor, prior: Tensor, random: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        """Seeing x makes U uniform on (F(x - 1), F(x)]."""
        arrays = np.broadcast_arrays(plain(value), *map(plain, self.parameters))
        interval = self._interval(arrays[0].ravel(), [_flat(array) for array in arrays[1:]])
        low, high = (edge.reshape(arrays[0].shape) for edge in interval)
        possible = (low < high) & (arrays[0] % 1 == 0)
        low, high = np.where(possible, low, 0), np.where(possible, high, 1)
        side = np.where(low > 0, -1, 1)  # work in the nearer tail
        outer, inner = special.log_ndtr(np.sort([side * low, side * high], axis=0))
        share = -np.expm1(outer - inner)
        log_chance = inner + np.log(share)
        uniform = random.random(np.broadcast_shapes(share.shape, prior.shape))
        least, most = (torch.tensor(special.erf(edge / math.sqrt(2))) for edge in (low, high))
        noise = torch.lerp(least, most, torch.from_numpy(uniform)).erfinv_().mul_(math.sqrt(2))
        if (deep := log_chance < SMALLEST_DIRECT_CHANCE).any():
            deep, *parts = np.broadcast_arrays(deep, side, share, inner, uniform)
            side, share, inner, uniform = (part[deep] for part in parts)
            noise.numpy()[deep] = side * special.ndtri_exp(np.log1p(-share * uniform) + inner)
        ends = np.clip([np.nextafter(low, high), high], -FARTHEST_NOISE, FARTHEST_NOISE)
        noise.clamp_(*torch.from_numpy(ends))
        return noise, torch.from_numpy(np.where(possible, log_chance, -np.inf))

    def _interval(
        self, counts: np.ndarray, parameters: list[np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draws share few parents and counts, so each distinct case is computed once."""
        kept, place = distinct(counts, *(p for p in parameters if p.ndim))
        counts = counts[kept]
        parameters = [p[kept] if p.ndim else np.full(len(kept), p) for p in parameters]
        return self.score(counts - 1, *parameters)[place], self.score(counts, *parameters)[place]


def tail_scores(logs: np.ndarray) -> np.ndarray:
    """From log-probabilities as (case, count), the scores of the counts from -1 on, by the nearer tail."""
    logs = np.pad(logs, ((0, 0), (1, 1)), constant_values=-np.inf)
    below = np.logaddexp.accumulate(logs, -1)[:, :-1]
    above = np.logaddexp.accumulate(logs[:, ::-1], -1)[:, ::-1][:, 1:]
    return np.where(below < above, 1, -1) * special.ndtri_exp(np.minimum(below, above))


def _flat(array: np.ndarray) -> np.ndarray:
    """One entry for each draw, or a single number where all draws share it."""
    return array.ravel() if any(array.strides) else np.array(array.flat[0])


class CountDistribution(dist.TorchDistribution):
    """A Count that has its own ``log_prob``, as Pyro sees it."""

    arg_constraints: dict = {}
    support = dist.constraints.nonnegative_integer

    def __init__(self, count: Count, batch_shape: Sequence[int]) -> None:
        self.count = count
        super().__init__(torch.Size(batch_shape), validate_args=False)

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> "CountDistribution":
        return CountDistribution(self.count, batch_shape)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        noise = torch.randn(self._extended_shape(sample_shape), dtype=torch.float64)
        return self.count.assign(noise)

    def log_prob(self, value: Tensor) -> Tensor:
        shape = torch.broadcast_shapes(value.shape, self.batch_shape)
        return self.count.log_prob(tensor(value)).expand(shape)
