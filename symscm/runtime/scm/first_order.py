"""Pools whose molecules move independently: Binomial, Multinomial and Poisson laws."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from ..arrays import stack
from ..errors import NoEquilibriumError, SymscmError, listing
from .counts import BinomialCount, PoissonCount
from .sites import Scene

Moves = Mapping[tuple[str | None, str | None], Tensor]  # rates by (from, to); None is outside


def tensor(value: object) -> Tensor:
    return value.double() if isinstance(value, Tensor) else torch.tensor(value, dtype=torch.float64)


class Binomial:
    """Each of ``total`` molecules is in the first state with probability ``theta``."""

    def __init__(self, total: Tensor, theta: Tensor) -> None:
        self.total, self.theta = tensor(total), tensor(theta)

    def unfold(self, scene: Scene) -> dict[str, Tensor]:
        active, *inactive = scene.species
        total, theta = self.total, self.theta
        least, most = theta.detach().aminmax()
        if not (least.item() >= 0 and most.item() <= 1 and total.min().item() >= 0):
            still = theta.isnan()  # 0/0: nothing fires, so the pool stays as it started
            scene.check(still | (theta >= 0) & (theta <= 1 + 1e-12) & (total >= 0))
            total = torch.where(still, scene.start[active], total)
            theta = theta.nan_to_num(1).clamp(max=1)
        count = scene.draw(active, BinomialCount(total, theta))
        return {active: count} | dict.fromkeys(inactive, self.total - count)


class Multinomial:
    """Each of ``total`` molecules is in a state with a probability in proportion to its weight."""

    def __init__(self, total: Tensor, weights: Sequence[Tensor]) -> None:
        self.total, self.weights = total, [tensor(weight) for weight in weights]

    def unfold(self, scene: Scene) -> dict[str, Tensor]:
        amounts, free = scene.start, scene.free
        weights = stack([self.weights[scene.species.index(name)] for name in free])
        scene.check((weights >= 0) & weights.isfinite())
        if not (weights.sum(-1) > 0).all():
            raise _several_ends(free)
        rest = self.total - sum(amounts[name] for name in scene.species if name not in free)
        for at, name in enumerate(free[:-1]):  # each state is Binomial among those that are left
            left = weights[..., at:].sum(-1)
            chance = weights[..., at] / torch.where(left > 0, left, 1.0)
            amounts[name] = scene.draw(name, BinomialCount(rest.clamp(min=0), chance))
            rest = rest - amounts[name]
        return amounts | {free[-1]: rest}


def _several_ends(states: Sequence[str]) -> SymscmError:
    return NoEquilibriumError(
        f"Molecules can get stuck in more than one of {listing(states)}, so their law depends on "
        "the path taken. Use method='paths'."
    )


def _generator(states: Sequence[str | None], moves: Moves) -> Tensor:
    """The matrix Q of d(mean)/dt = Q mean."""
    rates = stack([tensor(rate) for rate in moves.values()])
    pattern = torch.zeros(len(moves), len(states), len(states), dtype=torch.float64)
    for at, (source, target) in enumerate(moves):
        pattern[at, states.index(target), states.index(source)] = 1
        pattern[at, states.index(source), states.index(source)] = -1
    return torch.tensordot(rates, pattern, 1)


def stationary(states: Sequence[str], moves: Moves) -> Sequence[Tensor]:
    """The weights of a pool that is too large for a closed form."""
    matrix = _generator(states, moves)
    scale = matrix.abs().amax((-2, -1), keepdim=True)
    matrix = torch.cat([matrix[..., 1:, :], scale.expand_as(matrix[..., :1, :])], -2)
    inverse, failed = torch.linalg.inv_ex(matrix)
    if failed.any():
        raise _several_ends(states)
    return inverse[..., -1].clamp(min=0).unbind(-1)


class Poisson:
    """Molecules arrive, move between states and leave, so each count is Poisson."""

    def __init__(self, moves: Moves) -> None:
        self.moves = moves

    def unfold(self, scene: Scene) -> dict[str, Tensor]:
        amounts, free = scene.start, scene.free
        for rate in self.moves.values():
            scene.check((tensor(rate) >= 0) & tensor(rate).isfinite())
        held = [name for name in scene.species if name not in free]
        matrix = _generator([*free, *held, None], self.moves)[..., : len(free), :]
        sources = stack([*(amounts[name] for name in held), tensor(1)])
        inflow = (matrix[..., len(free) :] * sources[..., None, :]).sum(-1)
        matrix = -matrix[..., : len(free)]
        stuck = matrix.diagonal(0, -2, -1) == 0
        inverse, failed = torch.linalg.inv_ex(matrix + torch.diag_embed(stuck.double()))
        means = (inverse @ inflow[..., None])[..., 0]
        if (stuck & (means > 0)).any():
            raise NoEquilibriumError(
                f"There is no equilibrium: {listing(free)} grows without bound where nothing "
                "removes it. Add a decay, or use method='paths' with time=."
            )
        if failed.any() or (stuck.any() and len(free) > 1):
            raise _several_ends(free)
        for at, name in enumerate(free):
            count = scene.draw(name, PoissonCount(means[..., at].clamp(min=0)))
            amounts[name] = count + stuck[..., at] * amounts[name]
        return amounts
