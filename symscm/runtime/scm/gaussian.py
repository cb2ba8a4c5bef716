"""Any other pool, and pools in a loop: the linear noise approximation at the rate equations' root."""

import copy
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from ..arrays import Array, distinct, floats, namespace, plain, stack
from ..errors import NoEquilibriumError, listing
from ..numerics.kinetics import Kinetics, lyapunov
from ..numerics.roots import growth_rates, newton
from ..numerics.steady_state import Steady, settle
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
        groups = list(_roots(cases))
        moments = [_moments(cases.at(rows, True), roots, steady) for rows, roots, steady in groups]
        order = np.argsort(np.concatenate([rows for rows, _, _ in groups]))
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


def _roots(cases: Cases) -> Iterator[tuple[np.ndarray, np.ndarray, Steady]]:
    """Integrate a typical case, and reach as many others as possible from it by Newton's method."""
    rows = np.arange(cases.count)
    while len(rows):
        table = plain(cases.table)[rows]
        distance = abs(table - np.median(table, 0)) / (table.std(0) + 1e-300)
        leader = distance.sum(-1).argmin()
        steady = settle(cases.at(rows[leader]), tolerance=1e-6)
        if steady.relaxation == 0:
            raise NoEquilibriumError(
                f"Where {listing(cases.kinetics.species, 5)} come to rest depends on the path "
                "taken, so they have no equilibrium law. Use method='paths'."
            )
        roots, found = np.tile(steady.amounts, (len(rows), 1)), np.ones(len(rows), dtype=bool)
        if len(rows) > 1:
            kinetics = cases.at(rows)
            totals = kinetics.start - kinetics.start[leader]
            roots, found = newton(kinetics, roots + totals, steady.live, steady.peaks)
            flow = kinetics.flow(np.where(found[:, None], roots, steady.amounts))
            found &= ((roots > 0) == (steady.amounts > 0)).all(-1)
            found &= (flow.rates[:, ~steady.live] == 0).all(-1)
            independent, link = kinetics.basis(steady.live, np.argsort(steady.amounts))
            growth = growth_rates(flow.jacobian[:, independent] @ link)
            found &= (growth < 0).all(-1)
            roots[leader], found[leader] = steady.amounts, True
        yield rows[found], roots[found], steady
        rows = rows[~found]


def _moments(kinetics: Kinetics, roots: np.ndarray, steady: Steady) -> tuple[Array, Array]:
    mean, link = floats(roots, kinetics.fixed), floats(steady.link, kinetics.fixed)
    independent = steady.independent
    if namespace(mean) is torch:
        # A Newton step of length zero carries the root's gradient (the implicit function theorem).
        moved = kinetics.start - kinetics.start.detach()
        order = np.argsort(steady.amounts, kind="stable")
        all_independent, all_link = kinetics.basis(steady.live, order)
        mean = mean + moved - moved[..., all_independent] @ tensor(all_link).mT
        flow = kinetics.flow(mean)
        slopes = (flow.jacobian[:, independent] @ link).detach()
        step = torch.linalg.solve(slopes, flow.drift[:, independent])
        mean = mean - (step - step.detach()) @ link.mT
    flow = kinetics.flow(mean)
    diffusion = kinetics.diffusion(flow)[:, independent][:, :, independent]
    return mean, link @ lyapunov(flow.jacobian[:, independent] @ link, diffusion) @ link.mT
