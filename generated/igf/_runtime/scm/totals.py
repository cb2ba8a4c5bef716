"""Conserved totals. The last species of each follows from the total and the others."""

import functools
import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ..equations import Equations
from .assignments import tensor

Amounts = dict[str, Tensor]
Weights = Mapping[str, float]


@functools.lru_cache(maxsize=64)
def dependents(equations: Equations) -> dict[str, Weights]:
    """The weights of each total, under the species that follows from it."""
    return {list(weights)[-1]: weights for weights in equations.totals}


@functools.lru_cache(maxsize=64)
def with_dependents(equations: Equations, following: frozenset[str]) -> Equations:
    """The same network, with its totals recombined so that these species follow from them.

    The most plentiful species of a pool follows from its total, and events can change which that is.
    """
    if dependents(equations).keys() == following:
        return equations
    pools = [sorted(pool, key=lambda name: name in following) for pool in equations.pools]
    names = list(dict.fromkeys(name for total in equations.conserved for name in total))
    names.sort(key=lambda name: name in following)
    conserved = []
    if names:
        weights = np.array(
            [[total.get(name, 0) for name in names] for total in equations.conserved]
        )
        rows = np.linalg.solve(weights[:, -len(weights) :], weights).round(12).tolist()
        conserved = [{name: x for name, x in zip(names, row, strict=True) if x} for row in rows]
    return replace(equations, pools=pools, conserved=conserved)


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
