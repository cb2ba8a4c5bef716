"""The law of one species given all before it, as an increasing function of standard normal noise.

A count is F^-1(U) with U = Phi(noise). Noise on this scale keeps its precision far out in
either tail, where U would round to 0 or 1.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy import special
from torch import Tensor

from ..arrays import distinct, plain
from ..equations import Equations
from ..errors import SymscmError
from ..setting import Setting

SMALLEST_DIRECT_CHANCE = -18.0  # a count that is rarer, in logarithms, is abducted in logarithms


class Normal:
    """mean + sd * noise: the Gaussian structural assignment."""

    def __init__(self, mean: Tensor, variance: Tensor) -> None:
        self.mean, self.variance = mean, variance

    @functools.cached_property
    def sd(self) -> Tensor:
        if not self.variance.requires_grad:
            return torch.as_tensor(np.sqrt(plain(self.variance)))  # nearly twice as fast as torch's
        spread = self.variance > 0  # the root has no gradient at zero
        return torch.where(spread, self.variance, 1.0).sqrt() * spread

    @functools.cached_property
    def always_varies(self) -> bool:
        return bool(plain(self.variance).min() > 0)

    def assign(self, noise: Tensor) -> Tensor:
        return torch.addcmul(self.mean, self.sd, noise)

    def abduct(
        self, value: Tensor, prior: Tensor, random: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        """Noise that gives the value, and its log-probability, less what all particles share."""
        sd = self.sd
        if self.always_varies:
            noise = (value - self.mean) / sd
            if noise.shape[-1] == 1:
                return noise, noise.new_zeros(1, 1)
            return noise, torch.addcmul(-sd.log(), noise, noise, value=-0.5)
        varies = sd > 0
        noise = (value - self.mean) / torch.where(varies, sd, 1.0)
        certain = torch.where(noise.abs() <= 1e-9 * value.abs(), 0.0, -torch.inf)
        density = -(noise**2) / 2 - sd.log()
        return torch.where(varies, noise, prior), torch.where(varies, density, certain)


class Count(Normal):
    """A law on 0, 1, 2, ...: the inverse-CDF structural assignment."""

    parameters: tuple[Tensor, ...]

    def distribution(self) -> Any:
        raise NotImplementedError

    def score(self, count: np.ndarray, *parameters: np.ndarray) -> np.ndarray:
        """Phi^-1(F(count)): the largest noise that gives this count or less."""
        raise NotImplementedError

    def guess(self, noise: np.ndarray) -> np.ndarray:
        return np.rint(plain(self.mean) + plain(self.sd) * noise)

    def assign(self, noise: Tensor) -> Tensor:
        if self.mean.max() > 2**50:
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
        ends = np.clip([np.nextafter(low, high), high], -1e9, 1e9)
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


def _flat(array: np.ndarray) -> np.ndarray:
    """One entry for each draw, or a single number where all draws share it."""
    return array.ravel() if any(array.strides) else np.array(array.flat[0])


@dataclass(frozen=True)
class Scene:
    """What a mechanism works with. Its own species' values are their initial amounts."""

    equations: Equations
    setting: Setting
    species: tuple[str, ...]
    draw: Callable[[str, Normal], Tensor]

    @property
    def start(self) -> dict[str, Tensor]:
        return {name: self.setting.values[name] for name in self.species}

    @property
    def free(self) -> list[str]:
        return [name for name in self.species if name not in self.setting.held]

    def check(self, sound: Tensor) -> None:
        if not sound.all():
            raise SymscmError(
                f"A rate that changes {self.species[0]} is negative or not finite. Correct its "
                "law, or the amounts and parameters that it reads."
            )
