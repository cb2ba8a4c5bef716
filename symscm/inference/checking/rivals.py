"""Fits of several networks whose likelihoods can be compared."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from symscm.inference.cells.choice import FOR_COMPARISON, Preference
from symscm.inference.cells.exact import ExactSnapshots
from symscm.inference.cells.gaussian import GaussianSnapshots
from symscm.inference.cells.table import SnapshotTable
from symscm.inference.data import Cells
from symscm.inference.fitting.estimate import Estimate, problem_of
from symscm.inference.fitting.search import most_probable
from symscm.network import Network
from symscm.runtime.errors import SymscmError


@dataclass(frozen=True, eq=False)
class Rival:
    """A network with its cells. It keeps its fit under each choice of likelihood."""

    label: str
    network: Network
    cells: Cells
    _estimates: dict[Preference, Estimate] = field(default_factory=dict, init=False)

    def estimate(self, preference: Preference) -> Estimate:
        if preference not in self._estimates:
            problem = problem_of(self.network, [SnapshotTable(self.cells, preference)])
            self._estimates[preference] = most_probable(problem)
        return self._estimates[preference]


def on_one_scale(rivals: Sequence[Rival]) -> list[Estimate]:
    """Fits in which each reading is judged the same way, exactly or as a Gaussian, by all networks.

    Otherwise a network would win because it is small enough for the exact likelihood.
    """
    first = rivals[0]
    for rival in rivals[1:]:
        if rival.cells.measurements != first.cells.measurements:
            raise SymscmError(
                f"{rival.label} does not explain the same columns as {first.label}. "
                "Keep the columns that all candidates have."
            )
    for preference in FOR_COMPARISON:
        estimates = [rival.estimate(preference) for rival in rivals]
        treatments = [_treatment(estimate) for estimate in estimates]
        if all(np.array_equal(each, treatments[0]) for each in treatments):
            return estimates
    raise SymscmError(
        f"No one likelihood holds for {' and '.join(rival.label for rival in rivals)}, or they do "
        "not explain the same columns. Keep fewer columns, or test each network with check."
    )


def _treatment(estimate: Estimate) -> np.ndarray:
    """For each cell, how many readings count as Gaussian, and how many exactly."""
    counts = np.zeros((2, estimate.likelihood.size), dtype=int)
    for term in estimate.terms:
        if isinstance(term, GaussianSnapshots):
            for group in term.groups:
                counts[0, term.rows[group.cells]] += len(group.columns)
        elif isinstance(term, ExactSnapshots):
            counts[1, term.rows] += (~np.isnan(term.readings)).sum(-1)
    return counts
