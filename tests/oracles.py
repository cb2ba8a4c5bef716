"""Independent answers. These read a network's reactions as given, and use nothing else of symscm."""

import functools
import os
import random
from collections import Counter

import numpy as np
import pytest
import sympy
from scipy import sparse, stats
from scipy.sparse.linalg import spsolve

from tests.corpora import CORPORA

# In CI a missing corpus is a failure, not a skip.
needs_corpora = pytest.mark.skipif(
    not CORPORA.is_dir() and not os.environ.get("CI"), reason="../shared/corpora is absent"
)
FALSE_ALARM = 1e-4


@functools.cache
def hazards(network, changes=()):
    """The initial counts, each reaction's jump, and a function from counts to hazards."""
    species = [s for s in network.species if s not in network.boundary]
    constants = {
        s: dict(changes).get(s.name, v) for s, v in network.values.items() if s not in species
    }
    laws = sympy.lambdify(
        species, [r.rate.subs(constants) for r in network.reactions], "math", dummify=True
    )
    needs = [[float(r.reactants.get(s, 0)) for s in species] for r in network.reactions]
    jumps = [
        [int(r.products.get(s, 0) - r.reactants.get(s, 0)) for s in species]
        for r in network.reactions
    ]

    def rates(counts):
        return [
            rate if all(x >= n for x, n in zip(counts, need, strict=True)) else 0.0
            for rate, need in zip(laws(*counts), needs, strict=True)
        ]

    return [s.name for s in species], tuple(int(network.values[s]) for s in species), jumps, rates


def moved(counts, jump):
    return tuple(x + step for x, step in zip(counts, jump, strict=True))


def master_equation(network, cap=60):
    """Names, states and their stationary probabilities, with no count above ``cap``."""
    names, start, jumps, rates = hazards(network)
    states, index, entries = [start], {start: 0}, []
    for state in states:
        for rate, jump in zip(rates(state), jumps, strict=True):
            if rate > 0 and max(target := moved(state, jump)) <= cap:
                if target not in index:
                    index[target] = len(states)
                    states.append(target)
                entries += [
                    (index[target], index[state], rate),
                    (index[state], index[state], -rate),
                ]
    entries = [entry for entry in entries if entry[0]] + [(0, at, 1.0) for at in range(len(states))]
    rows, columns, values = zip(*entries, strict=True)
    chances = spsolve(sparse.csc_array((values, (rows, columns))), np.eye(1, len(states))[0])
    return names, np.array(states), np.atleast_1d(chances)


def split_coupling(network, changes, until, seed):
    """Final counts of twins by the textbook method: three channels for each reaction."""
    names, first, jumps, factual = hazards(network)
    second, other = first, hazards(network, tuple(changes.items()))[3]
    generator, time = random.Random(seed), 0.0
    while True:
        channels = [
            rate
            for a, b in zip(factual(first), other(second), strict=True)
            for rate in (min(a, b), a - min(a, b), b - min(a, b))
        ]
        if not any(channels) or (time := time + generator.expovariate(sum(channels))) > until:
            return dict(zip(names, first, strict=True)), dict(zip(names, second, strict=True))
        reaction, kind = divmod(generator.choices(range(len(channels)), channels)[0], 3)
        first = moved(first, jumps[reaction]) if kind != 2 else first
        second = moved(second, jumps[reaction]) if kind != 1 else second


def fit_probability(draws, law):
    """The chi-squared p-value of counts against a SciPy distribution or a dict of probabilities."""
    draws = np.asarray(draws).ravel()
    seen = Counter(draws.tolist())
    if not isinstance(law, dict):
        values = np.arange(max(law.ppf(1e-12), 0), law.isf(1e-12) + 1)
        law = dict(zip(values, law.pmf(values), strict=True))
    if any(law.get(value, 0) <= 0 for value in seen):
        return 0.0
    bins = [[0, 0.0]]
    for value in sorted(law):
        if bins[-1][1] >= 10:
            bins.append([0, 0.0])
        bins[-1] = [bins[-1][0] + seen[value], bins[-1][1] + law[value] * len(draws)]
    if len(bins) > 1 and bins[-1][1] < 10:
        bins[-2:] = [np.add(*bins[-2:])]
    observed, expected = np.array(bins).T
    return (
        stats.chi2.sf(((observed - expected) ** 2 / expected).sum(), len(bins) - 1)
        if len(bins) > 1
        else 1.0
    )


def assert_follows(draws, law):
    assert fit_probability(draws, law) > FALSE_ALARM


def assert_alike(first, second):
    """Two samples of counts come from one law."""
    first, second = np.ravel(first), np.ravel(second)
    edges = np.unique(np.quantile([*first, *second], np.linspace(0, 1, 12)[1:-1], method="lower"))
    table = np.array(
        [np.bincount(np.searchsorted(edges, x), minlength=len(edges) + 1) for x in (first, second)]
    )
    assert stats.chi2_contingency(table[:, table.sum(0) > 0]).pvalue > FALSE_ALARM
