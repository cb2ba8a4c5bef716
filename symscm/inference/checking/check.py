"""Tests a network against data, with the null distribution taken from its mechanism."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from symscm.inference.cells.goodness_of_fit import FEWEST_CELLS
from symscm.inference.data import Source
from symscm.inference.fitting.estimate import problem_of
from symscm.inference.fitting.fit import Fit
from symscm.inference.fitting.search import most_probable
from symscm.inference.reading import read_tables
from symscm.network import Network
from symscm.presentation.display import Displayed
from symscm.queries.modules import check_network
from symscm.runtime.errors import SymscmError
from symscm.runtime.measurement import Measurement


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

    Args:
        network: The network, whose rates are the starting values.
        data: The cells, as for ``fit``.
        measurements: As for ``fit``.
        free: As for ``fit``. An empty list tests the rates as they stand.
        level: The chance of rejecting a network that is right.
    """
    check_network(network)
    tables = read_tables(network, data, measurements)
    if sum(table.size for table in tables) < FEWEST_CELLS:
        raise SymscmError(
            f"No condition has the {FEWEST_CELLS} cells that a test needs. Measure more."
        )
    estimate = most_probable(problem_of(network, tables, free))
    if estimate.tests.empty:
        raise SymscmError(
            "No reading varies in the fitted network, so nothing can be tested. Measure others."
        )
    return Check(estimate.tests.copy(), level, Fit(estimate))
