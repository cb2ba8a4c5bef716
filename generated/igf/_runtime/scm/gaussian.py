"""Any other pool, and pools in a loop: the linear noise approximation at the rate equations' root."""

import functools
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from ..numerics.linear_noise import linear_noise
from .assignments import LARGEST_COUNT, Affine, Assignment, Fixed, tensor
from .counts import RoundedNormalCount
from .first_order import FirstOrder
from .solver import Cases, Solver, read_by
from .totals import limits

EXPLAINED = 1e-10  # a smaller share of a variance, once earlier species are known, is rounding
WHOLE = 1e-9  # by which a limit may miss the whole number that it stands for


class Gaussian(Solver):
    """Normal, around the stable root that the block's initial state leads to.

    Counts are rounded, and stay within what the totals allow.
    """

    @functools.cached_property
    def cases(self) -> Cases:
        return Cases(self)

    @functools.cached_property
    def moments(self) -> tuple[Tensor, Tensor]:
        """Of the drawn species: the root as (case, species), and the covariance."""
        groups = list(linear_noise(self.cases.at(slice(None), gradient=True)))
        order = np.argsort(np.concatenate([rows for rows, _ in groups]))
        drawn = [self.species.index(name) for name in self.drawn]
        roots = torch.cat([tensor(group.root) for _, group in groups])
        covariances = torch.cat([tensor(group.species_covariance) for _, group in groups])
        return roots[order][:, drawn], covariances[order][:, drawn][:, :, drawn]

    @functools.cached_property
    def regression(self) -> tuple[Tensor, Tensor]:
        """Each species on those before it: slopes as (case, species, earlier), and the variance left."""
        covariance = self.moments[1]
        marginal = covariance.diagonal(0, -2, -1).abs()
        gains, variances = [], []
        for at in range(len(self.drawn)):
            variance = covariance[:, at, at]
            variance = variance * (variance > EXPLAINED * marginal[:, at])
            gain = covariance[:, at] / torch.where(variance > 0, variance, torch.inf)[:, None]
            covariance = covariance - gain[:, :, None] * covariance[:, None, at]
            gains.append(gain)
            variances.append(variance)
        identity = torch.eye(len(self.drawn), dtype=torch.float64)
        factor = torch.stack(gains, -1)
        inverse = torch.linalg.solve_triangular(factor, identity, upper=False, unitriangular=True)
        return identity - inverse, torch.stack(variances, -1)

    @functools.cached_property
    def apart(self) -> dict[str, FirstOrder]:
        """By species, the first-order pools that holds have cut off from the rest of the block."""
        solvers: dict[str, FirstOrder] = {}
        for pool in self.equations.pools if self.held else ():
            if pool[0] not in self.start:
                continue
            own = tuple(name for name in self.species if name in pool)
            rest = tuple(name for name in self.free if name not in pool)
            inside, outside = set(read_by(self.equations, own)), set(read_by(self.equations, rest))
            if inside.isdisjoint(rest) and outside.isdisjoint(set(own) - self.held.keys()):
                solvers |= dict.fromkeys(
                    own, FirstOrder(self.equations, self.setting, own, self.counts)
                )
        return solvers

    def conditional(self, name: str, amounts: Mapping[str, Tensor]) -> Assignment:
        if name in self.apart:
            return self.apart[name].conditional(name, amounts)
        spread, root, (slopes, variances) = self.cases.spread, self.moments[0], self.regression
        at, earlier = self.drawn.index(name), self.before(name, amounts)
        mean = spread(root[:, at] - (slopes[:, at] * root).sum(-1))
        for other, amount in enumerate(earlier.values()):
            mean = torch.addcmul(mean, spread(slopes[:, at, other]), amount)
        if not variances[:, at].any():
            return Fixed(mean)
        variance = spread(variances[:, at])
        if not (self.counts and self.in_whole_steps(name) and mean.max() < LARGEST_COUNT):
            return Affine(mean, variance)
        least, most = limits(self.equations, self.start, name, earlier | self.held)
        return RoundedNormalCount(mean, variance, (least - WHOLE).ceil(), (most + WHOLE).floor())

    def in_whole_steps(self, name: str) -> bool:
        reactions = self.cases.kinetics.parts.reactions
        whole = all(reaction.change.get(name, 0) % 1 == 0 for reaction in reactions)
        return whole and name not in self.equations.continuous
