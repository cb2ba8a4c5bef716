"""Which combinations of rates the data determine."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import sympy

from symscm.inference.likelihood import PRIOR_SD, Likelihood, Optimum
from symscm.network import Network, Pool
from symscm.network.algebra import by_name, evaluate

LARGEST_SD = 0.6  # of a logarithm: beyond a factor of about 3, an interval says little
LARGEST_PRIOR_SHARE = 0.2  # of the variance; more means that the starting values decide it


@dataclass(frozen=True)
class Combination:
    """A weighted sum of unknowns, divided by one other unknown or by nothing."""

    label: str
    weights: dict[int, float]
    divisor: int | None = None

    def log_value(self, logs: np.ndarray) -> np.ndarray:
        total = np.log(np.exp(logs[..., list(self.weights)]) @ list(self.weights.values()))
        return total if self.divisor is None else total - logs[..., self.divisor]

    def gradient(self, logs: np.ndarray) -> np.ndarray:
        gradient = np.zeros(len(logs))
        gradient[list(self.weights)] = np.exp(logs[list(self.weights)]) * list(
            self.weights.values()
        )
        gradient /= gradient.sum()
        if self.divisor is not None:
            gradient[self.divisor] -= 1
        return gradient


class Determined:
    """Judges combinations by the curvature of the posterior."""

    def __init__(self, likelihood: Likelihood, optimum: Optimum) -> None:
        self.network, self.names = likelihood.network, likelihood.names
        self.logs, self.covariance = optimum.logs, optimum.covariance
        self.position = {name: at for at, name in enumerate(likelihood.rates)}

    def sd(self, combination: Combination) -> float:
        """Of the logarithm; infinite where the data leave the combination open."""
        gradient = combination.gradient(self.logs)
        pull = self.covariance @ gradient
        variance, from_prior = gradient @ pull, pull @ pull / PRIOR_SD**2
        return (
            variance**0.5
            if variance < LARGEST_SD**2 and from_prior < LARGEST_PRIOR_SHARE * variance
            else np.inf
        )

    def single(self, at: int, divisor: int | None = None) -> Combination:
        return Combination(
            self.names[at] + ("" if divisor is None else f" / {self.names[divisor]}"),
            {at: 1.0},
            divisor,
        )

    def combinations(self) -> list[Combination]:
        """Unknowns by themselves, ratios within each pool, and sums that act as one rate."""
        found = [c for c in map(self.single, range(len(self.names))) if self.sd(c) < np.inf]
        settled = {at for combination in found for at in combination.weights}
        for pool in self.network.pools:
            read = (
                symbol.name
                for reaction in pool.reactions
                for symbol in by_name(reaction.rate.free_symbols)
            )
            own = list(dict.fromkeys(self.position[name] for name in read if name in self.position))
            unsettled = [at for at in own if at not in settled]
            choices = [
                list(self._over(divisor, unsettled, pool))
                for divisor in (*reversed(unsettled), None)
            ]
            found += max(choices, key=lambda ratios: sum(10 - round(self.sd(c), 3) for c in ratios))
        return list({combination.label: combination for combination in found}.values())

    def _over(self, divisor: int | None, own: Sequence[int], pool: Pool) -> Iterator[Combination]:
        still_open = []
        for at in (at for at in own if at != divisor):
            if self.sd(ratio := self.single(at, divisor)) < np.inf:
                yield ratio
            else:
                still_open.append(self.names[at])
        for terms in _alike(self.network, pool, still_open):
            text = " + ".join(
                f"{weight:g}*{name}".removeprefix("1*") for name, weight in terms.items()
            )
            label = text if divisor is None else f"({text}) / {self.names[divisor]}"
            if (
                self.sd(
                    total := Combination(
                        label, {self.position[n]: w for n, w in terms.items()}, divisor
                    )
                )
                < np.inf
            ):
                yield total


def _alike(network: Network, pool: Pool, names: Sequence[str]) -> list[dict[str, float]]:
    """Rates of reactions that differ only by a constant, such as the level of an input."""
    sums: dict[object, dict[str, float]] = {}
    for reaction in pool.reactions:
        constant, varying = reaction.rate.as_independent(
            *pool.species, *(s for s in pool.parents if s in network.changing), as_Add=False
        )
        free = [
            factor
            for factor in sympy.Mul.make_args(constant)
            if factor.is_Symbol and factor.name in names
        ]
        if (
            len(free) == 1
            and (weight := evaluate(constant / free[0], network.values, "A rate")) > 0
        ):
            sums.setdefault((frozenset(reaction.change.items()), varying), {})[free[0].name] = (
                weight
            )
    return [terms for terms in sums.values() if len(terms) > 1]
