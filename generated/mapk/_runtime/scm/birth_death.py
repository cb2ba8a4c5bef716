"""Pools with one degree of freedom: p(n + 1) / p(n) = up(n) / down(n + 1), for any rate law."""

import functools
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from ..arrays import Array, floats, namespace, plain, where
from ..errors import NoEquilibriumError
from .assignments import LARGEST_COUNT, Assignment, Count, tail_scores, tensor
from .gaussian import Gaussian
from .solver import Cases, Solver

WIDEST_CHAIN = 4096  # states on each side of the centre; a wider law is Gaussian to about 0.1%
NARROWEST_CHAIN = 32  # the first table's, which is doubled until it is wide enough
NEGLIGIBLE = 40.0  # how far, in logarithms, a table's edges lie below what is asked about
NEVER = -1e5  # the logarithm of a rate of zero
STRIDES = np.floor(1.5 ** np.arange(92)) - 1  # from 0 to 1e16, in search of the centre


class BirthDeath(Solver):
    """Every reaction moves the pool by one jump or by its opposite."""

    def conditional(self, name: str, amounts: Mapping[str, Tensor]) -> Assignment:
        if self.chain is not None:
            return self.chain
        wide = Gaussian(self.equations, self.setting, self.species, self.counts)
        return wide.conditional(name, amounts)

    @functools.cached_property
    def chain(self) -> "Chain | None":
        """None where the molecules are not whole, or the states are too many."""
        for amount in self.start.values():
            if (amount % 1 != 0).any() or (amount >= LARGEST_COUNT).any():
                return None
        chain = Chain(self)
        return chain if chain.widen(NEGLIGIBLE) else None


class Chain(Count):
    """The distribution of the pool's first species, tabulated around where its drift changes sign."""

    def __init__(self, solver: Solver) -> None:
        self.solver, self.cases = solver, Cases(solver)
        change = self.cases.kinetics.parts.reactions[0].change
        jump = np.array([change.get(name, 0) for name in solver.species], dtype=float)
        self.jump = jump * np.sign(jump[0])
        self.parameters = (self.cases.spread(np.arange(self.cases.count)),)
        self.centre, self.half = self._find_centre(), 0
        self.edge = np.zeros(1)

    def hazards(self, jumps: np.ndarray, gradient: bool = False) -> tuple[Array, Array]:
        """The rates up and down, some jumps away from the initial state, as (case, jumps)."""
        kinetics = self.cases.at((slice(None), None), gradient)
        amounts = kinetics.start + floats(jumps[..., None] * self.jump, kinetics.start)
        rates = kinetics.rates(amounts.clip(0))
        values = dict(zip(self.cases.names, plain(self.cases.table).T[..., None], strict=True))
        values |= zip(kinetics.species, np.moveaxis(plain(amounts), -1, 0), strict=True)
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
        self.solver.check_rates(np.isfinite(heading))
        distances = np.tile(STRIDES, (len(cases), 1))
        while True:
            stopped = ~(heading * np.subtract(*self.hazards(heading * distances)) > 0)
            if not stopped.any(-1).all():
                raise NoEquilibriumError(
                    f"There is no equilibrium: {self.solver.species[0]} grows without bound, or "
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
            self.half = max(2 * self.half, NARROWEST_CHAIN)
            self._tabulate()
        return True

    def _tabulate(self) -> None:
        """Multiply the ratios of neighbours outwards from the centre, on each side."""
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
            self.solver.check_rates(sound | ~reached)
            returns = reached & (plain(back) > 0)
            ratios = xp.log(where(reached, out, 1.0)) - xp.log(where(returns, back, 1.0))
            ratios = where(reached, where(returns, ratios, -NEVER), 1e3 * NEVER)
            sides.append(tensor(ratios).cumsum(-1))
        if ((sides[0].amax(-1) > -NEVER / 2) & (sides[1].amax(-1) > -NEVER / 2)).any():
            raise NoEquilibriumError(
                f"{self.solver.species[0]} can get stuck at either end of its range, so chance "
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
            self.scores = tail_scores(plain(self.logs))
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
