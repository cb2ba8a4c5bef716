"""Any other pool, and pools in a loop: the linear noise approximation at the rate equations' root."""

import copy

import numpy as np
import torch
from torch import Tensor

from ..arrays import Array, distinct, plain, stack
from ..numerics.kinetics import Kinetics
from ..numerics.linear_noise import linear_noise
from .first_order import tensor
from .sites import Normal, Scene


class Cases:
    """A block's rate equations for each distinct combination of parents and rates in a batch."""

    def __init__(self, scene: Scene) -> None:
        self.kinetics = Kinetics(scene.equations, scene.setting, scene.species)
        table = stack([*self.kinetics.start.unbind(-1), *self.kinetics.fixed.unbind(-1)])
        self.shape, table = table.shape[:-1], table.reshape(-1, table.shape[-1])
        if table.requires_grad:
            self.place = np.arange(len(table))
        else:  # NumPy is quicker on small arrays
            kept, self.place = distinct(*plain(table).T)
            table = plain(table)[kept]
        self.table, self.count = table, len(table)

    def at(self, rows: Array, gradient: bool = False) -> Kinetics:
        table = (self.table if gradient else plain(self.table))[rows]
        kinetics, size = copy.copy(self.kinetics), len(self.kinetics.species)
        kinetics.start, kinetics.fixed = table[..., :size], table[..., size:]
        return kinetics

    def spread(self, values: Array) -> Tensor:
        """From a value for each case to one for each member of the batch."""
        values = tensor(values)
        return values[self.place].reshape((*self.shape, *values.shape[1:]))


class Gaussian:
    """Normal, around the stable root that the pool's initial state leads to."""

    def unfold(self, scene: Scene) -> dict[str, Tensor]:
        cases = Cases(scene)
        groups = list(linear_noise(cases.at(slice(None), True)))
        moments = [(linear.root, linear.species_covariance) for _, linear in groups]
        order = np.argsort(np.concatenate([rows for rows, _ in groups]))
        mean, covariance = (
            torch.cat([tensor(part) for part in parts])[order]
            for parts in zip(*moments, strict=True)
        )
        variances = covariance.diagonal(0, -2, -1)
        expected = cases.spread(mean)
        amounts = scene.start
        for at, name in enumerate(scene.species):  # each species given those before it
            variance = covariance[:, at, at]
            variance = variance * (variance > 1e-10 * variances[:, at].abs())
            if name in scene.setting.held:
                continue
            if not variance.any():
                amounts[name] = expected[..., at]
                continue
            amounts[name] = scene.draw(name, Normal(expected[..., at], cases.spread(variance)))
            gain = covariance[:, at] / torch.where(variance > 0, variance, torch.inf)[:, None]
            surprise = amounts[name] - expected[..., at]
            expected = expected + cases.spread(gain) * surprise[..., None]
            covariance = covariance - gain[:, :, None] * covariance[:, None, at]
        return amounts
