"""Pools with one degree of freedom: p(n + 1) / p(n) = up(n) / down(n + 1), for any rate law."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyro.distributions as dist
import torch
from scipy import special
from torch import Tensor

from ..arrays import Array, floats, namespace, plain, where
from ..errors import NoEquilibriumError
from .first_order import tensor
from .gaussian import Cases, Gaussian
from .sites import Count, Scene

WIDEST_CHAIN = 4096  # states on each side of the centre; a wider law is Gaussian to about 0.1%
NEGLIGIBLE = 40.0  # how far, in logarithms, a table's edges lie below what is asked about
NEVER = -1e5  # the logarithm of a rate of zero


class BirthDeath:
    """Every reaction moves the pool by ``jump`` or by its opposite."""

    def __init__(self, jump: Sequence[int]) -> None:
        self.jump = np.array(jump, dtype=float)

    def unfold(self, scene: Scene) -> dict[str, Tensor]:
        start = scene.start
        countable = all(
            (amount % 1 == 0).all() and (amount < 2**50).all() for amount in start.values()
        )
        chain = Chain(scene, self.jump) if countable else None
        if chain is None or not chain.widen(NEGLIGIBLE):
            return Gaussian().unfold(scene)
        first = scene.species[0]
        jumps = (scene.draw(first, chain) - start[first]) / self.jump[0]
        return {
            name: start[name] + jumps * step for name, step in zip(start, self.jump, strict=True)
        }


class Chain(Count):
    """The law of the pool's first species, tabulated around where its drift changes sign."""

    def __init__(self, scene: Scene, jump: np.ndarray) -> None:
        self.scene, self.jump, self.cases = scene, jump, Cases(scene)
        self.parameters = (self.cases.spread(np.arange(self.cases.count)),)
        self.centre, self.half = self._find_centre(), 0
        self.edge = np.zeros(1)

    def hazards(self, jumps: np.ndarray, gradient: bool = False) -> tuple[Array, Array]:
        """The rates up and down, some jumps away from the initial state, as (case, jumps)."""
        kinetics = self.cases.at((slice(None), None), gradient)
        amounts = kinetics.start + floats(jumps[..., None] * self.jump, kinetics.start)
        rates = kinetics.rates(amounts.clip(0))
        columns = [*np.moveaxis(plain(amounts), -1, 0), *np.moveaxis(plain(kinetics.fixed), -1, 0)]
        values = dict(zip((*kinetics.species, *kinetics.parts.fixed), columns, strict=True))
        totals = [0 * amounts[..., 0]] * 2
        for at, reaction in enumerate(kinetics.parts.reactions):
            ready = (plain(amounts) >= 0).all(-1)
            for name, count in reaction.needs.items():
                ready = ready & (values[name] >= count)
            downward = reaction.change[kinetics.species[0]] < 0
            totals[downward] = totals[downward] + where(ready, rates[..., at], 0.0)
        return totals[0], totals[1]

    def _find_centre(self) -> np.ndarray:
        """Walk with the drift, in ever longer strides, and then close in on where it stops."""
        cases = np.arange(self.cases.count)
        heading = np.sign(np.subtract(*self.hazards(np.zeros((1, 1)))))
        self.scene.check(tensor(heading).isfinite())
        distances = np.tile(np.floor(1.5 ** np.arange(92)) - 1, (len(cases), 1))
        while True:
            stopped = ~(heading * np.subtract(*self.hazards(heading * distances)) > 0)
            if not stopped.any(-1).all():
                raise NoEquilibriumError(
                    f"There is no equilibrium: {self.scene.species[0]} grows without bound, or "
                    "past 1e16 molecules. Use method='paths' with time=."
                )
            at = stopped.argmax(-1)
            near, far = distances[cases, np.maximum(at - 1, 0)], distances[cases, at]
            if (far - near <= np.maximum(1, 1e-14 * far)).all():
                return heading[:, 0] * far
            distances = np.rint(np.linspace(near, far, 17, axis=-1))

    def widen(self, depth: Array) -> bool:
        """Grow the table until its edges are below -depth. False if that takes too many states."""
        while (self.edge > -np.max(depth)).any():
            if self.half >= WIDEST_CHAIN:
                return False
            self.half = max(2 * self.half, 32)
            self._tabulate()
        return True

    def _tabulate(self) -> None:
        half = self.half
        jumps = self.centre[:, None] + np.arange(-half, half + 1)
        up, down = self.hazards(jumps, gradient=True)
        xp, sides = namespace(up), []
        for out, back in (
            (xp.flip(down[:, 1 : half + 1], (1,)), xp.flip(up[:, :half], (1,))),
            (up[:, half:-1], down[:, half + 1 :]),
        ):
            reached = np.cumprod(plain(out) != 0, -1).astype(bool)
            sound = (plain(out) > 0) & (plain(back) >= 0) & np.isfinite(plain(out + back))
            self.scene.check(torch.from_numpy(sound | ~reached))
            returns = reached & (plain(back) > 0)
            ratios = xp.log(where(reached, out, 1.0)) - xp.log(where(returns, back, 1.0))
            ratios = where(reached, where(returns, ratios, -NEVER), 1e3 * NEVER)
            sides.append(tensor(ratios).cumsum(-1))
        if ((sides[0].amax(-1) > -NEVER / 2) & (sides[1].amax(-1) > -NEVER / 2)).any():
            raise NoEquilibriumError(
                f"{self.scene.species[0]} can get stuck at either end of its range, so chance "
                "decides its equilibrium. Use method='paths'."
            )
        logs = torch.cat([sides[0].flip(-1), sides[1][:, :1] * 0, sides[1]], -1).log_softmax(-1)
        self.logs = torch.where(logs > NEVER / 2, logs, -torch.inf)
        self.counts = plain(self.cases.table)[:, :1] + self.jump[0] * jumps
        self.edge = plain(self.logs[:, [0, -1]]).max(-1)
        chances, offsets = self.logs.exp(), tensor(self.counts - self.counts[:, half, None])
        shift = (chances * offsets).sum(-1)
        self.mean = self.cases.spread(shift + tensor(self.counts[:, half]))
        self.variance = self.cases.spread((chances * (offsets - shift[:, None]) ** 2).sum(-1))
        self.scores: np.ndarray | None = None

    def position(self, count: np.ndarray, cases: np.ndarray) -> np.ndarray:
        """The column of the table at or below a count; -1 is before the first."""
        column = np.floor((count - self.counts[cases, 0]) / self.jump[0])
        return column.clip(-1, 2 * self.half).astype(int)

    def score(self, count: np.ndarray, *parameters: np.ndarray) -> np.ndarray:
        if self.scores is None:
            logs = np.pad(plain(self.logs), ((0, 0), (1, 1)), constant_values=-np.inf)
            below = np.logaddexp.accumulate(logs, -1)[:, :-1]
            above = np.logaddexp.accumulate(logs[:, ::-1], -1)[:, ::-1][:, 1:]
            side = np.where(below < above, 1, -1)
            self.scores = side * special.ndtri_exp(np.minimum(below, above))
        cases = parameters[0].astype(int)
        return self.scores[cases, self.position(count, cases) + 1]

    def assign(self, noise: Tensor) -> Tensor:
        self.widen(NEGLIGIBLE + plain(noise) ** 2 / 2)
        return super().assign(noise)

    def log_prob(self, value: Tensor) -> Tensor:
        while True:
            counts, cases = np.broadcast_arrays(plain(value), plain(self.parameters[0]).astype(int))
            column = self.position(counts, cases).clip(0)
            logs = self.logs[torch.tensor(cases), torch.tensor(column)]
            half = self.half
            self.widen(NEGLIGIBLE - np.nan_to_num(plain(logs), neginf=0))
            if half == self.half:
                on_the_line = torch.tensor(self.counts[cases, column] == counts)
                return torch.where(on_the_line, logs, -torch.inf)

    def abduct(
        self, value: Tensor, prior: Tensor, random: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        self.log_prob(value)  # makes the table reach that far
        return super().abduct(value, prior, random)

    def distribution(self) -> Any:
        return ChainDistribution(self, self.mean.shape)


class ChainDistribution(dist.TorchDistribution):
    """A Chain as Pyro sees it."""

    arg_constraints: dict = {}
    support = dist.constraints.nonnegative_integer

    def __init__(self, chain: Chain, batch_shape: Sequence[int]) -> None:
        self.chain = chain
        super().__init__(torch.Size(batch_shape), validate_args=False)

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> "ChainDistribution":
        return ChainDistribution(self.chain, batch_shape)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        noise = torch.randn(self._extended_shape(sample_shape), dtype=torch.float64)
        return self.chain.assign(noise)

    def log_prob(self, value: Tensor) -> Tensor:
        return self.chain.log_prob(value)
