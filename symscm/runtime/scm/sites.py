"""The law of one species given all before it, as an increasing function of standard normal noise.

A count is F^-1(U) with U = Phi(noise). Noise on this scale keeps its precision far out in
either tail, where U would round to 0 or 1.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy import special
from torch import Tensor

from symscm.runtime.arrays import distinct, plain
from symscm.runtime.equations import Equations
from symscm.runtime.errors import SymscmError
from symscm.runtime.interventions import Setting


class Normal:
    """mean + sd * noise: the Gaussian structural assignment."""

    def __init__(self, mean: Tensor, variance: Tensor) -> None:
        self.mean, self.variance = mean, variance

    @property
    def sd(self) -> Tensor:
        if not self.variance.requires_grad:
            return self.variance.clamp(min=0).sqrt_()
        spread = self.variance > 0  # the root has no gradient at zero
        return torch.where(spread, self.variance, 1.0).sqrt() * spread

    def assign(self, noise: Tensor) -> Tensor:
        return torch.addcmul(self.mean, self.sd, noise)

    def abduct(
        self, value: Tensor, prior: Tensor, random: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        """Noise that gives the value, and the value's log-probability."""
        sd = self.sd
        if sd.min() > 0:
            noise = (value - self.mean) / sd
            return noise, torch.addcmul(-sd.log(), noise, noise, value=-0.5)
        noise = (value - self.mean) / torch.where(sd > 0, sd, 1.0)
        certain = torch.where(noise.abs() <= 1e-9 * value.abs(), 0.0, -torch.inf)
        return torch.where(sd > 0, noise, prior), torch.where(
            sd > 0, -(noise**2) / 2 - sd.log(), certain
        )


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
        if (self.mean > 2**50).any():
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
        outer, inner = (
            special.log_ndtr(f(side * low, side * high)) for f in (np.minimum, np.maximum)
        )
        share = -np.expm1(outer - inner)
        depth = 1 - share * random.random(np.broadcast_shapes(share.shape, prior.shape))
        if inner.min() > -600:
            noise = special.ndtri(depth * np.exp(inner))
        else:
            noise = special.ndtri_exp(np.log(depth) + inner)
        noise = np.clip(
            side * noise, np.maximum(np.nextafter(low, high), -1e9), np.minimum(high, 1e9)
        )
        return torch.from_numpy(noise), torch.from_numpy(
            np.where(possible, inner + np.log(share), -np.inf)
        )

    def _interval(
        self, counts: np.ndarray, parameters: list[np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draws share few parents and counts, so each distinct case is computed once."""
        kept, place = distinct(counts, *(p for p in parameters if p.ndim))
        counts, parameters = (
            counts[kept],
            [p[kept] if p.ndim else np.full(len(kept), p) for p in parameters],
        )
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
                f"A rate that changes {self.species[0]} is negative or not finite. "
                "Correct its law, "
                "or the amounts and parameters that it reads."
            )
