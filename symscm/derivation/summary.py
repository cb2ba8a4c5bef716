"""The numbers in whose light a network's laws are derived."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from symscm.runtime.equations import Equations


@dataclass(frozen=True, eq=False)
class Fluctuations:
    """The linear noise approximation at the steady state, over n species with d degrees of freedom.

    Attributes:
        equations: The rate laws, to evaluate away from the steady state.
        species: The n changing species.
        independent: The positions of the d species whose deviations fix all others.
        link: From their deviations to every species', as (n, d).
        jacobian: Of the independent species' rate equations, as (d, d).
        covariance: Of the independent species, as (d, d).
        countable: Whether amounts and jumps are whole numbers of molecules.
    """

    equations: Equations
    species: Sequence[str]
    independent: np.ndarray
    link: np.ndarray
    jacobian: np.ndarray
    covariance: np.ndarray
    countable: bool

    @cached_property
    def row(self) -> dict[str, int]:
        return {name: at for at, name in enumerate(self.species)}

    @cached_property
    def sd(self) -> dict[str, float]:
        variances = ((self.link @ self.covariance) * self.link).sum(-1)
        return dict(zip(self.species, np.sqrt(variances.clip(0)).tolist(), strict=True))


@dataclass(frozen=True)
class SteadyStateSummary:
    """Steady state, relaxation rates and edge signs, used to choose among symbolic roots and laws.

    It is empty where the network has no numbers, or its rate equations have no stable root.

    Attributes:
        equilibrium: The amount of each species and output.
        relaxation_rates: How fast each species' pool relaxes, with its parents held still.
        signs: 1 or -1 for each edge of the causal graph, and 0 where it has no effect.
        notes: What a reader must know of this steady state.
        values: Every number there: parameters, inputs and the equilibrium.
        fluctuations: None where the steady state depends on the path taken.
        extrinsic_variances: By species, the variance of its mean between cells, to first order.
    """

    equilibrium: Mapping[str, float] = field(default_factory=dict)
    relaxation_rates: Mapping[str, float] = field(default_factory=dict)
    signs: Mapping[tuple[str, str], int] = field(default_factory=dict)
    notes: Sequence[str] = ()
    values: Mapping[str, float] = field(default_factory=dict)
    fluctuations: Fluctuations | None = None
    extrinsic_variances: Mapping[str, float] = field(default_factory=dict)
