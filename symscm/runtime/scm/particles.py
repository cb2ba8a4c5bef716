"""Abduction by importance sampling, which is exact where all is observed."""

import math
from collections.abc import Container
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..arrays import plain
from ..errors import SymscmError, listing
from ..observations import (
    Observations,
    impossible,
)
from ..setting import Setting
from .first_order import tensor
from .network import EQUATIONS
from .sites import Count, Normal
from .structure import Amounts, as_method, unfold

LEAST_EFFECTIVE_SIZE = 10
RELAXATION = 0.5  # the error, in molecules, that stands in for an exact match where none can occur


@dataclass(frozen=True)
class Abduction:
    """Draws given the observation, each as (cell, draw)."""

    noise: Amounts
    factual: Amounts
    effective_size: Tensor  # of the importance sample, for each cell


class Sampler:
    """One pass through the mechanisms. Observed sites are abducted, and the others drawn."""

    def __init__(
        self,
        setting: Setting,
        seen: Observations,
        method: str,
        random: np.random.Generator,
        particles: int,
        fitted: Amounts | None = None,
        unused: Container[str] = (),
    ) -> None:
        self.seen, self.method, self.random, self.fitted = seen, method, random, fitted
        self.shape, self.unused, self.has_drawn = (seen.cells, particles), unused, False
        self.noise: Amounts = {}
        self.log_weight = torch.zeros(1, 1, dtype=torch.float64)
        self.ruled_out: dict[str, np.ndarray] = {}
        self.values = {name: torch.from_numpy(v)[:, None] for name, v in seen.values.items()}
        self.missing = {name: v.isnan() for name, v in self.values.items() if v.sum().isnan()}
        self.amounts = unfold(setting, self._draw)
        for name in seen.values:
            if seen.noise[name] or name not in self.noise:
                self._weigh(name, self._fit_of(name))

    def _prior(self, name: str) -> Tensor:
        self.has_drawn = True
        if self.fitted is not None:
            return self.fitted[name]
        return torch.from_numpy(self.random.standard_normal(self.shape))

    def _weigh(self, name: str, log_likelihood: Tensor) -> None:
        log_likelihood = log_likelihood.detach()
        if name in self.missing:
            log_likelihood = torch.where(self.missing[name], 0.0, log_likelihood)
        if log_likelihood.min() == -math.inf:
            self.ruled_out[name] = plain(log_likelihood.isneginf().all(-1))
        self.log_weight = self.log_weight + log_likelihood

    def _draw(self, name: str, law: Normal) -> Tensor:
        law = as_method(law, self.method)
        if name not in self.seen.values:
            self.noise[name] = self._prior(name)
            return law.assign(self.noise[name])
        value, error, complete = self.values[name], self.seen.noise[name], name not in self.missing
        missing = torch.tensor(False) if complete else self.missing[name]
        value = value if complete else value.nan_to_num()
        if error:
            self.noise[name] = (
                self._prior(name) if self.fitted else self._towards(name, law, value, missing)
            )
            return law.assign(self.noise[name])
        if isinstance(law, Count) and value.frac().any():
            cause = f"{name} is a count, and this is no whole number"
            raise impossible(plain(value[:, 0].frac() != 0), cause)
        if complete and isinstance(law, Count):
            prior = tensor(0).expand(() if name in self.unused else self.shape)  # for its shape
        else:
            prior = tensor(0) if complete and law.always_varies else self._prior(name)
        self.noise[name], log_likelihood = law.abduct(value, prior, self.random)
        self._weigh(name, log_likelihood)
        if complete:
            return value
        self.noise[name] = torch.where(missing, prior, self.noise[name])
        return torch.where(missing, law.assign(prior), value)

    def _towards(self, name: str, law: Normal, value: Tensor, missing: Tensor) -> Tensor:
        """Propose noise near what a noisy reading suggests, so that few draws are wasted."""
        sd = torch.where(missing, 0.0, law.sd).detach()
        variance = self.seen.noise[name] ** 2 + (0.5 if isinstance(law, Count) else 0)
        centre = sd * (value - law.mean.detach()) / (sd**2 + variance)
        width = (variance / (sd**2 + variance)).sqrt()
        standard = self._prior(name)
        noise = centre + width * standard
        self._weigh(name, (standard**2 - noise**2) / 2 + width.log())
        return noise

    def _fit_of(self, name: str) -> Tensor:
        """The log-likelihood of a noisy reading, or of a reading of something without noise."""
        value, error = self.values[name], self.seen.noise[name]
        gap = (self.amounts[name] - value).abs()
        if error:
            return -((gap / error) ** 2) / 2
        # An output has its own unit, so its window is a twentieth of its spread.
        window: Any = RELAXATION
        if name in EQUATIONS.outputs:
            window = self.amounts[name].expand(self.shape).std(-1, correction=0)[:, None] / 20
        return torch.where(gap <= window + 1e-7 * value.abs(), 0.0, -torch.inf)

    def effective_size(self) -> Tensor:
        weights = self.log_weight.expand(self.shape).softmax(-1)
        return (1 / (weights**2).sum(-1)).nan_to_num()

    def result(self, effective_size: Tensor, chosen: Tensor | None = None) -> Abduction:
        def take(values: Amounts) -> Amounts:
            whole = {name: value.expand(self.shape) for name, value in values.items()}
            return whole if chosen is None else {k: v.gather(1, chosen) for k, v in whole.items()}

        return Abduction(take(self.noise), take(self.amounts), effective_size)

    def resampled(self, draws: int) -> Abduction:
        size = self.effective_size()
        for name, cells in self.ruled_out.items():
            if cells.any():
                cause = f"the model never gives {name} that amount, given its parents"
                raise impossible(cells, cause)
        if (size < LEAST_EFFECTIVE_SIZE).any():
            raise SymscmError(
                f"Too few draws fit cell {listing(np.flatnonzero(size < LEAST_EFFECTIVE_SIZE), 5)}: "
                f"the effective sample size is {size.min():.1f}. Observe more of the parents, give "
                "noise=, or use inference='svi' or method='lna'."
            )
        edges = self.log_weight.expand(self.shape).softmax(-1).cumsum(-1)
        places = (self.random.permutation(draws) + self.random.random((self.seen.cells, 1))) / draws
        return self.result(size, torch.searchsorted(edges, tensor(places) * edges[:, -1:]))
