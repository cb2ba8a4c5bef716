"""Tests a network against data, with the null distribution taken from its mechanism."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import networkx
import numpy as np
import pandas as pd
from scipy import special

from symscm.inference.data import Measurement, Source, read_cells
from symscm.inference.fitting.fit import Fit, most_probable
from symscm.inference.graphs import PoolGraph
from symscm.network import Network
from symscm.presentation.display import Displayed
from symscm.runtime.errors import SymscmError

FEWEST_CELLS = 30  # in one condition, for a test to use it


@dataclass(frozen=True, repr=False, eq=False)
class Check(Displayed):
    """A row for each test. ``adjusted`` is Holm's p-value, which controls the error over all rows."""

    tests: pd.DataFrame
    level: float
    fit: Fit

    @property
    def rejected(self) -> bool:
        return bool((self.tests["adjusted"] < self.level).any())

    @property
    def verdict(self) -> str:
        failed = (self.tests["adjusted"] < self.level).sum()
        outcome = "reject" if failed else "do not reject"
        return (
            f"The data {outcome} the network at the {self.level:.0%} level: {failed} of "
            f"{len(self.tests)} tests fail."
        )

    def parts(self) -> Sequence[str | pd.DataFrame]:
        return [self.verdict, self.tests]


def check(
    network: Network,
    data: Source,
    *,
    measurements: Mapping[str, Measurement] | None = None,
    free: Sequence[Any] | None = None,
    level: float = 0.05,
) -> Check:
    """Fit the network, then test each independence that its graph implies and each mechanism.

    A child remembers its parents' past, so a partial correlation is compared with the one that the
    fitted process has, not with zero. ``free=[]`` tests the rates as they stand.
    """
    fitted = most_probable(network, read_cells(network, data, measurements), free)
    likelihood, graph = fitted.likelihood, PoolGraph(network)
    columns = list(likelihood.cells.measurements)
    nodes: dict[str, list[int]] = {}
    for at in sorted({at for group in likelihood.groups for at in group.columns}):
        of = likelihood.cells.measurements[columns[at]].of
        nodes.setdefault(graph.node_of.get(of, of), []).append(at)

    def given_text(given: list[int]) -> str:
        return f" given {', '.join(columns[at] for at in given)}" if given else ""

    laws, rows = _Laws(fitted), {}
    pools = [node for node in nodes if node in graph.pools]
    for first, second, separator in _independences(graph.graph, pools):
        given = [at for node in separator for at in nodes[node]]
        for pair in itertools.product(nodes[first], nodes[second]):
            claim = f"{columns[pair[0]]} independent of {columns[pair[1]]}{given_text(given)}"
            rows[claim] = laws.independence(pair, given)
    for node, own in nodes.items():
        above = graph.graph.pred[node] if node in graph.pools else ()
        parents = [at for parent in above for at in nodes.get(parent, ())]
        for count, at in enumerate(own):
            given = parents + own[:count]
            rows[f"law of {columns[at]}{given_text(given)}"] = laws.mechanism(at, given)
    tests = pd.DataFrame.from_dict({name: row for name, row in rows.items() if row}, "index")
    if tests.empty:
        raise SymscmError(
            f"No condition has the {FEWEST_CELLS} cells that a test needs. Measure more."
        )
    tests["p"] = special.chdtrc(tests["dof"], tests["chi2"])
    tests = tests.sort_values("p", kind="stable").rename_axis("test")
    tests["adjusted"] = (tests["p"] * np.arange(len(tests), 0, -1)).cummax().clip(upper=1)
    return Check(tests, level, fitted)


def _independences(
    graph: networkx.DiGraph, measured: list[str]
) -> Iterator[tuple[str, str, list[str]]]:
    """Pairs that measured nodes separate. A loop is one node, known if all its members are."""
    loops = networkx.condensation(graph)
    loop_of = loops.graph["mapping"]
    known = {loop for loop in loops if loops.nodes[loop]["members"] <= set(measured)}
    for first, second in itertools.combinations(measured, 2):
        ends = {loop_of[first], loop_of[second]}
        if len(ends) == 1:
            continue
        separator = networkx.find_minimal_d_separator(loops, *ends, restricted=known - ends)
        if separator is not None:
            yield first, second, [node for node in measured if loop_of[node] in separator]


class _Laws:
    """The sample's and the model's moments of some columns, in each condition."""

    def __init__(self, fitted: Fit) -> None:
        self.cells = fitted.likelihood.cells
        self.laws = fitted.likelihood.moments(fitted.optimum.logs[None])

    def _by_condition(
        self, tested: Sequence[int], given: list[int]
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Complete rows, mean and covariance, with the tested columns last. Held ones drop out."""
        for condition, (means, covariances) in enumerate(self.laws):
            varying = covariances[0].diagonal() > 1e-18 * means[0] ** 2
            columns = [at for at in given if varying[at]] + list(tested)
            block = self.cells.readings[self.cells.condition_of == condition][:, columns]
            block = block[~np.isnan(block).any(-1)]
            if varying[columns].all() and len(block) >= FEWEST_CELLS + len(columns):
                yield block, means[0, columns], covariances[0][np.ix_(columns, columns)]

    def independence(self, pair: Sequence[int], given: list[int]) -> dict[str, float]:
        found = [
            (
                len(block) - block.shape[1] - 1,
                _partial_correlation(np.cov(block.T)),
                _partial_correlation(covariance),
            )
            for block, _, covariance in self._by_condition(pair, given)
        ]
        if not found:
            return {}
        weights, observed, expected = np.array(found).T
        chi2 = weights @ (np.arctanh(observed) - np.arctanh(expected)) ** 2
        return {
            "observed": np.average(observed, weights=weights),
            "expected": np.average(expected, weights=weights),
            "chi2": chi2,
            "dof": len(found),
        }

    def mechanism(self, column: int, parents: list[int]) -> dict[str, float]:
        """The likelihood ratio of a free regression on the parents against the model's own."""
        chi2, dof = 0.0, 0
        for block, mean, covariance in self._by_condition([column], parents):
            slopes = np.linalg.lstsq(covariance[:-1, :-1], covariance[:-1, -1])[0]
            variance = covariance[-1, -1] - covariance[-1, :-1] @ slopes
            residuals = (block - mean) @ np.append(-slopes, 1)
            design = np.column_stack([np.ones(len(block)), block[:, :-1] - mean[:-1]])
            free = np.mean((residuals - design @ np.linalg.lstsq(design, residuals)[0]) ** 2)
            if variance > 1e-7 * covariance[-1, -1]:
                chi2 += len(block) * (
                    np.mean(residuals**2) / variance - 1 - np.log(free / variance + 1e-300)
                )
                dof += block.shape[1] + 1
        return {"chi2": chi2, "dof": dof} if dof else {}


def _partial_correlation(covariance: np.ndarray) -> float:
    """Of the last two columns, given the others."""
    slopes = np.linalg.lstsq(covariance[:-2, :-2], covariance[:-2, -2:])[0]
    rest = covariance[-2:, -2:] - covariance[-2:, :-2] @ slopes
    correlation = rest[0, 1] / np.sqrt(rest[0, 0] * rest[1, 1] + 1e-300)
    return float(np.clip(correlation, -0.999999, 0.999999))
