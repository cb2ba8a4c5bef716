"""Each of the coupled worlds alone: a guide to the states of the pair, and a check on its error."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...observations import Observations
from .chain import Chain
from .distribution import Distribution, Start
from .limits import Budget
from .resolvent import Resolvent


class Marginals:
    """``solve`` gives the distribution of one world from its start, given the cells to cover."""

    def __init__(
        self,
        chain: Chain,
        start: Start,
        seen: Observations | None,
        solve: Callable[[Chain, Start, Observations | None], Any],
    ) -> None:
        # A world that copies another is no Markov chain by itself.
        self.rows = [
            list(own.values()) for own in chain.owned[: len(chain.owned) - bool(chain.copied)]
        ]
        self.worlds = [
            solve(
                chain.world(world),
                Start(start.states[rows], start.probabilities).merged(),
                None if world else seen,
            )
            for world, rows in enumerate(self.rows)
        ]
        self.factual: Distribution = self.worlds[0]
        self.matching = None if seen is None else self.factual.matching(seen)
        self.importance = np.ones(self.factual.projection.size + 1)

    def weigh(self, rate: float, budget: Budget) -> None:
        """Give weight to the states from which an observed cell is reached within 1/rate."""
        if self.matching is not None:
            boost = self.matching.boost(self.factual.probabilities)
            resolvent = Resolvent(self.factual.projection, rate, budget)
            self.importance[:-1] = np.maximum(resolvent.ahead(boost, self.factual.probabilities), 1)

    def guide(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A pair is no likelier than its factual state, and matters as much as that does."""
        places = self.factual.projection.locate(states[self.rows[0]])
        return np.where(places < 0, 0, self.factual.probabilities[places]), self.importance[places]

    def mismatch(self, found: Distribution) -> float:
        """How far the pair's marginals are from the worlds alone, also at each observed cell."""
        errors = []
        for world, rows in zip(self.worlds, self.rows, strict=True):
            marginal = world.projection.spread(found.states[rows], found.probabilities)
            errors.append(world.error + (world.probabilities - marginal).clip(0).sum())
            if world is self.factual and self.matching is not None:
                exact = self.matching.log_likelihood(world.probabilities)
                logs = self.matching.log_likelihood(marginal)[exact > -np.inf]
                errors.append(
                    abs(np.expm1((logs - exact[exact > -np.inf]).clip(max=1))).max(initial=0)
                )
        return float(max(errors))
