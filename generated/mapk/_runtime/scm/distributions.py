"""Turns any Pyro distribution of one number into a structural assignment."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from pyro.distributions import Delta
from scipy import special
from torch import Tensor, distributions

from ..arrays import plain
from ..errors import SymscmError
from .assignments import Affine, Assignment, Fixed, tensor
from .counts import BinomialCount, NegativeBinomialCount, PoissonCount

ROUNDING = 1e-12  # by which a computed probability may pass 1
FARTHEST_SCORE = 8.0  # beyond this, Phi(noise) rounds to 1
ENTRIES_AT_ONCE = 1 << 21  # of a table of probabilities: 16 MB
MOST_COUNTS = 1 << 20  # that a distribution without a quantile function is summed over
NEGLIGIBLE = -700.0  # the logarithm of a probability that is about to underflow
GRID_CELLS = 4000  # for a density without a quantile function, whose error is then about 1e-5
GRID_REACH = 12.0  # that grid spans sinh(12), or 80,000, interquartile ranges on each side


def assignment_of(name: str, distribution: Any) -> Assignment | None:
    """The inverse-CDF assignment of the site ``name``, or None if its parameters are out of range."""
    if distribution.event_shape:
        raise SymscmError(
            f"The site {name} of pyro_model.py draws several numbers at once, so it has no "
            "quantile function. Draw them one by one, each given those before it."
        )
    if isinstance(distribution, distributions.Binomial):
        total, chance = _compact(distribution.total_count), _compact(distribution.probs)
        least, most = chance.detach().aminmax()
        if not (least.item() >= 0 and most.item() <= 1 + ROUNDING and total.min().item() >= 0):
            return None
        return BinomialCount(total, chance if most.item() <= 1 else chance.clamp(max=1))
    if isinstance(distribution, distributions.Poisson):
        mean = _compact(distribution.rate)
        least, most = mean.detach().aminmax()
        return PoissonCount(mean) if least.item() >= 0 and most.item() < math.inf else None
    if isinstance(distribution, distributions.NegativeBinomial):
        size, chance = _compact(distribution.total_count), _compact(distribution.probs)
        sound = (size >= 0) & size.isfinite() & (chance >= 0) & (chance < 1)
        return NegativeBinomialCount(size, chance) if sound.all() else None
    if isinstance(distribution, Delta):
        return Fixed(tensor(distribution.v))
    if not _in_range(distribution):
        return None
    if isinstance(distribution, distributions.Normal):
        return Affine(tensor(distribution.loc), tensor(distribution.scale) ** 2)
    if isinstance(distribution, distributions.LogNormal):
        return LogNormalQuantile(name, distribution)
    if isinstance(distribution, distributions.Beta):
        return BetaQuantile(name, distribution)
    if distribution.support.is_discrete:
        return SummedCount(name, distribution)
    try:
        distribution.cdf(distribution.icdf(tensor(0.5)))
    except NotImplementedError:
        return IntegratedDensity(name, distribution)
    return Quantile(name, distribution)


def _compact(parameter: Tensor) -> Tensor:
    """The parameter without the copies that broadcasting made."""
    for axis, stride in enumerate(parameter.stride()):
        if stride == 0:
            parameter = parameter.narrow(axis, 0, 1)
    return tensor(parameter)


def _in_range(distribution: Any) -> bool:
    return all(
        constraint.check(getattr(distribution, parameter)).all()
        for parameter, constraint in distribution.arg_constraints.items()
        if not distributions.constraints.is_dependent(constraint)
    )


class Quantile(Assignment):
    """A density whose distribution function and its inverse are Pyro's own."""

    always_varies = True

    def __init__(self, name: str, source: Any) -> None:
        self.name, self.source = name, source

    def _moment(self, moment: str) -> Tensor:
        try:
            value = tensor(getattr(self.source, moment))
        except NotImplementedError:
            value = tensor(math.nan)
        if not value.isfinite().all():
            raise SymscmError(
                f"The distribution of {self.name} in pyro_model.py has no {moment}, which this "
                "call needs. Use method='quantile' with exact observations, or another distribution."
            )
        return value

    @functools.cached_property
    def mean(self) -> Tensor:
        return self._moment("mean")

    @functools.cached_property
    def variance(self) -> Tensor:
        return self._moment("variance")

    def distribution(self) -> Any:
        return self.source

    def assign(self, noise: Tensor) -> Tensor:
        return self.source.icdf(torch.special.ndtr(noise.clamp(-FARTHEST_SCORE, FARTHEST_SCORE)))

    def noise_of(self, value: Tensor, prior: Tensor, random: np.random.Generator) -> Tensor:
        return torch.special.ndtri(self.source.cdf(value)).clamp(-FARTHEST_SCORE, FARTHEST_SCORE)

    def abduct(
        self, value: Tensor, prior: Tensor, random: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        possible = self.source.support.check(value)
        noise = torch.where(possible, self.noise_of(value, prior, random), 0.0)
        return noise, torch.where(possible, self.source.log_prob(value), -torch.inf)

    def _without_gradient(self, result: Tensor, *arguments: Tensor) -> Tensor:
        """The result of a numerical inversion, which would lose a gradient in silence."""
        if any(x.requires_grad for x in (*arguments, self.source.log_prob(result.detach()))):
            raise SymscmError(
                f"The quantiles of {self.name} in pyro_model.py are found numerically, and have no "
                "gradient. Use a distribution that has icdf, or torch.no_grad()."
            )
        return result


class LogNormalQuantile(Quantile):
    """exp(loc + scale * noise), which needs no distribution function."""

    def assign(self, noise: Tensor) -> Tensor:
        return (self.source.loc + self.source.scale * noise).exp()

    def noise_of(self, value: Tensor, prior: Tensor, random: np.random.Generator) -> Tensor:
        return (value.log() - self.source.loc) / self.source.scale


class BetaQuantile(Quantile):
    """A Beta density, by SciPy's incomplete beta function."""

    @property
    def shapes(self) -> tuple[np.ndarray, np.ndarray]:
        return plain(self.source.concentration1), plain(self.source.concentration0)

    def assign(self, noise: Tensor) -> Tensor:
        quantiles = special.betaincinv(*self.shapes, special.ndtr(plain(noise)))
        return self._without_gradient(tensor(quantiles), noise)

    def noise_of(self, value: Tensor, prior: Tensor, random: np.random.Generator) -> Tensor:
        scores = special.ndtri(special.betainc(*self.shapes, plain(value)))
        return tensor(scores).clamp(-FARTHEST_SCORE, FARTHEST_SCORE)


class _Cells(Quantile):
    """A distribution that is known by its mass in each of a row of cells, and is flat within each.

    A position is a real number from 0 to ``cells``. Each tail is summed from its own end, in
    logarithms, and a few cells at a time.
    """

    cells: int

    def log_masses(self, cells: Tensor) -> Tensor:
        """From cell numbers as (cell, 1, ...) to their masses as (cell, *batch)."""
        raise NotImplementedError

    def _sweep(self, shape: torch.Size, upward: bool) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Cell numbers, their log masses, and the log mass of all cells passed before each."""
        order = torch.arange(self.cells, dtype=torch.float64)
        passed = torch.full((1, *[1] * len(shape)), -torch.inf, dtype=torch.float64)
        step = max(ENTRIES_AT_ONCE // shape.numel(), 1)
        for part in (order if upward else order.flip(0)).split(step):
            cells = part.reshape(-1, *[1] * len(shape))
            masses = tensor(self.log_masses(cells)).detach()
            sums = torch.cat([passed.expand_as(masses[:1]), masses]).logcumsumexp(0)
            passed = sums[-1:]
            yield cells, masses, sums[:-1]

    def position_of(self, noise: Tensor) -> Tensor:
        shape = torch.broadcast_shapes(noise.shape, self.source.batch_shape)
        distances = []
        for upward in (True, False):
            wanted = torch.special.log_ndtr(noise.detach() if upward else -noise.detach())
            distance = tensor(0)
            for _, masses, before in self._sweep(shape, upward):
                covered = (wanted - masses).exp() * -torch.expm1(before - wanted)
                distance = distance + covered.nan_to_num(0).clamp(0, 1).sum(0)
            distances.append(distance)
        return torch.where(noise < 0, distances[0], self.cells - distances[1])

    def noise_at(self, position: Tensor) -> Tensor:
        shape = torch.broadcast_shapes(position.shape, self.source.batch_shape)
        below = above = tensor(-math.inf)
        for cells, masses, _ in self._sweep(shape, upward=True):
            share = (position.detach() - cells).clamp(0, 1)
            below = below.logaddexp((masses + share.log()).logsumexp(0))
            above = above.logaddexp((masses + (-share).log1p()).logsumexp(0))
        score = tensor(special.ndtri_exp(plain(below.minimum(above))))
        return torch.where(below < above, score, -score)


class SummedCount(_Cells):
    """Any distribution on 0, 1, 2, ..., from its ``log_prob`` alone."""

    always_varies = False

    @functools.cached_property
    def cells(self) -> int:  # type: ignore[override]
        """Enough counts that the rest have no mass to speak of."""
        with torch.random.fork_rng(devices=[]):
            draws = self.source.sample()
        cells = 1 << int(draws.max().item()).bit_length()
        while cells <= MOST_COUNTS and draws.min() >= 0:
            if self.log_masses(tensor(cells)).max() < NEGLIGIBLE:
                return cells
            cells *= 2
        raise SymscmError(
            f"The distribution of {self.name} in pyro_model.py reaches outside 0 to "
            f"{MOST_COUNTS:,}, which is too far to sum. Use method='gaussian'."
        )

    def log_masses(self, cells: Tensor) -> Tensor:
        possible = self.source.support.check(cells)
        masses = self.source.log_prob(torch.where(possible, cells, 0.0))
        return torch.where(possible, masses, -torch.inf)

    def assign(self, noise: Tensor) -> Tensor:
        return self.position_of(noise).floor().clamp(max=self.cells - 1)

    def noise_of(self, value: Tensor, prior: Tensor, random: np.random.Generator) -> Tensor:
        self.cells = min(max(self.cells, 2 * int(value.max().item())), MOST_COUNTS)
        shape = torch.broadcast_shapes(value.shape, prior.shape, self.source.batch_shape)
        return self.noise_at(value + tensor(random.random(shape)))


class IntegratedDensity(_Cells):
    """Any density, from its ``log_prob`` on a grid that is finest where the mass is."""

    cells = GRID_CELLS

    def __init__(self, name: str, source: Any) -> None:
        super().__init__(name, source)
        self.to_support = distributions.biject_to(source.support)

    @functools.cached_property
    def grid(self) -> tuple[Tensor, Tensor]:
        """The grid's centre and scale on the real line, from the quartiles of some draws."""
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)  # the same distribution always gets the same grid
            draws = self.to_support.inv(tensor(self.source.sample((15,)))).sort(0).values
        return draws[7], draws[11] - draws[3]

    def _on_the_line(self, position: Tensor) -> tuple[Tensor, Tensor]:
        """The point at a position, and the width of a cell there."""
        (centre, scale), step = self.grid, 2 * GRID_REACH / self.cells
        stretch = position * step - GRID_REACH
        return centre + scale * stretch.sinh(), scale * stretch.cosh() * step

    def log_masses(self, cells: Tensor) -> Tensor:
        point, width = self._on_the_line(cells + 0.5)
        value = self.to_support(point)
        slope = self.to_support.log_abs_det_jacobian(point, value)
        masses = self.source.log_prob(value) + slope + width.log()
        return torch.where(masses.isfinite(), masses, -torch.inf)

    def assign(self, noise: Tensor) -> Tensor:
        point, _ = self._on_the_line(self.position_of(noise))
        return self._without_gradient(self.to_support(point), noise)

    def noise_of(self, value: Tensor, prior: Tensor, random: np.random.Generator) -> Tensor:
        centre, scale = self.grid
        stretch = ((self.to_support.inv(value) - centre) / scale).asinh()
        return self.noise_at((stretch / GRID_REACH + 1) * self.cells / 2)
