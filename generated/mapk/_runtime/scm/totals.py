"""Conserved totals. The last species of each follows from the total and the others."""

import functools
import math
from collections.abc import Mapping

import torch
from torch import Tensor

from ..equations import Equations
from ..errors import SymscmError, listing
from .assignments import tensor

ROUNDING = 1e-9  # of a total, by which what is left of it may be negative

Amounts = dict[str, Tensor]
Weights = Mapping[str, float]


@functools.lru_cache(maxsize=64)
def dependents(equations: Equations) -> dict[str, Weights]:
    """The weights of each total, under the species that follows from it."""
    return {list(weights)[-1]: weights for weights in equations.totals}


@functools.lru_cache(maxsize=64)
def _totals_by_species(equations: Equations) -> dict[str, list[Weights]]:
    found: dict[str, list[Weights]] = {}
    for weights in equations.totals:
        for name in weights:
            found.setdefault(name, []).append(weights)
    return found


def total_of(weights: Weights, amounts: Mapping[str, Tensor]) -> Tensor:
    return sum(weight * amounts[name] for name, weight in weights.items())


def remainder(total: Tensor, weights: Weights, amounts: Mapping[str, Tensor]) -> Tensor:
    """What is left of a total once those of its species that are in ``amounts`` are counted."""
    for name, weight in weights.items():
        if name in amounts:
            total = torch.sub(total, amounts[name], alpha=weight)
    return total


def with_totals(equations: Equations, start: Mapping[str, Tensor], totals: Amounts) -> Amounts:
    """Initial amounts that have other ``totals``, which are under the species that follow from them.

    Those species take up the change. Where one has too little, the others shrink alike.
    """
    laws = {name: dependents(equations)[name] for name in totals}
    others = {s: start[s] for weights in laws.values() for s in weights if s not in totals}
    share = tensor(1)
    for name, total in totals.items():
        taken = total - remainder(total, laws[name], others)
        short = (taken - total > ROUNDING * taken) & (taken > 0)
        share = share.minimum(torch.where(short, total / torch.where(short, taken, 1.0), 1.0))
    if (share < 1).any():
        others = {s: torch.where(share < 1, (share * x).floor(), x) for s, x in others.items()}
    amounts = dict(others)
    for name, total in totals.items():
        amounts[name] = remainder(total, laws[name], others)
        if (share < 0).any() or (amounts[name] < -ROUNDING * total.abs()).any():
            raise SymscmError(
                f"No initial amounts give the total of {listing(laws[name])} this value. Set them "
                "in gillespie.py, or with Initial in scm.py."
            )
    return amounts | {name: amounts[name].clamp(min=0) for name in totals}


def limits(
    equations: Equations, start: Mapping[str, Tensor], name: str, earlier: Mapping[str, Tensor]
) -> tuple[Tensor, Tensor]:
    """The least and the most of a species that leave no other species negative.

    Args:
        equations: The network.
        start: The initial amounts, which fix the totals.
        name: The species.
        earlier: The amounts that are already known.
    """
    least, most = tensor(0), tensor(math.inf)
    for weights in _totals_by_species(equations).get(name, ()):
        later = [weight for s, weight in weights.items() if s != name and s not in earlier]
        if min(later, default=0) < 0:
            continue  # a later species can make up for any amount
        bound = remainder(total_of(weights, start), weights, earlier) / weights[name]
        if weights[name] > 0:
            most = most.minimum(bound)
        else:
            least = least.maximum(bound)
    return least, most.maximum(least)
