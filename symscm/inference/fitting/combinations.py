"""Which combinations of rates the data determine."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy
from scipy import special

from symscm.inference.fitting.likelihood import Likelihood, Optimum
from symscm.network import Network, Pool
from symscm.network.algebra import by_name, evaluate

LARGEST_SD = 1.5  # of a logarithm; the prior alone gives a ratio 3.5
NEARLY_GAUSSIAN_SD = 0.05  # up to here the curvature gives the interval, and beyond it a profile
MOST_UNKNOWNS_TO_PROFILE = 60
LARGEST_SD_WITHOUT_PROFILE = 0.3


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
        terms = list(self.weights)
        gradient[terms] = np.exp(logs[terms]) * list(self.weights.values())
        gradient /= gradient.sum()
        if self.divisor is not None:
            gradient[self.divisor] -= 1
        return gradient

    def pull(self, to: float, stiffness: float, logs: np.ndarray) -> tuple[Any, np.ndarray]:
        """The residual of a spring that holds the logarithm at a value, and its gradient."""
        return stiffness * (self.log_value(logs) - to), stiffness * self.gradient(logs)


class Determined:
    """Judges combinations by the curvature of the posterior."""

    def __init__(self, likelihood: Likelihood, optimum: Optimum) -> None:
        self.network, self.names = likelihood.network, likelihood.names
        self.logs, self.covariance = optimum.logs, optimum.covariance
        self.likelihood, self.optimum = likelihood, optimum
        self.profiled = len(self.names) <= MOST_UNKNOWNS_TO_PROFILE
        strengths, directions = np.linalg.eigh(optimum.information)
        # No amount of such data would tell anything along these directions.
        self.blind = directions[:, strengths <= 1e-10 * strengths.max()]
        self.position = {name: at for at, name in enumerate(likelihood.rates)}

    def sd(self, combination: Combination) -> float:
        """Of the logarithm; infinite where the data leave the combination open."""
        gradient = combination.gradient(self.logs)
        sd = (gradient @ self.covariance @ gradient) ** 0.5
        limit = LARGEST_SD if self.profiled else LARGEST_SD_WITHOUT_PROFILE
        return sd if sd < limit and np.linalg.norm(gradient @ self.blind) < 1e-3 else np.inf

    def interval(self, combination: Combination, level: float) -> list[float]:
        """Of the logarithm. A weakly determined ratio has a skewed posterior, so it is profiled."""
        centre, sd = combination.log_value(self.logs), self.sd(combination)
        reach = special.ndtri((1 + level) / 2)
        if sd <= NEARLY_GAUSSIAN_SD or not self.profiled:
            return [centre - reach * sd, centre + reach * sd]
        return [self._profile_end(combination, side * sd, reach) for side in (-1, 1)]

    def _profile_end(self, combination: Combination, sd: float, reach: float) -> float:
        """Where the best fit that keeps the combination there is ``reach`` standard scores worse."""
        centre, logs = combination.log_value(self.logs), self.logs
        tried, distance = [(0.0, 0.0)], reach / 2  # scores, and their distances in units of sd
        for _ in range(8):
            pinned = functools.partial(combination.pull, centre + distance * sd, 10 / abs(sd))
            found = self.likelihood.maximise(logs, penalty=pinned)
            logs, loss = found.logs, self.optimum.log_posterior - found.log_posterior
            score = (2 * max(loss, 0)) ** 0.5
            tried.append((score, (combination.log_value(logs) - centre) / sd))
            (inner, near), (outer, far) = sorted(tried, key=lambda pair: abs(pair[0] - reach))[:2]
            distance = near + (reach - inner) * (far - near) / (outer - inner + 1e-12)
            distance = float(np.clip(distance, near / 2, 2 * max(near, far)))
            if abs(score - reach) < 0.1:
                break
        return float(centre + distance * sd)

    def single(self, at: int, divisor: int | None = None) -> Combination:
        return self._quotient(self.names[at], {at: 1.0}, divisor)

    def _quotient(self, text: str, weights: dict[int, float], divisor: int | None) -> Combination:
        if divisor is not None:
            text = f"{f'({text})' if len(weights) > 1 else text} / {self.names[divisor]}"
        return Combination(text, weights, divisor)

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
            text = " + ".join(f"{x:g}*{name}".removeprefix("1*") for name, x in terms.items())
            total = self._quotient(text, {self.position[k]: x for k, x in terms.items()}, divisor)
            if self.sd(total) < np.inf:
                yield total


def _alike(network: Network, pool: Pool, names: Sequence[str]) -> list[dict[str, float]]:
    """Rates of reactions that differ only by a constant, such as the level of an input."""
    sums: dict[object, dict[str, float]] = {}
    for reaction in pool.reactions:
        moving = (*pool.species, *(s for s in pool.parents if s in network.changing))
        constant, varying = reaction.rate.as_independent(*moving, as_Add=False)
        free = [s for s in sympy.Mul.make_args(constant) if s.is_Symbol and s.name in names]
        weight = evaluate(constant / free[0], network.values, "A rate") if len(free) == 1 else 0
        if weight > 0:
            kind = frozenset(reaction.change.items()), varying
            sums.setdefault(kind, {})[free[0].name] = weight
    return [terms for terms in sums.values() if len(terms) > 1]
