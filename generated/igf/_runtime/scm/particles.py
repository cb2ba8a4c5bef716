"""Abduction by importance sampling, which is exact where all is observed."""

import math
from collections.abc import Container
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..arrays import plain
from ..errors import SymscmError, listing
from ..observations import Observations, impossible
from .assignments import Affine, Assignment, Count, tensor
from .evaluation import evaluate
from .gradients import weighted
from .mechanisms import Intervened
from .proposal import READING_WINDOW, Proposal
from .totals import Amounts

LEAST_EFFECTIVE_SIZE = 10
RELAXATION = 0.5  # the error, in molecules, that stands in for an exact match where none can occur
ROUNDING = 1e-7  # relative
COUNT_VARIANCE = 0.5  # what a proposal allows for the steps of a count


@dataclass(frozen=True)
class Abduction:
    """Draws given the observation.

    Attributes:
        noise: The standard normal noise of each site, as (cell, draw).
        factual: Each amount, and each factor between cells, as (cell, draw).
        effective_size: Of the importance sample, as (cell,).
        unweighted: Where the draws' weights have a gradient: their logarithms, and the noise and
            the amounts without that gradient.
    """

    noise: Amounts
    factual: Amounts
    effective_size: Tensor
    unweighted: tuple[Tensor, Amounts, Amounts] | None = field(default=None, repr=False)


class Sampler:
    """One pass through the mechanisms. Observed sites are abducted, and the others drawn.

    Args:
        scm: The model under which the cells were seen.
        seen: The observations.
        random: The source of noise.
        particles: How many for each cell.
        fitted: Noise to use, as (cell, particle), where it would be drawn.
        unused: The sites whose noise nobody will read, so that one draw does.
        proposal: Where cells differ, what to draw their factors and hidden species from.
    """

    def __init__(
        self,
        scm: Intervened,
        seen: Observations,
        random: np.random.Generator,
        particles: int,
        fitted: Amounts | None = None,
        unused: Container[str] = (),
        proposal: Proposal | None = None,
    ) -> None:
        self.scm, self.seen, self.random, self.fitted = scm, seen, random, fitted
        self.shape, self.unused, self.has_drawn = (seen.cells, particles), unused, False
        self.noise: Amounts = {}
        self.log_weight = torch.zeros(1, 1, dtype=torch.float64)
        self.ruled_out: dict[str, np.ndarray] = {}
        self.values = {name: torch.from_numpy(v)[:, None] for name, v in seen.values.items()}
        self.missing = {name: v.isnan() for name, v in self.values.items() if v.sum().isnan()}
        self.values |= {name: self.values[name].nan_to_num() for name in self.missing}
        self.proposed: Amounts = {}
        if proposal is not None:
            self.proposed, self.log_weight = proposal.draw(particles, random)
        self.amounts = evaluate(scm, self._draw)
        for name in seen.values:
            if seen.noise[name] or name not in self.noise:
                self._weigh(name, self._fit_of(name))

    def _prior(self, name: str) -> Tensor:
        self.has_drawn = True
        if self.fitted is not None:
            return self.fitted[name]
        if name in self.proposed:
            return self.proposed[name]
        return torch.from_numpy(self.random.standard_normal(self.shape))

    def _weigh(self, name: str, log_likelihood: Tensor) -> None:
        if name in self.missing:
            log_likelihood = torch.where(self.missing[name], 0.0, log_likelihood)
        if log_likelihood.min() == -math.inf:
            self.ruled_out[name] = plain(log_likelihood.isneginf().all(-1))
        self.log_weight = self.log_weight + log_likelihood

    def _draw(self, name: str, assignment: Assignment) -> Tensor:
        if name not in self.seen.values or (self.seen.noise[name] and self.fitted):
            self.noise[name] = self._prior(name)
            return assignment.assign(self.noise[name])
        value, missing = self.values[name], self.missing.get(name)
        if self.seen.noise[name]:
            self.noise[name] = self._towards(name, assignment)
            return assignment.assign(self.noise[name])
        if isinstance(assignment, Count) and value.frac().any():
            cause = f"{name} is a count, and this is no whole number"
            raise impossible(plain(value[:, 0].frac() != 0), cause)
        if missing is None and isinstance(assignment, Count):
            prior = tensor(0).expand(() if name in self.unused else self.shape)  # for its shape
        elif missing is None and assignment.always_varies:
            prior = tensor(0)
        else:
            prior = self._prior(name)
        self.noise[name], log_likelihood = assignment.abduct(value, prior, self.random)
        self._weigh(name, log_likelihood)
        if missing is None:
            return value
        self.noise[name] = torch.where(missing, prior, self.noise[name])
        return torch.where(missing, assignment.assign(prior), value)

    def _towards(self, name: str, assignment: Assignment) -> Tensor:
        """Propose noise near what a noisy reading suggests, so that few draws are wasted."""
        if not isinstance(assignment, Affine | Count):
            return self._prior(name)  # it may be far from Gaussian
        sd = torch.where(self.missing.get(name, torch.tensor(False)), 0.0, assignment.sd)
        variance = self.seen.noise[name] ** 2 + COUNT_VARIANCE * isinstance(assignment, Count)
        centre = sd * (self.values[name] - assignment.mean) / (sd**2 + variance)
        width = (variance / (sd**2 + variance)).sqrt()
        standard = self._prior(name)
        noise = centre + width * standard
        self._weigh(name, (standard**2 - noise**2) / 2 + width.log())
        return noise

    def _fit_of(self, name: str) -> Tensor:
        """The log-likelihood of a noisy reading, or of a reading of something without noise."""
        amount, value, error = self.amounts[name], self.values[name], self.seen.noise[name]
        if error:
            return -(((amount - value) / error) ** 2) / 2
        window: Any = RELAXATION
        if name not in self.scm.equations.changing:
            window = READING_WINDOW * amount.expand(self.shape).std(-1, correction=0)[:, None]
        fits = (amount - value).abs() <= window + ROUNDING * value.abs()
        if amount.requires_grad and not (fits | self.missing.get(name, False)).all():
            raise SymscmError(
                f"{name} has no noise of its own, so seeing it exactly has no gradient. Give its "
                "measurement error with noise=."
            )
        return torch.where(fits, 0.0, -torch.inf)

    def effective_size(self) -> Tensor:
        weights = self.log_weight.detach().expand(self.shape).softmax(-1)
        return (1 / (weights**2).sum(-1)).nan_to_num()

    def result(self, effective_size: Tensor, chosen: Tensor | None = None) -> Abduction:
        """All the particles, or those that are ``chosen``, as (cell, draw)."""

        def take(values: Amounts) -> Amounts:
            whole = {name: value.expand(self.shape) for name, value in values.items()}
            return whole if chosen is None else {k: v.gather(1, chosen) for k, v in whole.items()}

        noise, amounts = take(self.noise), take(self.amounts)
        if chosen is None or not self.log_weight.requires_grad:
            return Abduction(noise, amounts, effective_size)
        log_weight = self.log_weight.expand(self.shape).gather(1, chosen)
        with_weights = weighted(log_weight, noise, amounts)
        return Abduction(
            with_weights[0], with_weights[1], effective_size, (log_weight, noise, amounts)
        )

    def resampled(self, draws: int) -> Abduction:
        """Equally weighted draws, by systematic resampling."""
        size = self.effective_size()
        for name, cells in self.ruled_out.items():
            if cells.any() and not self.proposed:  # other factors might have fitted
                cause = f"the model never gives {name} that amount, given its parents"
                raise impossible(cells, cause)
        if (size < LEAST_EFFECTIVE_SIZE).any():
            others = "method='auto'" if self.proposed else "inference='svi' or method='lna'"
            raise SymscmError(
                f"Too few draws fit cell {listing(np.flatnonzero(size < LEAST_EFFECTIVE_SIZE), 5)}: "
                f"the effective sample size is {size.min():.1f}. Observe more of the parents, give "
                f"noise=, or use {others}."
            )
        edges = self.log_weight.detach().expand(self.shape).softmax(-1).cumsum(-1)
        places = (self.random.permutation(draws) + self.random.random((self.seen.cells, 1))) / draws
        return self.result(size, torch.searchsorted(edges, tensor(places) * edges[:, -1:]))
